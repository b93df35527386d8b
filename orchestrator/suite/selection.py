"""Select the cases that a command works on."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from orchestrator.common.errors import NothingSelectedError
from orchestrator.common.notices import Code
from orchestrator.common.wording import listing, match_ids
from orchestrator.suite.case_template import PlannedCase, Purpose
from orchestrator.suite.loader import Suite, load_suite


def _select(cases: list[PlannedCase], globs: Sequence[str], tags: Collection[str] = ()) -> list[PlannedCase]:
    """Keep the cases that match any of the globs, and have any of the tags."""
    if globs:
        ids = {case.id for case in cases}
        wanted = {each for glob in globs for each in match_ids(glob, ids)}
        cases = [case for case in cases if case.id in wanted]
    if tags:
        cases = [case for case in cases if any(tag in tags for tag in case.tags or ())]
    return cases


def select_cases(suite: Suite, globs: Sequence[str], tags: Sequence[str]) -> list[PlannedCase]:
    """Select cases. A mistyped selector is a doubt, since beside a good one it would drop cases in silence."""
    selected = _select(suite.cases, globs, tags)
    ids = {case.id for case in selected}
    idle = [f"-k {glob}" for glob in globs if not match_ids(glob, ids)]
    idle += [f"--tag {tag}" for tag in tags if not any(tag in (case.tags or ()) for case in selected)]
    for selector in idle if selected else ():
        suite.warn(f"{selector} selects no case; `orchestrator list` prints the ids", Code.UNUSED_SELECTOR)
    return selected


def explain_empty_selection(cases: list[PlannedCase], globs: Sequence[str], tags: Collection[str]) -> str:
    if globs and not _select(cases, globs):
        ids = [case.id for case in cases]
        nearest = [each for each in ids if globs[0] in each] or difflib.get_close_matches(globs[0], ids[:5000])
        advice = f"near it: {listing(nearest, 3)}" if nearest else f"the ids: {listing(ids, 5)}"
        return f"no case matches -k {listing(globs)}, a glob on whole ids; {advice}"
    if tags:
        known = sorted({tag for case in cases for tag in case.tags or ()})
        return f"no case is selected with --tag {listing(tags)}; the suite's tags: {listing(known)}"
    return "no case is selected"


def load_runnable_cases(
    name: str, variables: Mapping[str, Any], globs: Sequence[str], tags: Sequence[str] = (), purpose: Purpose = "run"
) -> tuple[Suite, list[PlannedCase]]:
    """Load a suite for `record` or an analysis, which work on the selected cases that aren't skipped."""
    suite = load_suite(name, variables, purpose)
    cases = select_cases(suite, globs, tags)
    if not cases:
        raise NothingSelectedError(explain_empty_selection(suite.cases, globs, tags))
    if all(case.plan.skip for case in cases):
        raise NothingSelectedError("every selected case is skipped")
    return suite, [case for case in cases if not case.plan.skip]
