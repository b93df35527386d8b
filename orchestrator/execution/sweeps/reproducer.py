"""Writes the suite that runs only a sweep's smallest failing trial, and that trial's inputs for a debugger."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from orchestrator.common.dtypes import Values
from orchestrator.common.notices import Code
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.on_host.placed_call import is_a_tensor
from orchestrator.execution.sides.restating import describe_side, render_suite
from orchestrator.plan.encoding import AS_STATED
from orchestrator.records.sweeps import REPRODUCER, REPRODUCER_HEADING, REPRODUCER_INPUTS, Trial
from orchestrator.tensors.files.tensor_writer import write_tensors

_MOST_STORED_BYTES = 2**24
# The whole sweep has answered these. One trial of zeros, such as a layer norm of one column, couldn't.
_ALLOWED_IN_ONE_TRIAL = Code.ZEROS_PASS, Code.EMPTY_OUTPUT


def write_suite(run: CaseRun, trial: Trial | None) -> None:
    """Without a trial, it runs the whole sweep."""
    task = run.job.task
    if task.artefacts is None:
        return
    suite = Path(task.artefacts, REPRODUCER)
    suite.parent.mkdir(parents=True, exist_ok=True)
    text = render_suite(REPRODUCER_HEADING, _describe_case(run, trial), run.sides)
    suite.write_text(text.replace(task.mirror, "") if task.mirror else text, encoding="utf-8")


def write_inputs(run: CaseRun, inputs: Values) -> None:
    task = run.job.task
    tensors = {name: x for name, x in inputs.items() if is_a_tensor(x)}
    if task.artefacts and tensors and sum(each.nbytes for each in tensors.values()) <= _MOST_STORED_BYTES:
        write_tensors(Path(task.artefacts, REPRODUCER_INPUTS), tensors)


def _describe_case(run: CaseRun, trial: Trial | None) -> dict[str, Any]:
    task = run.job.task
    stated = {key: json.loads(text) for key, text in task.plan.items()}
    case: dict[str, Any] = {"name": task.id}
    for side in run.sides:
        keys = stated[side.role] | describe_side(side)
        if keys.pop("starts_from_raw_data", False):
            keys.setdefault("preprocess", None)
        # The reference must inherit nothing.
        case |= {"reference": dict.fromkeys(case.keys() - {"name"}) | keys} if side.is_reference else keys
    case |= {key: value for key, value in stated.items() if key in AS_STATED}
    sweep = case.pop("sweep") | ({"only": dataclasses.asdict(trial)} if trial else {})
    limits = {"timeout": task.timeout} | ({"memory": task.memory} if task.memory else {})
    allowed = [*(_ALLOWED_IN_ONE_TRIAL if trial else ()), Code.UNUSED_KEY]
    return case | limits | {"allow_warnings": allowed, "sweep": sweep}
