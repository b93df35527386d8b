"""A series is one figure of one case, over the runs that can be compared."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from orchestrator.dtypes import Array
from orchestrator.history.kinds import Kind
from orchestrator.history.noisy_shifts import noisy_shifts
from orchestrator.history.shifts import Shift, are_equal, exact_shifts
from orchestrator.history.tables import CASE, Tables, rows_of_each
from orchestrator.history.wobbles import is_wobble, wobbling_shifts

# The least that counts as a change:
_OF_A_TIMING = 0.03  # Relative.
_OF_GROWTH = 1.0  # MiB.
_RETURNS_THAT_TELL = 3  # Fewer may be a commit and its revert.


@dataclass
class Series:
    suite: str
    id: str
    figure: str
    kind: Kind
    machine: str | None  # None if it spans all.
    runs: Array
    values: Array
    last_seen: int = 0  # The latest run with this figure, on any machine, and even as NaN.

    @functools.cached_property
    def _steps(self) -> list[Shift]:
        return exact_shifts(self.values)

    @property
    def wobbles(self) -> bool:
        return not self.kind.is_timing and is_wobble(self._steps, len(self.values))

    def shifts(self) -> list[Shift]:
        if self.kind.is_growth:
            return noisy_shifts(self.values, _OF_GROWTH)
        if self.kind.is_timing:  # Its noise grows with it.
            return [_out_of_logarithms(each) for each in noisy_shifts(np.log(self.values), np.log1p(_OF_A_TIMING))]
        return wobbling_shifts(self.values) if self.wobbles else self._steps


def _out_of_logarithms(shift: Shift) -> Shift:
    before, after = (float(f"{np.exp(level):.12g}") for level in (shift.before, shift.after))
    return shift._replace(before=before, after=after, margin=min(before, after) * float(np.expm1(shift.margin)))


def series_of(tables: Tables) -> Iterator[Series]:
    cases, figures = tables.cases, tables.figures
    owners, values = figures["case"].to_numpy(), figures["value"].to_numpy()
    runs, machines = cases["run"].to_numpy(), cases["machine"].cat.codes.to_numpy()
    suites, ids, machine_names = cases["suite"].array, cases["id"].array, list(cases["machine"].cat.categories)
    is_current = ~cases["is_late"].to_numpy()
    case_numbers = cases.groupby(CASE, observed=True, sort=False).ngroup().to_numpy()
    keys = case_numbers[owners] * len(tables.kinds) + figures["kind"].to_numpy()
    for key, all_rows in rows_of_each(figures.groupby(keys)).items():
        figure, kind = tables.kinds[key % len(tables.kinds)]
        rows = all_rows[_are_usable(values[all_rows], kind) & is_current[owners[all_rows]]]
        last = owners[all_rows[-1]]
        for machine, places in _by_machine(values[rows], machines[owners[rows]], kind):
            part, name = rows[places], None if machine is None else machine_names[machine]
            yield Series(suites[last], ids[last], figure, kind, name, runs[owners[part]], values[part], runs[last])


def _are_usable(values: Array, kind: Kind) -> Array:
    if kind.is_timing:
        return np.isfinite(values) & ((values > 0) | kind.is_growth)
    return ~np.isnan(values)


def _by_machine(values: Array, machines: Array, kind: Kind) -> list[tuple[int | None, Array]]:
    """The places of the values that can be compared with one another."""
    places = {int(machine): np.flatnonzero(machines == machine) for machine in np.unique(machines)}
    if kind.is_timing:
        return list(places.items())
    if len(places) > 1 and sum(_returns(values, own) for own in places.values()) >= _RETURNS_THAT_TELL:
        # Each starts from the run before its first, or a loss that comes with a new machine would never show.
        return [(machine, np.r_[own[0] - 1, own] if own[0] else own) for machine, own in places.items()]
    return [(None, np.arange(len(values)))] if places else []


def _returns(values: Array, own: Array) -> int:
    """How often a value came back with its machine, after another machine had another one. Rounding does that."""
    last, back = own[:-1], own[1:]
    return int(np.sum(are_equal(values[back], values[last]) & ~are_equal(values[back], values[back - 1])))
