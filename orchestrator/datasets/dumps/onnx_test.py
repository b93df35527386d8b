"""The `onnx` format reads a folder with `model.onnx` beside `test_data_set_N/input_I.pb` and `output_I.pb`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from orchestrator.common.errors import DataError
from orchestrator.datasets.base import Dataset, Item
from orchestrator.datasets.batches import DataBatch
from orchestrator.specs.paths import FilePath, require_file
from orchestrator.tensors.files.tensor_files import explain_read_errors, to_natural_key
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.plain import onnx_values
from orchestrator.tensors.sources import Ready, Source, Stored


class OnnxTestDataset(Dataset):
    format: Literal["onnx"]
    folder: FilePath = Field(description="Holds `model.onnx` and `test_data_set_N/`.")

    may_hold = ("expected",)

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        import onnx

        model = Path(self.folder) / "model.onnx"
        require_file(model)
        with explain_read_errors(model):
            graph = onnx.load_model_from_string(model.read_bytes()).graph
        weights = {tensor.name for tensor in graph.initializer}
        inputs = [value for value in graph.input if value.name not in weights]
        data_sets = sorted(model.parent.glob("test_data_set_*"), key=to_natural_key)
        if not data_sets:
            raise DataError(f"{model.parent} has no test_data_set_N folder")
        items = (Item(_read(each, "input", inputs), _read(each, "output", list(graph.output))) for each in data_sets)
        return self._join_items(items, opener, len(data_sets))


def _read(folder: Path, role: str, declared: list[Any]) -> dict[str, Source]:
    """Read a role's files. They go by their number, unless they carry the name of another of the graph's values."""
    sources: dict[str, Source] = {}
    names = {value.name for value in declared}
    for file in sorted(folder.iterdir(), key=to_natural_key):
        if not (match := re.fullmatch(rf"{role}_(\d+)\.pb", file.name)):
            continue
        if int(match[1]) >= len(declared):
            raise DataError(f"{file}: the model has only {len(declared)} {role}s")
        info = declared[int(match[1])]
        require_file(file)
        with explain_read_errors(file):
            own_name, value = onnx_values.read_pb(file, info.type.WhichOneof("value"))
        name = own_name if own_name in names and own_name not in sources else info.name
        if isinstance(value, np.ndarray):
            sources[name] = Stored(label=str(file), array=np.asarray(value))
        else:
            sources[name] = Ready(label=str(file), value=value)
    if role == "output" and not sources:
        raise DataError(f"{folder} has no output_N.pb")
    return sources
