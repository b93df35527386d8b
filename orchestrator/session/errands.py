"""Runs tasks other than a suite's verdicts: recording, analysis, and looking at a model."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.errors import NothingSelectedError
from orchestrator.execution.task import Outcome, Task
from orchestrator.scheduler.dispatch import dispatch, local_pool
from orchestrator.session.interrupts import stop_on_signals
from orchestrator.suite.loader import Suite, load_suite
from orchestrator.suite.selection import select, why_none
from orchestrator.suite.template import Purpose, ResolvedCase


def selected_cases(
    name: str, variables: Mapping[str, Any], globs: Sequence[str], tags: Sequence[str] = (), purpose: Purpose = "run"
) -> tuple[Suite, list[ResolvedCase]]:
    suite = load_suite(name, variables, purpose)
    cases = select(suite.cases, globs, tags)
    if not cases:
        raise NothingSelectedError(why_none(suite.cases, globs, tags))
    if all(case.case.skip for case in cases):
        raise NothingSelectedError("every selected case is skipped")
    return suite, [case for case in cases if not case.case.skip]


def perform(tasks: Sequence[Task], slots: Mapping[str, int] | None = None, jobs: int | None = None) -> list[Outcome]:
    outcomes: dict[int, Outcome] = {}
    with stop_on_signals() as stop:
        dispatch(tasks, local_pool(tasks, jobs, slots or {}), outcomes.__setitem__, stop)
    if stop.interrupted:
        raise KeyboardInterrupt
    return [outcomes[i] for i in range(len(tasks))]


def is_excused(case: ResolvedCase, outcome: Outcome) -> bool:
    """Whether the suite itself expects this error."""
    reason, xfail = outcome.result.reason, case.case.xfail
    return (reason == "unavailable" and case.case.if_unavailable == "skip") or bool(xfail and xfail.when == reason)
