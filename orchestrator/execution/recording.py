"""Stores a case's golden outputs for `record`, with a note of what made them."""

import dataclasses
import datetime
import os
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from orchestrator import verdict
from orchestrator.checks.numerics.chunks import are_all_zero
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType
from orchestrator.common.errors import DataError
from orchestrator.common.masking import mask
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import suggest
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.constant_control import InputVariety
from orchestrator.execution.goldens.golden_files import Golden, Note, get_expected, list_goldens, write_golden
from orchestrator.execution.goldens.joining import Joined, find_problem
from orchestrator.execution.goldens.sample_marks import MARKS, SampleMarks
from orchestrator.execution.job import Job
from orchestrator.execution.outputs.gathering import Gathered
from orchestrator.execution.outputs.pairing import pair
from orchestrator.execution.work import Work
from orchestrator.plan.dependencies import Place
from orchestrator.plan.plans import Plan
from orchestrator.records.findings import NanSighting
from orchestrator.specs.paths import is_on_hub
from orchestrator.tensors.files.uneven_files import Uneven


@dataclasses.dataclass
class RecordCase(Work[list[str]]):
    places: list[Place]
    parts: dict[str, str]  # A file that other cases share → where to write this case's part, to be merged later.
    allow_warnings: list[Code]

    def perform(self, job: Job) -> list[str]:
        """Return the files that were written."""
        plan, wanted = job.plan, set(self.places)
        dataset, expected = plan.dataset, get_expected(plan)
        if dataset and "expected" in dataset.states():
            dataset = dataset.model_copy(update={"expected": None})
        job.plan = dataclasses.replace(plan, expected=None, dataset=dataset, benchmark=None)
        marks = SampleMarks()
        outputs = _collect_outputs(CaseRun(job), marks)
        job.close()  # Some faults show only then, and nothing may have been written.
        job.enter("writing outputs", "data")
        if doubts := verdict.select_refused(job.findings.notices, self.allow_warnings):
            raise DataError(f"nothing was recorded: {verdict.explain_refusal(doubts)}")
        aliases: dict[str, str] = {}
        if isinstance(expected, dict) and len(expected) == len(outputs) == 1:  # They pair whatever their names.
            aliases = dict(zip(expected, outputs, strict=True))
            outputs = dict(zip(expected, outputs.values(), strict=True))
        goldens = [each for each in list_goldens(plan) if each.list_places() & wanted]
        contents = [(golden, _select_tensors(golden, outputs, wanted, plan, aliases)) for golden in goldens]
        to_write = [(golden, tensors) for golden, tensors in contents if tensors]
        for golden, tensors in to_write:
            file = self.parts.get(golden.file, golden.file)
            write_golden(golden._replace(file=file), tensors, _build_note(job, tensors, marks))
        return sorted(golden.file for golden, _ in to_write)


def _collect_outputs(run: CaseRun, marks: SampleMarks) -> dict[str, Array | Uneven]:
    answerer = run.reference or run.model
    assert answerer is not None
    plan = Plan(model=answerer.side.plan, rename=None if run.reference else run.plan.rename)
    outputs, left_out = defaultdict[str, Joined](Joined), set[str]()
    variety = InputVariety()
    for batch in run.read_batches():
        marks.add(batch)
        variety.add(batch.for_model)
        made = run.roles.to_stored(answerer.answer(batch).own, batch.samples)
        made = {name: x for name, x in made.items() if not (isinstance(x, Gathered) and _is_unchecked(name, run.plan))}
        pairing = pair(batch, made, None, plan)
        for name, output in pairing.actual.items():
            value, rows = dtypes.as_matrix(output), batch.samples.rows if run.plan.dataset else None
            may_be_left_out = name in pairing.carried or _is_unchecked(name, run.plan)
            if (problem := find_problem(value, rows)) and not may_be_left_out:
                raise DataError(f"output {name!r} {problem}")
            if not (problem or name in left_out):
                outputs[name].add(value, rows)
            if problem or (may_be_left_out and outputs[name].is_uneven):  # State may grow with every batch.
                left_out.add(name)
        for name in left_out:
            outputs.pop(name, None)
    if nan := next(filter(verdict.is_fatal, run.job.findings.nans), None):
        raise DataError(f"nothing was recorded: {verdict.describe_nan(nan)}")
    tensors = {name: joined.finish() for name, joined in outputs.items()}
    checked = [value for name, value in tensors.items() if not _is_unchecked(name, run.plan)]
    is_varied = bool(run.plan.dataset) and variety.is_enough(by_sample=True)
    run.job.findings.notice(*_doubt_worthless(checked, answerer.side.role, is_varied=is_varied))
    return tensors


