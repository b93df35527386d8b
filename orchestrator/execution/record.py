"""The task behind `record`: stores a case's golden outputs, and what made them."""

import contextlib
import dataclasses
import datetime
import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator import dtypes, verdict
from orchestrator.data import plain_files, tensor_files, tensor_writer
from orchestrator.data.paths import is_on_hub
from orchestrator.dtypes import Array
from orchestrator.errors import DataError
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.decoding.generating import as_stored
from orchestrator.execution.golden_files import Golden, Place, expected_of, goldens_of
from orchestrator.execution.job import Job
from orchestrator.execution.pairing import pair
from orchestrator.execution.regrouping import Gathered
from orchestrator.findings import NanSighting
from orchestrator.plan.plans import Plan
from orchestrator.safe_files import Rewrite, rewriting
from orchestrator.wording import listing, suggest

HANDLER = f"{__name__}:record_case"
_ABOUT_THE_MAKER = ("case", "recorded", "made_by", "options")


def record_case(job: Job) -> list[str]:
    """Returns the files that it wrote."""
    plan, wanted = job.plan, {(file, key) for file, key in job.task.params["places"]}
    goldens, expected = [each for each in goldens_of(plan) if each.places() & wanted], expected_of(plan)
    dataset = plan.dataset
    if dataset and "expected" in dataset.states():
        dataset = dataset.model_copy(update={"expected": None})
    job.plan = dataclasses.replace(plan, expected=None, dataset=dataset, benchmark=None)
    outputs = _outputs(CaseRun(job))
    job.close()  # Some faults show only then, and nothing may have been written.
    job.enter("writing outputs", "data")
    aliases: dict[str, str] = {}
    if isinstance(expected, dict) and len(expected) == len(outputs) == 1:  # They pair whatever their names.
        aliases = dict(zip(expected, outputs, strict=True))
        outputs = dict(zip(expected, outputs.values(), strict=True))
    contents = [_tensors_for(golden, outputs, wanted, plan, aliases) for golden in goldens]
    to_write = [(golden, tensors) for golden, tensors in zip(goldens, contents, strict=True) if tensors]
    for golden, tensors in to_write:
        with rewriting(golden.lock_target) as rewrite:
            is_shared = _write_tensors(rewrite, golden, tensors)
            provenance = _provenance(job, tensors, golden.provenance if is_shared else None)
            rewrite.draft_of(golden.provenance).write_text(json.dumps(provenance, indent=2) + "\n", encoding="utf-8")
    return sorted(golden.file for golden, _ in to_write)


def _outputs(run: CaseRun) -> dict[str, Array]:
    parts: dict[str, list[Array]] = defaultdict(list)
    left_out: set[str] = set()
    plan = Plan(model=run.plan.sides[-1] if run.sides else None, rename=None if run.reference else run.plan.rename)
    for batch in run.batches():
        made = run.outputs_of(run.reference or run.model, batch)
        made = as_stored(made, run.plan.generate) if run.plan.generate else made
        made = {
            name: x for name, x in made.items() if not (isinstance(x, Gathered) and run.plan.leaves_unchecked(name))
        }
        pairing = pair(batch, made, None, plan)
        for name, output in pairing.actual.items():
            value = dtypes.as_matrix(output)
            if not isinstance(value, np.ndarray):
                problem = "is not a tensor, and only tensors can be recorded"
            elif run.plan.dataset and value.shape[:1] != (batch.rows,):
                problem = "has no row for each sample, so its batches can't be stored as one"
            else:
                parts[name].append(value)
                continue
            if name not in pairing.carried and not run.plan.leaves_unchecked(name):
                raise DataError(f"output {name!r} {problem}")
            left_out.add(name)
        for name in pairing.carried:  # State may grow, or have a part for each sample on another axis.
            if name in left_out or len({each.shape[1:] for each in parts[name][:1] + parts[name][-1:]}) > 1:
                left_out.add(name)
                parts.pop(name, None)
    if any(nan.place == "decoding" for nan in run.job.findings.nans):
        raise DataError("the logits hold NaN or overflow, so nothing was recorded")
    try:
        return {name: arrays[0] if len(arrays) == 1 else np.concatenate(arrays) for name, arrays in parts.items()}
    except ValueError:
        raise DataError(
            "the batches' outputs differ in shape, so they can't be stored as one; "
            "pool or pad them in `postprocess`, or compare with a `reference`"
        ) from None


