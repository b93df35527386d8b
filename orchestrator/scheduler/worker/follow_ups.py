"""A sweep that fails needs further workers: to go on after a trial has ended one, and to try its result alone."""

import dataclasses
from collections.abc import Callable

from orchestrator.execution.task import Task
from orchestrator.records.findings import INTERRUPTED, Findings

_MOST_RESUMPTIONS = 200
_NOT_ALONE = (
    "by itself that trial passes, so the failure needs earlier calls (a cache, state or corrupted memory) or chance "
    "(a race); the reproducer is the whole sweep, and `state: reset` clears a module's state between trials"
)


def follow_up(task: Task, first: Findings, patience: float, attempt: Callable[[Task], Findings]) -> Findings:
    """`attempt` runs a task in a new worker, and `patience` is the seconds that a trial gets there after a hang."""
    findings = first
    for _ in range(_MOST_RESUMPTIONS):
        if not findings.journal:
            break
        resumed = dataclasses.replace(task, journal=findings.journal, last_fault=findings.fault, step_timeout=patience)
        findings = attempt(resumed)
    # Whatever keeps the search from its end, such as a board that is down now, must not replace its fault.
    if not (sweep := findings.sweep):
        return findings if findings.fault == INTERRUPTED else first
    if sweep.smallest and sweep.trials + sweep.left_out > 1:
        from orchestrator.execution.sweeps.confirming import TryAlone
        from orchestrator.execution.work import Outcome

        work = TryAlone(sweep.smallest)
        alone = attempt(dataclasses.replace(task, work=work.encode(), step_timeout=patience if first.journal else None))
        if not (alone.fault or Outcome(work, alone).read_result()):
            sweep.shared, sweep.remarks = [], [_NOT_ALONE, *sweep.remarks]
    return findings