def _doubt_worthless(outputs: list[Array | Uneven], role: str, *, is_varied: bool) -> Iterator[Notice]:
    """A run takes stored values as meant, so it would never question these.

    A model's own zeros on one input may well be an edge case, and any later change to them shows.
    """
    if not outputs or not all(isinstance(each, np.ndarray) and each.size for each in outputs):
        return
    arrays = list(map(np.atleast_1d, outputs))
    if (is_varied or role == "reference") and all(x.dtype != dtypes.TEXT and are_all_zero(x) for x in arrays):
        yield Notice(f"the {role}'s outputs are all zeros; check its inputs", Code.ZEROS_PASS)
    elif is_varied and all(len(each) > 1 and all(np.array_equal(row, each[0]) for row in each) for each in arrays):
        yield Notice(f"the {role} gives every sample the same answer; check its inputs", Code.CONSTANT_PASS)


def _is_unchecked(name: str, plan: Plan) -> bool:
    return plan.leaves_unchecked(*plan.list_names(name, is_the_references=True))


def _select_tensors(
    golden: Golden, outputs: dict[str, Array | Uneven], wanted: set[Place], plan: Plan, aliases: dict[str, str]
) -> dict[str, Array | Uneven]:
    """Return the tensors to write, by their keys in the file."""
    names = list(outputs) if golden.outputs is None else [x for x in golden.outputs if golden.get_place(x) in wanted]
    if not names:
        raise DataError("there is no output to record")
    tensors = {}
    for name in names:
        if name not in outputs and _is_unchecked(name, plan):
            continue
        if name not in outputs:
            raise DataError(f"there is no output {name!r} to record; {suggest(name, outputs)}")
        _refuse_nan(outputs[name], plan, *plan.list_names(name, is_the_references=True), aliases.get(name, name))
        spec = (golden.outputs or {}).get(name)
        if spec and spec.decimal == ",":
            raise DataError(f"{spec.file} would be written with decimal points; remove `decimal`")
        array = _convert(outputs[name], dtypes.parse(spec.dtype)) if spec and spec.dtype else outputs[name]
        tensors[spec.key if spec and spec.key else name] = array
    return tensors


def _convert(value: Array | Uneven, dtype: DType) -> Array | Uneven:
    if isinstance(value, Uneven):
        return Uneven(item if isinstance(item, dict) else dtypes.convert(item, dtype) for item in value)
    return dtypes.convert(value, dtype)


def _refuse_nan(value: Array | Uneven, plan: Plan, *names: str) -> None:
    nan = NanSighting(names[0], "recording", plan.lets_nan_match(*names))
    if verdict.is_fatal(nan) and not plan.leaves_unchecked(*names) and dtypes.holds_nan(value):
        advice = "`nonfinite: match_all` or `unchecked` allows it"
        raise DataError(f"{nan.output} holds NaN, so nothing was recorded; {advice}")


def _describe(value: Array | Uneven) -> Note:
    if isinstance(value, Uneven):
        return {"dtype": dtypes.name_of(value.list_tensors()[0].dtype), "shape": [len(value)], "uneven": True}
    return {"dtype": dtypes.name_of(value.dtype), "shape": value.shape}


def _build_note(job: Job, tensors: dict[str, Array | Uneven], marks: SampleMarks) -> Note:
    used = job.findings.reference_used or job.findings.used
    made_by = used.model_dump() if used else {}
    if used and used.model and not is_on_hub(used.model) and mask(used.model) == used.model:
        made_by["model"] = os.path.relpath(used.model, job.task.folder)
    origin = {"side": "reference" if job.plan.reference else "model", MARKS: marks.to_note()}
    outputs = {name: _describe(x) | origin for name, x in tensors.items()}
    return {
        "version": 1,
        "case": job.task.id,
        "recorded": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "made_by": made_by,
        "options": job.plan.sides[-1].options,
        "outputs": outputs,
    }
