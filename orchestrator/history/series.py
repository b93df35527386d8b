"""A series is one figure of one case, over the runs that can be compared."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from orchestrator.dtypes import Array
from orchestrator.history.kinds import Kind
from orchestrator.history.noisy_shifts import noisy_shifts
from orchestrator.history.shifts import Shift, are_equal, exact_shifts, jitters
from orchestrator.history.tables import CASE, Tables, rows_of_each

# The least that counts as a change, where there is noise:
_OF_A_TIMING = 0.03  # Relative.
_OF_GROWTH = 1.0  # MiB.
_OF_ANY_OTHER = 0.01  # Of its whole range.


@dataclass
class Series:
    suite: str
    id: str
    figure: str
    kind: Kind
    machine: str | None  # None if it spans all.
    runs: Array
    values: Array

    def shifts(self) -> list[Shift]:
        if not self.kind.is_timing and not jitters(self.values):
            return exact_shifts(self.values)
        if self.kind.is_growth:
            return noisy_shifts(self.values, _OF_GROWTH)
        if self.kind.is_timing:  # Its noise grows with it.
            return [_out_of_logarithms(each) for each in noisy_shifts(np.log(self.values), np.log1p(_OF_A_TIMING))]
        finite = self.values[np.isfinite(self.values)]
        values = self.values.clip(finite.min(), finite.max()) if len(finite) else np.sign(self.values)
        return noisy_shifts(values, _OF_ANY_OTHER * np.ptp(values)) if np.ptp(values) else []


def _out_of_logarithms(shift: Shift) -> Shift:
    before, after = (float(f"{np.exp(level):.12g}") for level in (shift.before, shift.after))
    return shift._replace(before=before, after=after, margin=min(before, after) * float(np.expm1(shift.margin)))


def series_of(tables: Tables) -> Iterator[Series]:
    cases, figures = tables.cases, tables.figures
    owners, values = figures["case"].to_numpy(), figures["value"].to_numpy()
    runs, machines = cases["run"].to_numpy(), cases["machine"].cat.codes.to_numpy()
    suites, ids, machine_names = cases["suite"].array, cases["id"].array, list(cases["machine"].cat.categories)
    case_numbers = cases.groupby(CASE, observed=True, sort=False).ngroup().to_numpy()
    names, kinds = list(tables.kinds), list(tables.kinds.values())
    keys = case_numbers[owners] * len(names) + figures["figure"].cat.codes.to_numpy()
    for key, all_rows in rows_of_each(figures.groupby(keys)).items():
        figure, kind, first = names[key % len(names)], kinds[key % len(names)], owners[all_rows[0]]
        rows = all_rows[_are_usable(values[all_rows], kind)]
        where = machines[owners[rows]]
        if kind.is_timing or _depends_on_the_machine(values[rows], where):
            parts: dict[str | None, Array] = {
                machine_names[machine]: rows[where == machine] for machine in np.unique(where)
            }
        else:
            parts = {None: rows} if len(rows) else {}
        for machine, part in parts.items():
            yield Series(suites[first], ids[first], figure, kind, machine, runs[owners[part]], values[part])


def _are_usable(values: Array, kind: Kind) -> Array:
    if kind.is_timing:
        return np.isfinite(values) & ((values > 0) | kind.is_growth)
    return ~np.isnan(values)


def _depends_on_the_machine(values: Array, machines: Array) -> bool:
    """Whether a value ever came back with its machine, after another machine had another one. Rounding does that."""
    if not np.any(machines[1:] != machines[:-1]):
        return False
    for machine in np.unique(machines):
        own = np.flatnonzero(machines == machine)
        last, back = own[:-1], own[1:]
        if np.any(are_equal(values[back], values[last]) & ~are_equal(values[back], values[back - 1])):
            return True
    return False
