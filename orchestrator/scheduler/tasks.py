"""From planned cases to tasks."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from orchestrator.execution.task import EXAMINE, Task
from orchestrator.scheduler.dispatch import device_key
from orchestrator.suite.template import PlannedCase


def task_for(case: PlannedCase, handler: str = EXAMINE, **params: Any) -> Task:
    plan = case.plan
    devices = {device_key(side.device) for side in plan.sides} | ({"cpu"} if plan.model is None else set())
    return Task(
        id=case.id,
        plan=case.encoded,
        folder=str(case.folder),
        handler=handler,
        params=params,
        devices=sorted(devices),
        alone=handler == EXAMINE and plan.benchmark is not None,
        model_key=str(plan.model.model) if plan.model else "",
        timeout=plan.timeout,
        memory=plan.memory,
        retries=plan.retries if handler == EXAMINE and not plan.xfail else 0,
    )


def mark_shared_references(tasks: Sequence[Task]) -> None:
    """Where several cases run one reference on the same data, a worker may keep its outputs."""
    with_reference = [task for task in tasks if "reference" in task.plan]
    keys = [tuple(map(task.plan.get, ("reference", "inputs", "dataset"))) for task in with_reference]
    counts = Counter(keys)
    for key, task in zip(keys, with_reference, strict=True):
        task.shares_reference = counts[key] > 1
