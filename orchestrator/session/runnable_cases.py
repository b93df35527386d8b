"""`record` and the analyses work on the cases that are selected and not skipped."""

from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.common.errors import NothingSelectedError
from orchestrator.suite.case_template import PlannedCase, Purpose
from orchestrator.suite.loader import Suite, load_suite
from orchestrator.suite.selection import explain_empty_selection, select_cases


def load_runnable_cases(
    name: str, variables: Mapping[str, Any], globs: Sequence[str], tags: Sequence[str] = (), purpose: Purpose = "run"
) -> tuple[Suite, list[PlannedCase]]:
    suite = load_suite(name, variables, purpose)
    cases = select_cases(suite, globs, tags)
    if not cases:
        raise NothingSelectedError(explain_empty_selection(suite.cases, globs, tags))
    if all(case.plan.skip for case in cases):
        raise NothingSelectedError("every selected case is skipped")
    return suite, [case for case in cases if not case.plan.skip]
