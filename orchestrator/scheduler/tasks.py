"""From resolved cases to tasks."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from orchestrator.execution.task import JUDGE, Task
from orchestrator.scheduler.dispatch import device_key
from orchestrator.suite.sides import reference_side
from orchestrator.suite.template import ResolvedCase


def task_for(resolved: ResolvedCase, handler: str = JUDGE, artefacts: str | None = None, **params: Any) -> Task:
    case = resolved.case
    devices = {case.device if case.actual is None else "cpu"}
    if case.reference:
        devices.add(case.reference.device or ("cpu" if "device" in case.reference.model_fields_set else case.device))
    return Task(
        id=resolved.id,
        case=resolved.encoded,
        folder=str(resolved.folder),
        artefacts=artefacts,
        handler=handler,
        params=params,
        timeout=case.timeout,
        memory=case.memory and int(case.memory),
        retries=case.retries if handler == JUDGE and not case.xfail else 0,
        alone=handler == JUDGE and case.benchmark is not None,
        devices=sorted(set(map(device_key, devices))),
    )


def mark_shared_references(cases: Sequence[ResolvedCase], tasks: Sequence[Task]) -> None:
    """Where several cases run one reference on the same data, a worker keeps its outputs."""
    keys = [
        each.case.reference
        and (repr(reference_side(each.case)), each.encoded.get("inputs"), each.encoded.get("dataset"))
        for each in cases
    ]
    counts = Counter(keys)
    for key, task in zip(keys, tasks, strict=True):
        if key and counts[key] > 1:
            task.params["shared_reference"] = True
