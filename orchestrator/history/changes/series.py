"""A series is one figure of one case, over the runs that can be compared."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.history.changes.renames import Track, link_renamed
from orchestrator.history.shifts.levels import Shift, are_equal, find_exact_shifts
from orchestrator.history.shifts.noisy_shifts import LASTING
from orchestrator.history.shifts.timing_shifts import find_timing_shifts
from orchestrator.history.shifts.wobbles import count_wobbling_runs, find_wobbling_shifts
from orchestrator.history.store.tables import CASE, FigureKind, Tables, index_groups, is_clean
from orchestrator.session.provenance.checkout import DIRTY

_RETURNS_THAT_TELL = 3  # Fewer may be a commit and its revert.


@dataclass
class Series:
    suite: str
    id: str
    figure: str
    kind: FigureKind
    machine: str | None  # None if it spans all.
    runs: Array
    values: Array
    last_seen: int = 0  # The latest run with this figure, on any machine, and even as NaN.
    inherited: int = 0  # So many values at the start are from before a renaming.
    formerly: str | None = None
    may_be_luck: Array | None = None  # Whether the next value is from another machine, or a neighbour is a rerun.

    @functools.cached_property
    def _wobbling_runs(self) -> int:
        numbers = self.values[: self._numbers]
        return 0 if self.kind.is_timing else count_wobbling_runs(numbers, self.kind.higher_is_better)

    @functools.cached_property
    def _numbers(self) -> int:
        """Count the values that are numbers. Only the last can be NaN."""
        return len(self.values) - int(np.isnan(self.values[-1]))

    @property
    def wobbles(self) -> bool:
        return self._wobbling_runs == self._numbers

    def find_shifts(self) -> list[Shift]:
        """Return its shifts, but for those that its former name answers for."""
        if self.kind.is_timing:  # The last runs under that name may have been too few to show one.
            return [x for x in find_timing_shifts(self.values, self.kind) if x.end > self.inherited - LASTING]
        noisy, count = self._wobbling_runs, self._numbers
        shifts = find_wobbling_shifts(self.values[:noisy], self.kind.higher_is_better) if noisy else []
        start = max(noisy - 1, 0)  # The values are exact from here on.
        lost_gains = {int(place) - start for place in self._find_lost_gains()}
        shifts += [shift.move_by(start) for shift in find_exact_shifts(self.values[start:count], lost_gains)]
        if count < len(self.values):
            shifts.append(Shift(count, count, float(self.values[count - 1]), math.nan))
        return [shift for shift in shifts if shift.end >= self.inherited]

    def _find_lost_gains(self) -> Array:
        """Find the gains that the next run lost again. Unlike a loss that is mended at once, that is a regression."""
        before, value, after = self.values[:-2], self.values[1:-1], self.values[2:]
        is_better = value > before if self.kind.higher_is_better else value < before
        is_lost = is_better & are_equal(before, after) & ~are_equal(before, value)
        is_lost[1:] &= ~are_equal(value[1:], self.values[:-3])  # That one only mended a loss.
        if self.may_be_luck is not None:
            is_lost &= ~self.may_be_luck[1:-1]
        places = np.flatnonzero(is_lost) + 1
        return places if self.kind.higher_is_better is not None else places[:0]


def build_series(tables: Tables) -> Iterator[Series]:
    cases = tables.cases
    owners, values = tables.figures["case"].to_numpy(), tables.figures["value"].to_numpy()
    runs, machines = cases["run"].to_numpy(), cases["machine"].cat.codes.to_numpy()
    commits = np.where(is_clean(cases["commit"]), cases["commit"].cat.codes, -1 - runs)
    machine_names = list(cases["machine"].cat.categories)
    tracks = list(_find_tracks(tables))
    link_renamed(tracks, tables)
    for track in tracks:
        all_rows = track.gather_rows()
        rows = all_rows[_are_usable(values[all_rows], track.kind)]
        if len(rows) and (last := cases["commit"].array[owners[rows[-1]]]) in tables.lineage.past_edits:
            rows = rows[~_are_unproven_gains(values[rows], cases["commit"].array[owners[rows]], last, track.kind)]
        for machine, places in _split_by_machine(values[rows], machines[owners[rows]], track.kind):
            part = rows[places]
            inherited, own = int(np.searchsorted(part, track.rows[0])), owners[part]
            if inherited == len(part) or np.isnan(values[part[0]]):
                continue
            yield Series(
                track.suite,
                track.id,
                track.figure,
                track.kind,
                None if machine is None else machine_names[machine],
                runs[own],
                values[part],
                last_seen=runs[owners[track.rows[-1]]],
                inherited=inherited,
                formerly=track.former_name,
                may_be_luck=_may_be_luck(machines[own], commits[own]),
            )


def _find_tracks(tables: Tables) -> Iterator[Track]:
    cases, figures = tables.cases, tables.figures
    owners, counts = figures["case"].to_numpy(), cases["counts"].to_numpy()
    suites, ids = cases["suite"].array, cases["id"].array
    case_numbers = cases.groupby(CASE, observed=True, sort=False).ngroup().to_numpy()
    keys = case_numbers[owners] * len(tables.kinds) + figures["kind"].to_numpy()
    for key, all_rows in index_groups(figures.groupby(keys)).items():
        is_counted = counts[owners[all_rows]]
        if is_counted.any():
            owner, rows = owners[all_rows[0]], all_rows if is_counted.all() else all_rows[is_counted]
            figure, kind = tables.kinds[key % len(tables.kinds)]
            yield Track(suites[owner], ids[owner], figure, kind, rows)


def _may_be_luck(machines: Array, commits: Array) -> Array:
    is_rerun = commits[1:] == commits[:-1]
    return np.asarray(np.r_[is_rerun | (machines[1:] != machines[:-1]), False] | np.r_[False, is_rerun])


def _are_usable(values: Array, kind: FigureKind) -> Array:
    """Leave out what is no measurement. If a check's figure has turned NaN and still is, the first of those stays."""
    if kind.is_timing:
        return np.isfinite(values) & ((values > 0) | kind.is_growth)
    is_usable = ~np.isnan(values)
    if is_usable.any() and not is_usable[-1] and kind.higher_is_better is not None:
        is_usable[np.flatnonzero(is_usable)[-1] + 1] = True
    return is_usable


