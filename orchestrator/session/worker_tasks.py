"""Has workers do something other than a suite's run: record, analyse, or look at a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.common.errors import NothingSelectedError
from orchestrator.execution.task import Task
from orchestrator.records.findings import Findings
from orchestrator.scheduler.dispatch import dispatch, local_pool
from orchestrator.scheduler.revisions import Revisions
from orchestrator.session.interrupts import stop_on_signals
from orchestrator.suite.loader import Suite, load_suite
from orchestrator.suite.selection import select_in, why_none
from orchestrator.suite.template import PlannedCase, Purpose


def selected_cases(
    name: str, variables: Mapping[str, Any], globs: Sequence[str], tags: Sequence[str] = (), purpose: Purpose = "run"
) -> tuple[Suite, list[PlannedCase]]:
    suite = load_suite(name, variables, purpose)
    cases = select_in(suite, globs, tags)
    if not cases:
        raise NothingSelectedError(why_none(suite.cases, globs, tags))
    if all(case.plan.skip for case in cases):
        raise NothingSelectedError("every selected case is skipped")
    return suite, [case for case in cases if not case.plan.skip]


@dataclass
class Workers:
    """What holds for all of one command's tasks."""

    slots: Mapping[str, int] = field(default_factory=dict)
    setup_timeout: float | None = None
    revisions: Revisions = field(default_factory=Revisions)

    def perform(self, tasks: Sequence[Task], jobs: int | None = None) -> list[Findings]:
        findings: dict[int, Findings] = {}
        for task in tasks:
            task.setup_timeout = self.setup_timeout
        with stop_on_signals() as stop:
            dispatch(tasks, local_pool(tasks, jobs, self.slots), findings.__setitem__, stop, self.revisions)
        if stop.interrupted:
            raise KeyboardInterrupt
        return [findings[i] for i in range(len(tasks))]
