"""Planned cases become tasks here."""

from collections import Counter
from collections.abc import Sequence

from orchestrator.execution.task import Task
from orchestrator.specs.paths import is_on_hub
from orchestrator.suite.case_template import PlannedCase


def normalise_device(device: str) -> str:
    """Return one name for one piece of hardware, however the case spells it."""
    kind, _, index = device.partition(":")
    return "cpu" if kind == "cpu" else f"{'cuda' if kind in ('tensorrt', 'gpu') else kind}:{int(index or 0)}"


def build_task(case: PlannedCase) -> Task:
    plan = case.plan
    devices = {normalise_device(side.device) for side in plan.sides} | ({"cpu"} if plan.model is None else set())
    servers = [server for side in plan.sides if (server := side.server)]
    return Task(
        id=case.id,
        plan=case.encoded,
        folder=str(case.folder),
        devices=sorted(devices),
        alone=plan.benchmark is not None or bool(servers),  # Another case's requests would be load.
        fresh=plan.benchmark is not None and not (plan.model and plan.model.server),
        servers=servers,
        model_key=str(plan.model.model) if plan.model else "",
        timeout=plan.timeout,
        memory=plan.memory,
        retries=0 if plan.xfail else plan.retries,
        hub_files=list(filter(is_on_hub, case.paths)),
    )


def mark_shared_references(tasks: Sequence[Task]) -> None:
    """Where several cases run one reference on the same data, a worker may keep its outputs."""
    with_reference = [task for task in tasks if "reference" in task.plan]
    keys = [tuple(map(task.plan.get, ("reference", "inputs", "dataset"))) for task in with_reference]
    counts = Counter(keys)
    for key, task in zip(keys, with_reference, strict=True):
        task.shares_reference = counts[key] > 1
