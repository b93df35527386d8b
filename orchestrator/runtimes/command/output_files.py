"""The files that a command wrote become its outputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values
from orchestrator.runtimes.options import RawOutput
from orchestrator.tensors.files import tensor_files
from orchestrator.tensors.sources import Extent, Raw, Source


def read_folder(folder: Path, suffix: str, stated: Mapping[str, Any]) -> Values:
    """Read the outputs in a folder. `stated` is `options.outputs`."""
    sources = tensor_files.read_folder(folder, suffixes=(suffix,))
    return {name: _read(name, x, RawOutput.model_validate(stated.get(name, {}))) for name, x in sources.items()}


def _read(name: str, source: Source, stated: RawOutput) -> Any:
    """Read one output. A raw one that `options.outputs` leaves open stays unread, to take after the other side."""
    source.label = f"the command's output {name!r}"
    source.dtype = dtypes.parse(stated.dtype) if stated.dtype else None
    source.shape = None if stated.shape is None else tuple(stated.shape)
    is_open = source.own_dtype is None or (isinstance(source, Raw) and source.extent != Extent.SHAPE)
    return source if is_open else source.read()
