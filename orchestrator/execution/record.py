"""The task behind `record`: stores a case's golden outputs, and what made them."""

import dataclasses
import datetime
import json
import os
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator import dtypes
from orchestrator.data import tensor_files, tensor_writer
from orchestrator.data.sources import Stored
from orchestrator.data.specs import TensorSpec
from orchestrator.dtypes import Array
from orchestrator.errors import DataError
from orchestrator.execution.job import Job
from orchestrator.execution.pairing import pair
from orchestrator.execution.steps import Execution
from orchestrator.suite.case import Case
from orchestrator.suite.sides import model_side, reference_side
from orchestrator.wording import listing, suggest

HANDLER = f"{__name__}:record_case"
_SEVERAL = (".npz", ".safetensors", ".json")

# File or folder → the tensors in it, as (key in the file, output). None stands for every output.
Targets = dict[str, list[tuple[str, str, TensorSpec]] | None]


def targets_of(case: Case) -> Targets:
    in_arrays = case.dataset is not None and case.dataset.format == "arrays"
    expected = case.expected or (getattr(case.dataset, "expected", None) if in_arrays else None)
    if not isinstance(expected, dict):
        return {} if expected is None or expected.startswith("hf://") else {expected: None}
    files: dict[str, Any] = defaultdict(list)
    for name, spec in expected.items():
        if spec.file and not spec.file.startswith("hf://"):
            files[spec.file].append((spec.key or name, name, spec))
    return dict(files)


def wanted_by(case: Case, *, force: bool) -> set[tuple[str, str | None]]:
    """The files that the case would write, each with the key within it if it is one of several there."""
    wanted: set[tuple[str, str | None]] = set()
    for file, entries in targets_of(case).items():
        path = Path(file)
        keys: list[str | None] = [key for key, _, _ in entries or () if path.suffix.lower() in _SEVERAL]
        wanted |= {(file, key) for key in keys or [None] if force or _is_missing(path, key, entries)}
    return wanted


def _is_missing(path: Path, key: str | None, entries: list[tuple[str, str, TensorSpec]] | None) -> bool:
    if path.is_dir():
        return not tensor_files.tensor_files_in(path)
    if key is None or not path.exists():
        return not path.exists()
    try:
        held = tensor_files.read_file(path)
    except DataError:  # It is someone's data all the same.
        return False
    lone_will_do = len(held) == 1 and len(entries or ()) == 1 and not any(spec.key for _, _, spec in entries or ())
    return key not in held and not lone_will_do


def record_case(job: Job) -> None:
    targets = {tuple(each) for each in job.task.params["targets"]}
    wanted = {
        file: entries if (file, None) in targets else [each for each in entries or () if (file, each[0]) in targets]
        for file, entries in targets_of(job.case).items()
        if any(file == each[0] for each in targets)
    }
    dataset = job.case.dataset
    lone = len(job.case.expected or getattr(dataset, "expected", None) or ()) == 1
    if getattr(dataset, "expected", None) and dataset:
        dataset = dataset.model_copy(update={"expected": None})
    job.case = dataclasses.replace(job.case, expected=None, dataset=dataset, benchmark=None)
    outputs = _outputs(Execution(job))
    job.enter("writing outputs", "data")
    contents = {file: _select(outputs, entries, lone) for file, entries in wanted.items()}
    for file, tensors in contents.items():
        _store(job, Path(file), tensors, as_set=wanted[file] is None)


def _outputs(execution: Execution) -> dict[str, Array]:
    parts: dict[str, list[Array]] = defaultdict(list)
    for feed in execution.feeds():
        if execution.reference:
            outputs = pair(feed, execution.reference.run(feed), None, None).actual
        else:
            outputs = execution.step(feed).actual
        for name, value in outputs.items():
            if not isinstance(value, np.ndarray):
                raise DataError(f"output {name!r} is not a tensor, and only tensors can be recorded")
            if execution.case.dataset and value.shape[:1] != (feed.rows,):
                raise DataError(f"output {name!r} has no row for each sample, so its batches can't be stored as one")
            parts[name].append(value)
    try:
        return {name: arrays[0] if len(arrays) == 1 else np.concatenate(arrays) for name, arrays in parts.items()}
    except ValueError:
        raise DataError(
            "the batches' outputs differ in shape, so they can't be stored as one; pool them in `postprocess`"
        ) from None


def _select(
    outputs: dict[str, Array], entries: list[tuple[str, str, TensorSpec]] | None, lone: bool
) -> dict[str, Array]:
    if entries is None:
        return outputs
    tensors = {}
    for key, name, spec in entries:
        if name not in outputs and not (lone and len(outputs) == 1):
            raise DataError(f"there is no output {name!r} to record; {suggest(name, outputs)}")
        if spec.decimal == ",":
            raise DataError(f"{spec.file} would be written with decimal points; remove `decimal`")
        array = outputs.get(name, next(iter(outputs.values())))
        tensors[key] = dtypes.convert(array, dtypes.parse(spec.dtype)) if spec.dtype else array
    return tensors


def _store(job: Job, path: Path, tensors: dict[str, Array], *, as_set: bool) -> None:
    with_nan = [name for name, x in tensors.items() if dtypes.holds_nan(x)]
    if with_nan and not job.case.allows_nan:
        raise DataError(f"{listing(with_nan)} holds NaN, so nothing was recorded; `nonfinite: match_all` allows it")
    is_folder = as_set and path.suffix.lower() not in tensor_files.SUFFIXES
    folder = path if is_folder else path.parent
    files = {path.name: tensors}
    if is_folder:
        files = {tensor_writer.file_name_for(name, ".npy"): {name: array} for name, array in tensors.items()}
    elif (
        path.exists() and not as_set and path.suffix.lower() in _SEVERAL
    ):  # Other cases may keep their tensors under other keys.
        held = {key: each for key, each in tensor_files.read_file(path).items() if key}
        kept = {key: each.array if isinstance(each, Stored) else np.asarray(each.read()) for key, each in held.items()}
        files = {path.name: kept | tensors}
    if is_folder and path.is_dir() and (others := {x.name for x in tensor_files.tensor_files_in(path)} - files.keys()):
        raise DataError(f"{path} also holds {listing(sorted(others))}, which no output replaces; remove those")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".recording") as partial:
        for name, content in files.items():
            tensor_writer.write_tensors(Path(partial, name), content)
        for name in files:
            Path(partial, name).replace(folder / name)
    used = job.result.reference_used or job.result.used
    made_by = used.model_dump() if used else {}
    if used and used.model and not used.model.startswith("hf://"):
        made_by["model"] = os.path.relpath(used.model, job.task.folder)
    provenance = {
        "version": 1,
        "case": job.task.id,
        "recorded": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "made_by": made_by,
        "options": side.options if (side := reference_side(job.case) or model_side(job.case)) else {},
        "outputs": {name: {"dtype": dtypes.name_of(x.dtype), "shape": x.shape} for name, x in tensors.items()},
    }
    note = folder / f"{'outputs' if is_folder else path.name}{tensor_files.PROVENANCE_SUFFIX}"
    note.write_text(json.dumps(provenance, indent=2) + "\n", encoding="utf-8")
