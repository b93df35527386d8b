"""Goldens are the files that a case names as `expected`. Each is written with a note of what made it."""

import contextlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.masking import mask_stated
from orchestrator.common.wording import listing
from orchestrator.datasets.arrays import ArraysDataset
from orchestrator.plan.dependencies import Place
from orchestrator.plan.plans import Plan
from orchestrator.specs.paths import is_on_hub
from orchestrator.specs.tensor_specs import TensorSpec
from orchestrator.system.safe_files import HALF_REPLACED, FolderRewrite, Rewrite, rewriting
from orchestrator.tensors.files import tensor_files, tensor_writer
from orchestrator.tensors.files.uneven_files import Uneven
from orchestrator.tensors.plain import packing

_CAN_BE_ADDED_TO = (".npz", ".safetensors", ".json")
_ABOUT_THE_MAKER = ("case", "recorded", "made_by", "options")
Note = dict[str, Any]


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
        """Those who rewrite the golden wait for this path, and keep their drafts beside it."""
        path = Path(self.file)
        is_boxed_in = self.is_folder and path.is_dir() and not os.access(path.resolve().parent, os.W_OK)
        return self.provenance if is_boxed_in else path

    def read_notes(self, read: Callable[[Path], dict[str, Note]] | None = None) -> list[Note]:
        """Return what was noted of each of its outputs. `read` is a cache of `read_noted_outputs`."""
        noted = (read or read_noted_outputs)(self.provenance)
        keys = [key or "" for _, key in self.list_places()] if self.may_be_shared else list(noted)
        return [noted[key] for key in keys if key in noted]

    def get_place(self, output: str) -> Place:
        key = (self.outputs or {})[output].key or output
        return self.file, key if self.may_be_shared else None

    def list_places(self) -> set[Place]:
        return {self.get_place(name) for name in self.outputs} if self.outputs else {(self.file, None)}

    def find_missing_places(self, read_keys: Callable[[Path], set[str] | None], named: set[Place]) -> set[Place]:
        """Find the places that hold nothing yet. `read_keys` is the function of that name, or a cache of it.

        A file's only tensor serves under any name, unless a case has `named` it as its own.
        """
        places, path = self.list_places(), Path(self.file)
        if (
            not path.exists()
            or (path / HALF_REPLACED).exists()
            or (path.is_dir() and not tensor_files.list_tensor_files(path))
        ):
            return places
        if not self.may_be_shared or (held := read_keys(path)) is None:
            return set()
        if len(held) == 1 and self.takes_any_lone_tensor and (self.file, *held) not in named:
            return set()
        return {place for place in places if place[1] not in held}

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


def write_golden(golden: Golden, tensors: dict[str, Array | Uneven], note: Note) -> None:
    with rewriting(golden.lock_target, FolderRewrite if golden.is_folder else Rewrite) as rewrite:
        kept = [golden] if _is_added_to(golden) else []
        if golden.is_folder:
            _write_folder(rewrite, Path(golden.file), tensors)
        else:
            tensor_writer.write_tensors(rewrite.start_draft(Path(golden.file)), tensors, [Path(x.file) for x in kept])
        _write_note(rewrite, golden, note, kept)


def merge_parts(file: str, parts: Sequence[Golden]) -> None:
    """Add to a shared file, in one rewrite, what several cases have each recorded by themselves."""
    golden = parts[0]._replace(file=file)
    with rewriting(golden.lock_target) as rewrite:
        kept = [golden, *parts] if _is_added_to(golden) else parts
        tensor_writer.write_tensors(rewrite.start_draft(Path(file)), {}, [Path(each.file) for each in kept])
        _write_note(rewrite, golden, json.loads(parts[-1].provenance.read_bytes()), kept[:-1])


def _is_added_to(golden: Golden) -> bool:
    """Tell whether the file's other tensors are kept. It has none if its only tensor is being replaced."""
    if not (golden.may_be_shared and (path := Path(golden.file)).exists()):
        return False
    return not (golden.takes_any_lone_tensor and list(tensor_files.read_file(path)) == [""])


def _write_folder(rewrite: Rewrite, folder: Path, tensors: dict[str, Array | Uneven]) -> None:
    files = {folder / packing.name_tensor_file(name, ".npy"): array for name, array in tensors.items()}
    held = tensor_files.list_tensor_files(folder) if folder.exists() else []
    if others := [file.name for file in held if file not in files]:
        raise DataError(f"{folder} also holds {listing(others)}, which no output replaces; remove those")
    for file, array in files.items():
        tensor_writer.write_tensors(rewrite.start_draft(file), {"": array})


def _write_note(rewrite: Rewrite, golden: Golden, latest: Note, earlier: Sequence[Golden]) -> None:
    """Write the note. Its top level is about the latest recording; an earlier output has such keys of its own."""
    outputs = {name: about for each in earlier for name, about in read_noted_outputs(each.provenance).items()}
    note = mask_stated(latest | {"outputs": outputs | latest["outputs"]})
    rewrite.start_draft(golden.provenance).write_text(json.dumps(note, indent=2) + "\n", encoding="utf-8")


def read_noted_outputs(note: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        stored = json.loads(note.read_bytes())
        maker = {key: stored[key] for key in _ABOUT_THE_MAKER}
        return {name: maker | about for name, about in stored["outputs"].items()}
    return {}
