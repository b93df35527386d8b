"""Render `history.html`. The changes need no JavaScript; trends and statuses are drawn from the page's data."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.history.changes.case_events import Case
from orchestrator.history.changes.review_format import Change, Review
from orchestrator.history.changes.series import Series
from orchestrator.history.output import phrases
from orchestrator.history.store.tables import CASE, Tables, index_groups
from orchestrator.records.results import RED, STATUSES
from orchestrator.reports.html import templating

_ROWS = 200  # Each table of changes, and that of flaky cases, shows so many.
_SHOWN_STATUSES = (*STATUSES, "passed_on_a_retry")
_DIGITS_OF_A_TIMING, _DIGITS_OF_ANY_OTHER = 4, 10


def render(tables: Tables, all_series: list[Series], review: Review, accept_command: str) -> Iterator[str]:
    page = templating.get_environment().get_template("history.html")
    commits = map(phrases.shorten_commit, tables.commits)
    runs = [[commit, f"{start:%Y-%m-%d %H:%M}"] for commit, start in zip(commits, tables.starts, strict=True)]
    suites = list(dict.fromkeys(tables.runs["suite"]))

    def name_case(suite: str, case_id: str) -> str:
        return f"{suite}: {case_id}" if len(suites) > 1 else case_id

    cases = [{"name": name_case(*case), **facts} for case, facts in _build_cases(tables, all_series, review)]
    return page.generate(
        review=review,
        phrases=phrases,
        suites=suites,
        name_case=name_case,
        findings=phrases.list_findings(review),
        others=phrases.group_by_cause([change for change in review.changes if change.state != "stands"]),
        most_rows=_ROWS,
        accept_command=accept_command,
        data={"runs": runs, "statuses": _SHOWN_STATUSES, "cases": cases},
    )


def _build_cases(tables: Tables, all_series: list[Series], review: Review) -> Iterator[tuple[Case, dict[str, Any]]]:
    """Build the page's data on each case. Those that need a look come first."""
    changes: dict[tuple[str, str, str, str | None], list[Change]] = defaultdict(list)
    for change in review.changes:
        changes[change.suite, change.id, change.figure, change.machine].append(change)
    trends, edits = defaultdict[Case, list[Any]](list), defaultdict[Case, list[Any]](list)
    for series in sorted(all_series, key=lambda series: phrases.rank_figure(series.figure)):
        own = changes.get((series.suite, series.id, series.figure, series.machine), [])
        trends[series.suite, series.id].append(_build_trend(series, own, review.runs))
    for edit in review.edits:
        edits[edit.suite, edit.id].append([edit.run, ", ".join(edit.edited)])
    standing, changed = ({(x.suite, x.id) for x in each} for each in (review.standing, review.changes))
    runs = tables.cases["run"].to_numpy()
    codes = tables.cases["status"].cat.set_categories(STATUSES).cat.codes.to_numpy()
    has_retried = tables.cases["flaky"] & (tables.cases["status"] == "passed")
    codes = np.where(has_retried, len(STATUSES), codes)
    is_red = tables.cases["status"].isin(RED).to_numpy()
    rows_of = index_groups(tables.cases.groupby(CASE, observed=True))

    def rank_by_urgency(case: Case) -> tuple[int, ...]:
        rows, is_flaky = rows_of[case], case in review.flaky_cases
        signs = case in standing, is_red[rows[-1]], case in changed
        urgency = any(signs) and not is_flaky, *signs, is_red[rows].any(), is_flaky
        return *(not each for each in urgency), rows[0]

    for case in sorted(rows_of, key=rank_by_urgency):
        statuses = _pack_values(runs[rows_of[case]], codes[rows_of[case]], review.runs, 2)
        marks = {"worse": case in standing, "flaky": case in review.flaky_cases}
        yield case, {**marks, "statuses": statuses, "edits": edits[case], "trends": trends[case]}


def _build_trend(series: Series, changes: list[Change], run_count: int) -> dict[str, Any]:
    digits = _DIGITS_OF_A_TIMING if series.kind.is_timing else _DIGITS_OF_ANY_OTHER
    return {
        "figure": series.figure,
        "machine": series.machine,
        "better": {True: "higher", False: "lower", None: None}[series.kind.higher_is_better],
        "points": _pack_values(series.runs, series.values, run_count, digits),
        "changes": [[x.run, x.last_run, phrases.name_effect(x), phrases.describe_movement(x)] for x in changes],
    }


def _pack_values(runs: Array, values: Array, run_count: int, digits: int) -> dict[str, list[Any]]:
    """Pack a value, or null, for each run. Repeats stand once, and `counts` is empty if there are none."""
    every = np.full(run_count, np.nan)
    every[runs] = values
    is_absent = np.isnan(every)
    starts = np.flatnonzero(np.r_[True, (every[1:] != every[:-1]) & ~(is_absent[1:] & is_absent[:-1])])
    counts = np.diff(starts, append=run_count).tolist() if len(starts) < run_count else []
    return {"values": [_round(value, digits) for value in every[starts].tolist()], "counts": counts}


def _round(value: float, digits: int) -> float | str | None:
    if math.isfinite(value):
        return float(f"{value:.{digits}g}")
    return None if math.isnan(value) else "∞" if value > 0 else "−∞"