def _are_unproven_gains(values: Array, commits: Any, edited: str, kind: FigureKind) -> Array:
    """An edit that may have been taken back mends nothing. `edited` is the dirty commit of the last run."""
    clean = np.flatnonzero(commits == edited.removesuffix(DIRTY))
    if not len(clean) or kind.higher_is_better is None:
        return np.zeros(len(values), bool)
    level = values[clean[-1]]
    is_better = ~(values <= level) if kind.higher_is_better else ~(values >= level)  # Any number is better than NaN.
    return np.asarray(is_better & ~np.isnan(values) & (np.arange(len(values)) > clean[-1]))


def _split_by_machine(values: Array, machines: Array, kind: FigureKind) -> list[tuple[int | None, Array]]:
    """Return the places of the values that can be compared with one another."""
    places = {int(machine): np.flatnonzero(machines == machine) for machine in np.unique(machines)}
    if kind.is_timing:
        return list(places.items())
    if len(places) > 1 and sum(_count_returns(values, own) for own in places.values()) >= _RETURNS_THAT_TELL:
        # Each starts from the run before its first, or a loss that comes with a new machine would never show.
        return [(machine, np.r_[own[0] - 1, own] if own[0] else own) for machine, own in places.items()]
    return [(None, np.arange(len(values)))] if places else []


def _count_returns(values: Array, own: Array) -> int:
    """Count the values that came back with their machine after another had another one. Rounding does that."""
    last, back = own[:-1], own[1:]
    return int(np.sum(are_equal(values[back], values[last]) & ~are_equal(values[back], values[back - 1])))
