"""Which of a suite's cases a command works on."""

import difflib
from collections.abc import Collection, Sequence

from orchestrator.suite.template import ResolvedCase
from orchestrator.wording import listing, matches_glob


def select(cases: list[ResolvedCase], globs: Sequence[str] = (), tags: Collection[str] = ()) -> list[ResolvedCase]:
    """Those that match any of the globs, and have any of the tags."""
    if globs:
        cases = [case for case in cases if any(matches_glob(case.id, glob) for glob in globs)]
    if tags:
        cases = [case for case in cases if any(tag in tags for tag in case.case.tags or ())]
    return cases


def why_none(cases: list[ResolvedCase], globs: Sequence[str], tags: Collection[str]) -> str:
    if globs and not select(cases, globs):
        ids = [case.id for case in cases]
        nearest = [each for each in ids if globs[0] in each] or difflib.get_close_matches(globs[0], ids[:5000])
        return f"no case matches -k {listing(globs)}, a glob on whole ids; near it: {listing(nearest, 3)}"
    if tags:
        known = sorted({tag for case in cases for tag in case.case.tags or ()})
        return f"no case is selected with --tag {listing(tags)}; the suite's tags: {listing(known)}"
    return "no case is selected"
