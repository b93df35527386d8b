"""Commits that no run tested may lie between two runs. `bisect` can then tell which of them made the change."""

import contextlib
import functools
import shlex
from collections.abc import Iterator

from orchestrator.common.wording import as_glob
from orchestrator.history.changes.case_events import Case
from orchestrator.history.changes.review_format import Change, Gap
from orchestrator.history.store.lineage import parse_hash
from orchestrator.history.store.tables import CASE, Tables
from orchestrator.session.provenance.checkout import DIRTY, GitError

_FAILS = "failed", "error"
_MOST_ASKED = 200  # Each is a question to git.


class Gaps:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._list_commits = functools.cache(self._ask_for_commits)

    @functools.cached_property
    def _statuses(self) -> dict[Case, dict[int, str]]:
        """Map each case to its status in each run that judged it."""
        rows = self._tables.current[self._tables.current["status"].isin(("passed", *_FAILS))]
        by_case = rows.groupby(CASE, observed=True, sort=False)
        return {case: dict(zip(each["run"], each["status"], strict=True)) for case, each in by_case}  # type: ignore[misc]

    def find_before(self, change: Change) -> Gap | None:
        previous, statuses = change.previous_run, self._statuses.get((change.suite, change.id), {})
        turned_red = statuses.get(previous) == "passed" and statuses.get(change.last_run) in _FAILS
        return self._find((change.suite, change.id), previous, change.last_run, None if turned_red else change.figure)

    def find_before_failures(self, removed: set[Case]) -> Iterator[Gap]:
        """Yield a gap for each case that is red now, between its last pass and the run after that."""
        if not self._tables.current["status"].isin(_FAILS).any():
            return
        for case, statuses in self._statuses.items():
            last_pass = max((run for run, status in statuses.items() if status == "passed"), default=None)
            later = [run for run in statuses if last_pass is not None and run > last_pass and case not in removed]
            if later and last_pass is not None and (gap := self._find(case, last_pass, min(later), None)):
                yield gap

    def _find(self, case: Case, before: int, after: int, figure: str | None) -> Gap | None:
        tables = self._tables
        good, bad = (str(tables.commits[run]) for run in (before, after))
        if not all(parse_hash(commit) and not commit.endswith(DIRTY) for commit in (good, bad)):
            return None
        tested = {parse_hash(tables.commits[run]) for run in self._statuses.get(case, ()) if before < run <= after}
        if not (untested := sum(parse_hash(commit) not in tested for commit in self._list_commits(good, bad))):
            return None
        stored = [word for word in tables.runs["command"].iloc[after][2:] if word != "--strict"]
        words = [*(stored or [case[0]]), "-k", as_glob(case[1]), "--good", good[:12], "--bad", bad[:12]]
        command = shlex.join(["orchestrator", "bisect", *words, *(["--figure", figure] if figure else [])])
        return Gap(id=case[1], suite=case[0], good=good, bad=bad, untested=untested, command=command)

    def _ask_for_commits(self, good: str, bad: str) -> list[str]:
        checkout = self._tables.lineage.checkout
        with contextlib.suppress(GitError):  # A clone may lack them.
            if checkout and self._list_commits.cache_info().currsize < _MOST_ASKED:
                return checkout.ask("rev-list", f"{good}..{bad}", "--").split()
        return []
