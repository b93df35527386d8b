"""From a history's series to its changes, and which of those still stand."""

import bisect
from collections import defaultdict

from orchestrator.history import acceptances, lives
from orchestrator.history.noisy_shifts import FEWEST_RUNS
from orchestrator.history.records import Change, Edit, Review, State
from orchestrator.history.series import Series
from orchestrator.history.shifts import Shift, are_equal
from orchestrator.history.tables import Tables
from orchestrator.wording import listing, plural


def review_of(tables: Tables, all_series: list[Series]) -> Review:
    edits, flakes = lives.edits_in(tables), lives.flakes_in(tables)
    finder = _Finder(tables, all_series, edits)
    changes = sorted((change for series in all_series for change in finder.changes(series)), key=lambda x: x.run)
    review = Review(
        runs=len(tables.runs),
        changes=changes,
        flaky=list(dict.fromkeys(flake.id for flake in flakes)),
        flakes=flakes,
        edits=edits,
        warnings=[*tables.passed_over, *_doubts(tables, changes)],
        notes=_notes(tables, [series for series in all_series if not finder.is_gone(series)], finder.removed),
    )
    acceptances.apply(tables.acceptances, review.standing)
    return review


class _Finder:
    def __init__(self, tables: Tables, all_series: list[Series], edits: list[Edit]) -> None:
        self._tables, self.removed = tables, lives.removed_cases(tables)
        self._last_passes = lives.latest_runs(tables.cases[tables.cases["status"] == "passed"])
        self._last_values: dict[tuple[str, str, str], int] = defaultdict(int)
        for series in all_series:
            key = series.suite, series.id, series.figure
            self._last_values[key] = max(self._last_values[key], series.runs[-1])
        self._edits: dict[lives.Case, list[Edit]] = defaultdict(list)
        for edit in edits:
            self._edits[edit.suite, edit.id].append(edit)

    def is_gone(self, series: Series) -> bool:
        """Whether the suite no longer has its case, or the case has since passed without that figure."""
        case = series.suite, series.id
        return case in self.removed or self._last_passes.get(case, 0) > self._last_values[*case, series.figure]

    def changes(self, series: Series) -> list[Change]:
        shifts, changes = series.shifts(), []
        best_later: Shift | None = None
        sign = 1 if series.kind.higher_is_better else -1
        for shift in reversed(shifts):
            change = self._change(series, shift)
            if change.worse:
                change.state = self._state(series, shift, best_later, sign)
            if best_later is None or sign * shift.after > sign * best_later.after:
                best_later = shift
            changes.append(change)
        return changes[::-1]

    def _state(self, series: Series, shift: Shift, best_later: Shift | None, sign: int) -> State:
        if best_later:
            margin = min(max(shift.margin, best_later.margin), abs(shift.after - shift.before) / 2)
            if sign * best_later.after >= sign * shift.before - margin or are_equal(best_later.after, shift.before):
                return "undone"
        return "gone" if self.is_gone(series) else "stands"

    def _change(self, series: Series, shift: Shift) -> Change:
        tables, rose, is_good = self._tables, shift.after > shift.before, series.kind.higher_is_better
        previous, run, last = (int(series.runs[i]) for i in (shift.start - 1, shift.start, shift.end))
        old, new = (tables.environments[each] for each in (previous, last))
        edits = self._edits[series.suite, series.id]
        first, stop = (bisect.bisect_right(edits, each, key=lambda edit: edit.run) for each in (previous, last))
        return Change(
            id=series.id,
            figure=series.figure,
            commit=tables.commits[run],
            previous_commit=tables.commits[previous],
            before=shift.before,
            after=shift.after,
            worse=is_good is not None and rose != is_good,
            better=rose == is_good,
            creep=last > run,
            last_commit=tables.commits[last],
            edited=list(dict.fromkeys(part for edit in edits[first:stop] for part in edit.edited)),
            environment={key: (old[key], new[key]) for key in new if old.get(key, new[key]) != new[key]},
            suite=series.suite,
            machine=series.machine,
            started=tables.starts[run],
            run=run,
            last_run=last,
            margin=shift.margin,
        )


def _doubts(tables: Tables, changes: list[Change]) -> list[str]:
    unknown = dict.fromkeys(change.figure for change in changes if not tables.kinds[change.figure].is_known)
    advice = "end a name with `error` or `score`, so that the gate can judge it"
    return [f"which way is worse is unknown for {listing(unknown, 5)}; {advice}"] if unknown else []


def _notes(tables: Tables, current: list[Series], removed: set[lives.Case]) -> list[str]:
    """What a green gate doesn't say."""
    notes = []
    timings = sorted((series for series in current if series.kind.is_timing), key=lambda series: series.runs[-1])
    latest = {(series.suite, series.id, series.figure): series for series in timings}
    if young := dict.fromkeys(series.id for series in latest.values() if len(series.runs) < FEWEST_RUNS):
        notes.append(
            f"Timings are judged from {FEWEST_RUNS} runs on one CPU, and these have fewer: {listing(young, 5)}."
        )
    if red := [case[1] for case in lives.red_at_last(tables) if case not in removed]:
        notes.append(f"Red in their latest run: {listing(red, 5)}.")
    if unplaced := tables.commits.count(None):
        notes.append(f"Git knew of no commit for {plural(unplaced, 'run')}.")
    return notes
