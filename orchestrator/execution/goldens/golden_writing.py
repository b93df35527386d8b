"""Recorded tensors are put into a golden file or folder, with the note of what made them."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.masking import mask_stated
from orchestrator.common.wording import listing
from orchestrator.execution.goldens.golden_files import Golden
from orchestrator.system.safe_files import Rewrite, rewriting
from orchestrator.tensors.files import tensor_files, tensor_writer
from orchestrator.tensors.plain import packing

_ABOUT_THE_MAKER = ("case", "recorded", "made_by", "options")
Note = dict[str, Any]


def write_golden(golden: Golden, tensors: dict[str, Array], note: Note) -> None:
    with rewriting(golden.lock_target) as rewrite:
        kept = [golden] if _is_added_to(golden) else []
        if golden.is_folder:
            _write_folder(rewrite, Path(golden.file), tensors)
        else:
            tensor_writer.write_tensors(rewrite.draft_of(Path(golden.file)), tensors, [Path(x.file) for x in kept])
        _write_note(rewrite, golden, note, kept)


def merge_parts(file: str, parts: Sequence[Golden]) -> None:
    """Add to a shared file, in one rewrite, what several cases have each recorded by themselves."""
    golden = parts[0]._replace(file=file)
    with rewriting(golden.lock_target) as rewrite:
        kept = [golden, *parts] if _is_added_to(golden) else parts
        tensor_writer.write_tensors(rewrite.draft_of(Path(file)), {}, [Path(each.file) for each in kept])
        _write_note(rewrite, golden, json.loads(parts[-1].provenance.read_bytes()), kept[:-1])


def _is_added_to(golden: Golden) -> bool:
    """Tell whether the file's other tensors are kept. It has none if its only tensor is being replaced."""
    if not (golden.may_be_shared and (path := Path(golden.file)).exists()):
        return False
    return not (golden.takes_any_lone_tensor and list(tensor_files.read_file(path)) == [""])


def _write_folder(rewrite: Rewrite, folder: Path, tensors: dict[str, Array]) -> None:
    files = {folder / packing.name_tensor_file(name, ".npy"): array for name, array in tensors.items()}
    if others := [file.name for file in tensor_files.list_tensor_files(folder) if file not in files]:
        raise DataError(f"{folder} also holds {listing(others)}, which no output replaces; remove those")
    for file, array in files.items():
        tensor_writer.write_tensor(rewrite.draft_of(file), array)


def _write_note(rewrite: Rewrite, golden: Golden, latest: Note, earlier: Sequence[Golden]) -> None:
    """Write the note. Its top level is about the latest recording; an earlier output has such keys of its own."""
    outputs = {name: about for each in earlier for name, about in _read_noted_outputs(each.provenance).items()}
    note = mask_stated(latest | {"outputs": outputs | latest["outputs"]})
    rewrite.draft_of(golden.provenance).write_text(json.dumps(note, indent=2) + "\n", encoding="utf-8")


def _read_noted_outputs(note: Path) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        stored = json.loads(note.read_bytes())
        maker = {key: stored[key] for key in _ABOUT_THE_MAKER}
        return {name: maker | about for name, about in stored["outputs"].items()}
    return {}
