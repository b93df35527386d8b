"""Goldens are the files that a case names as `expected`. Some of their tensors may still have to be recorded."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from orchestrator.common.errors import DataError
from orchestrator.datasets.arrays import ArraysDataset
from orchestrator.plan.dependencies import Place
from orchestrator.plan.plans import Plan
from orchestrator.specs.paths import is_on_hub
from orchestrator.specs.tensor_specs import TensorSpec
from orchestrator.tensors.files import tensor_files

_CAN_BE_ADDED_TO = (".npz", ".safetensors", ".json")


class Golden(NamedTuple):
    """A golden is a file or a folder, with the outputs that belong in it."""

    file: str
    outputs: dict[str, TensorSpec] | None  # None stands for every output.

    @property
    def is_folder(self) -> bool:
        return self.outputs is None and Path(self.file).suffix.lower() not in tensor_files.SUFFIXES

    @property
    def may_be_shared(self) -> bool:
        return self.outputs is not None and Path(self.file).suffix.lower() in _CAN_BE_ADDED_TO

    @property
    def provenance(self) -> Path:
        """This file notes what made the golden."""
        stem = f"{self.file}/outputs" if self.is_folder else self.file
        return Path(stem + tensor_files.PROVENANCE_SUFFIX)

    @property
    def lock_target(self) -> Path:
        """Those who rewrite the golden wait for this path."""
        return self.provenance if self.is_folder else Path(self.file)

    def place_of(self, output: str) -> Place:
        key = (self.outputs or {})[output].key or output
        return self.file, key if self.may_be_shared else None

    def places(self) -> set[Place]:
        return {self.place_of(name) for name in self.outputs} if self.outputs else {(self.file, None)}

    def find_missing_places(self, read_keys: Callable[[Path], set[str] | None]) -> set[Place]:
        """Find the places that hold nothing yet. `read_keys` is the function of that name, or a cache of it."""
        places, path = self.places(), Path(self.file)
        if not path.exists() or (path.is_dir() and not tensor_files.list_tensor_files(path)):
            return places
        if not self.may_be_shared or (held := read_keys(path)) is None:
            return set()
        return set() if len(held) == 1 and self.takes_any_lone_tensor else {x for x in places if x[1] not in held}

    @property
    def takes_any_lone_tensor(self) -> bool:
        return [spec.key for spec in (self.outputs or {}).values()] == [None]


def read_keys(path: Path) -> set[str] | None:
    """Return a file's keys, or None if it can't be read. It is someone's data all the same."""
    try:
        return set(tensor_files.read_file(path))
    except DataError:
        return None


def get_expected(plan: Plan) -> dict[str, TensorSpec] | str | None:
    return plan.expected or (plan.dataset.expected if isinstance(plan.dataset, ArraysDataset) else None)


def list_goldens(plan: Plan) -> list[Golden]:
    expected = get_expected(plan)
    if not isinstance(expected, dict):
        return [] if expected is None or is_on_hub(expected) else [Golden(expected, None)]
    files: dict[str, dict[str, TensorSpec]] = {}
    for name, spec in expected.items():
        if spec.file and not is_on_hub(spec.file):
            files.setdefault(spec.file, {})[name] = spec
    return [Golden(file, outputs) for file, outputs in files.items()]
