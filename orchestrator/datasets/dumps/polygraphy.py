"""The `polygraphy` format reads the files of Polygraphy's `--save-inputs` and `--save-outputs`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from orchestrator.common.errors import DataError
from orchestrator.common.wording import plural
from orchestrator.datasets.base import Dataset, Item
from orchestrator.datasets.batches import DataBatch
from orchestrator.specs.paths import FilePath
from orchestrator.tensors.files.tensor_files import list_tensor_files, load_json, to_source
from orchestrator.tensors.from_specs import Opener
from orchestrator.tensors.sources import Source


class PolygraphyDataset(Dataset):
    format: Literal["polygraphy"]
    inputs: FilePath
    expected: FilePath | None = None

    def batches(self, opener: Opener) -> Iterator[DataBatch]:
        items = [Item(inputs) for inputs in _read_iterations(opener.fetch(self.inputs))]
        if self.expected is not None:
            outputs = _read_iterations(opener.fetch(self.expected))
            if len(outputs) != len(items):
                found = plural(len(outputs), "iteration")
                raise DataError(f"{self.expected} has {found}, and {self.inputs} has {len(items):,}")
            for item, expected in zip(items, outputs, strict=True):
                item.expected = expected
        return self._join_items(items, opener, len(items))


def _read_iterations(path: Path) -> list[dict[str, Source]]:
    if path.is_dir():  # Newer releases write a file for each iteration.
        files = list_tensor_files(path, (".json",))
        if not files:
            raise DataError(f"{path} holds none of Polygraphy's .json files")
        return [iteration for file in files for iteration in _read_iterations(file)]
    saved = load_json(path)
    saved = [saved] if isinstance(saved, dict) else saved
    if not (isinstance(saved, list) and all(isinstance(each, dict) for each in saved)):
        raise DataError(f"{path} is not a file that Polygraphy saved: it holds no list of iterations")
    return [{name: to_source(value, f"{path}[{name}]") for name, value in each.items()} for each in saved]
