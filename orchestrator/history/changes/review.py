"""Find the changes in a history's series, which of those still stand, and what a green gate doesn't say."""

import bisect
import math
from collections import defaultdict
from collections.abc import Iterable

from orchestrator.common.wording import listing, plural
from orchestrator.history.changes import acceptances, case_events
from orchestrator.history.changes.gaps import Gaps
from orchestrator.history.changes.review_format import Change, Edit, Review, State
from orchestrator.history.changes.series import Series
from orchestrator.history.shifts.levels import Shift, are_equal
from orchestrator.history.shifts.noisy_shifts import FEWEST_RUNS
from orchestrator.history.store.tables import Tables
from orchestrator.records.results import RED


def build_review(tables: Tables, all_series: list[Series], *, ignore_speeds: bool) -> Review:
    edits, flakes = case_events.find_edits(tables), case_events.find_flakes(tables)
    finder = _Finder(tables, edits, ignore_speeds=ignore_speeds)
    changes = sorted((change for series in all_series for change in finder.find_changes(series)), key=lambda x: x.run)
    review = Review(
        runs=len(tables.runs),
        changes=changes,
        flaky=list(dict.fromkeys(flake.id for flake in flakes)),
        flakes=flakes,
        is_complete=not tables.blind_spots,
        edits=edits,
        warnings=[*tables.blind_spots, *_warn_of_unknown_directions(tables, changes)],
        notes=[],
    )
    review.notes = _write_notes(tables, [x for x in all_series if not finder.is_gone(x)], review, finder.removed)
    acceptances.apply(tables, tables.acceptances, review.standing)
    gaps = Gaps(tables)
    for change in reversed(review.standing):
        change.gap = gaps.find_before(change)
    review.turned_red = list(gaps.find_before_failures(finder.removed))
    return review


class _Finder:
    def __init__(self, tables: Tables, edits: list[Edit], *, ignore_speeds: bool) -> None:
        self._ignore_speeds = ignore_speeds
        self._tables, self.removed = tables, case_events.find_removed_cases(tables)
        passed = tables.current[tables.current["status"] == "passed"]
        self._last_passes: dict[case_events.Case, int] = case_events.find_latest(passed, "run")
        self._edits: dict[case_events.Case, list[Edit]] = defaultdict(list)
        for edit in edits:
            self._edits[edit.suite, edit.id].append(edit)

    def is_gone(self, series: Series) -> bool:
        """Tell whether the suite no longer has its case, or the case has since passed without that figure."""
        case = series.suite, series.id
        return case in self.removed or self._last_passes.get(case, 0) > series.last_seen

    def find_changes(self, series: Series) -> list[Change]:
        changes = []
        best_later: Shift | None = None
        unless_undone: State = "ignored" if self._ignore_speeds and series.kind.is_a_speed else "stands"
        for shift in reversed(series.find_shifts()):
            change = self._build_change(series, shift)
            if change.worse:
                change.state = "undone" if best_later and _undoes(best_later, shift) else unless_undone
            is_best = best_later is None or (shift.after > best_later.after) == series.kind.higher_is_better
            if is_best and not math.isnan(shift.after):
                best_later = shift
            changes.append(change)
        return changes[::-1]

    def _build_change(self, series: Series, shift: Shift) -> Change:
        tables, is_good = self._tables, series.kind.higher_is_better
        rose = not is_good if math.isnan(shift.after) else shift.rises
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
            worse=not series.kind.is_known or (is_good is not None and rose != is_good),
            better=rose == is_good,
            vanished=self.is_gone(series),
            formerly=series.formerly if shift.start <= series.inherited else None,
            creep=last > run,
            last_commit=tables.commits[last],
            edited=list(dict.fromkeys(part for edit in edits[first:stop] for part in edit.edited)),
            environment={key: (old[key], new[key]) for key in new if old.get(key, new[key]) != new[key]},
            suite=series.suite,
            machine=series.machine,
            started=tables.starts[run],
            run=run,
            last_run=last,
            previous_run=previous,
            span=shift.span,
        )


def _undoes(later: Shift, shift: Shift) -> bool:
    """Tell whether it is back at the old level or beyond, as far as noise lets one tell, and at least half way."""
    margin = min(max(shift.margin, later.margin), abs(shift.after - shift.before) / 2)
    is_back = later.after <= shift.before + margin if shift.rises else later.after >= shift.before - margin
    return is_back or bool(are_equal(later.after, shift.before))


def _warn_of_unknown_directions(tables: Tables, changes: list[Change]) -> list[str]:
    unknown = {figure for figure, kind in tables.kinds if not kind.is_known}
    changed = dict.fromkeys(x.figure for x in changes if x.figure in unknown and x.state == "stands")
    advice = "any change counts as worse until its mode declares `directions`"
    return [f"which way is worse is unknown for {listing(changed, 5)}; {advice}"] if changed else []


def _write_notes(tables: Tables, current: list[Series], review: Review, removed: set[case_events.Case]) -> list[str]:
    """Write the notes on a history. `current` holds the series that aren't gone."""
    ran = tables.current[tables.current["status"] != "not_run"]
    statuses = {case: status for case, status in case_events.find_latest(ran, "status").items() if case not in removed}
    red, flaky = [case for case, status in statuses.items() if status in RED], review.flaky_cases
    ids: dict[str, Iterable[str]] = {
        "Red in their latest run": (case[1] for case in red if case not in flaky),
        "Flaky, and red in their latest run": (case[1] for case in red if case in flaky),
        "Skipped in their latest run, so their figures are old": (
            series.id for series in current if statuses.get((series.suite, series.id)) == "skipped"
        ),
        f"These have under {FEWEST_RUNS} runs on one CPU, so only a large slowdown would show": (
            x.id for x in current if x.kind.is_timing and x.runs[-1] == x.last_seen and len(x.runs) < FEWEST_RUNS
        ),
        "Their metrics go up and down, so a small loss counts only once it lasts": (x.id for x in current if x.wobbles),
        "Slower, which --noisy-machine leaves out of the gate": (x.id for x in review.changes if x.state == "ignored"),
    }
    found = [f"{text}: {listing(names, 5)}." for text, each in ids.items() if (names := dict.fromkeys(each))]
    if unplaced := tables.commits.count(None):
        found.append(f"Git knew of no commit for {plural(unplaced, 'run')}.")
    if foreign := sum(tables.lineage.is_foreign):
        found.append(f"Left out, as the checkout doesn't descend from their commits: {plural(foreign, 'run')}.")
    return found + tables.lineage.notes
