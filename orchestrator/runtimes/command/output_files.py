"""The files that a command wrote become its outputs."""

import shutil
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
    for file in folder.iterdir():
        if file.is_file() and (file.is_symlink() or file.stat().st_nlink > 1):
            _make_private(file)
    sources = tensor_files.read_folder(folder, suffixes=(suffix,))
    return {name: _read(name, x, RawOutput.model_validate(stated.get(name, {}))) for name, x in sources.items()}


def _make_private(link: Path) -> None:
    """An output is mapped, so it would change if the program's next run rewrote the file behind its link."""
    with link.open("rb") as shared:
        link.unlink()
        with link.open("wb") as own:
            shutil.copyfileobj(shared, own)


def _read(name: str, source: Source, stated: RawOutput) -> Any:
    """Read one output. A raw one that `options.outputs` leaves open stays unread, to take after the other side."""
    source.label = f"the command's output {name!r}"
    source.dtype = dtypes.parse(stated.dtype) if stated.dtype else None
    source.shape = None if stated.shape is None else tuple(stated.shape)
    is_open = source.own_dtype is None or (isinstance(source, Raw) and source.extent != Extent.SHAPE)
    return source if is_open else source.read()