def _tensors_for(
    golden: Golden, outputs: dict[str, Array], wanted: set[Place], plan: Plan, aliases: dict[str, str]
) -> dict[str, Array]:
    """By their keys in the file."""
    names = list(outputs) if golden.outputs is None else [x for x in golden.outputs if golden.place_of(x) in wanted]
    if not names:
        raise DataError("there is no output to record")
    tensors = {}
    for name in names:
        if name not in outputs and plan.leaves_unchecked(name):
            continue
        if name not in outputs:
            raise DataError(f"there is no output {name!r} to record; {suggest(name, outputs)}")
        _refuse_nan(outputs[name], plan, name, aliases.get(name, name))
        spec = (golden.outputs or {}).get(name)
        if spec and spec.decimal == ",":
            raise DataError(f"{spec.file} would be written with decimal points; remove `decimal`")
        array = dtypes.convert(outputs[name], dtypes.parse(spec.dtype)) if spec and spec.dtype else outputs[name]
        tensors[spec.key if spec and spec.key else name] = array
    return tensors


def _refuse_nan(value: Array, plan: Plan, *names: str) -> None:
    nan = NanSighting(names[0], "recording", plan.lets_nan_match(*names))
    if verdict.is_fatal(nan) and not plan.leaves_unchecked(*names) and dtypes.holds_nan(value):
        raise DataError(
            f"{nan.output} holds NaN, so nothing was recorded; `nonfinite: match_all` or `unchecked` allows it"
        )


def _write_tensors(rewrite: Rewrite, golden: Golden, tensors: dict[str, Array]) -> bool:
    """Returns whether they went in beside what the file held."""
    path = Path(golden.file)
    if golden.is_folder:
        files = {path / plain_files.file_name_for(name, ".npy"): array for name, array in tensors.items()}
        if others := [file.name for file in tensor_files.tensor_files_in(path) if file not in files]:
            raise DataError(f"{path} also holds {listing(others)}, which no output replaces; remove those")
        for file, array in files.items():
            tensor_writer.write_tensor(rewrite.draft_of(file), array)
        return False
    is_shared = golden.may_be_shared and path.exists()
    if is_shared and golden.takes_any_lone_tensor and list(tensor_files.read_file(path)) == [""]:
        is_shared = False  # All that it holds is the tensor that is being replaced.
    tensor_writer.write_tensors(rewrite.draft_of(path), tensors, keeping=path if is_shared else None)
    return is_shared


def _provenance(job: Job, tensors: dict[str, Array], earlier: Path | None) -> dict[str, Any]:
    """Its top level is about the latest recording; an output from an earlier one has its own such keys."""
    used = job.findings.reference_used or job.findings.used
    made_by = used.model_dump() if used else {}
    if used and used.model and not is_on_hub(used.model):
        made_by["model"] = os.path.relpath(used.model, job.task.folder)
    outputs = {name: {"dtype": dtypes.name_of(x.dtype), "shape": x.shape} for name, x in tensors.items()}
    return {
        "version": 1,
        "case": job.task.id,
        "recorded": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "made_by": made_by,
        "options": job.plan.sides[-1].options,
        "outputs": (_earlier_outputs(earlier) if earlier else {}) | outputs,
    }


def _earlier_outputs(note: Path) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        stored = json.loads(note.read_bytes())
        maker = {key: stored[key] for key in _ABOUT_THE_MAKER}
        return {name: maker | about for name, about in stored["outputs"].items()}
    return {}
