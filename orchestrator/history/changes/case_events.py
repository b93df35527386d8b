"""Find what happened to each case, apart from its figures: edits, flakiness, and its removal."""

from collections import defaultdict
from typing import Any

import pandas as pd

from orchestrator.history.changes.review_format import Edit, Flake
from orchestrator.history.store.tables import CASE, Tables, is_clean
from orchestrator.records.results import IMPORTS_FOLLOW, RED

Case = tuple[str, str]  # Its suite and its id.
_JUDGED_RED, _GREEN = RED - {"not_run"}, {"passed", "xfailed"}


def find_edits(tables: Tables) -> list[Edit]:
    """Find the edits to each case. A run that doesn't know a part's digest is passed over."""
    known: dict[Case, dict[str, str]] = defaultdict(dict)
    edits = []
    for run, suite, case_id, digests in tables.current[["run", *CASE, "digests"]].itertuples(index=False):
        last = known[suite, case_id]
        if edited := [part for part, digest in digests if _is_edit(last.get(part, digest), digest)]:
            edits.append(Edit(id=case_id, commit=tables.commits[run], edited=edited, suite=suite, run=run))
        last.update(digests)
    return edits


def _is_edit(old: str, new: str) -> bool:
    """Tell whether two digests differ in what both cover, since older runs don't cover imported code."""
    return old != new and not (new.startswith(old + IMPORTS_FOLLOW) or old.startswith(new + IMPORTS_FOLLOW))


def find_flakes(tables: Tables) -> list[Flake]:
    flakes: dict[Case, Flake] = {}

    def get_flake(suite: str, case_id: str) -> Flake:
        return flakes.setdefault((suite, case_id), Flake(suite=suite, id=case_id, retries=[], commits=[]))

    cases = tables.cases
    for run, suite, case_id in cases.loc[cases["flaky"], ["run", *CASE]].itertuples(index=False):
        get_flake(suite, case_id).retries.append(run)
    clean = cases[is_clean(cases["commit"])]
    red, green = (
        clean.loc[clean["status"].isin(statuses), [*CASE, "commit", "device"]].drop_duplicates()
        for statuses in (_JUDGED_RED, _GREEN)
    )
    for suite, case_id, commit in red.merge(green)[[*CASE, "commit"]].drop_duplicates().itertuples(index=False):
        get_flake(suite, case_id).commits.append(commit)
    return list(flakes.values())


def find_latest(cases: pd.DataFrame, column: str) -> dict[Case, Any]:
    """Return what the last row of each case holds in `column`."""
    rows = cases.drop_duplicates(CASE, keep="last")[[*CASE, column]]
    return {(suite, case_id): value for suite, case_id, value in rows.itertuples(index=False)}


def find_removed_cases(tables: Tables) -> set[Case]:
    """Find the cases that no run has had since the commit of their suite's latest whole run."""
    runs = tables.runs[~tables.runs["is_foreign"]]
    since = {}
    for run, suite, commit in runs[runs["scope"] == "whole"].groupby("suite").tail(1)[["suite", "commit"]].itertuples():
        since[suite] = min([run, *runs.index[(runs["suite"] == suite) & (runs["commit"] == commit)]])
    return {case for case, run in find_latest(tables.current, "run").items() if run < since.get(case[0], 0)}
