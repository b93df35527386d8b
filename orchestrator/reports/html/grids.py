"""Lay the cases of each matrix out in a grid."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.common.wording import format_number
from orchestrator.records.results import RED, CaseResult

_MOST_GRIDS, _MOST_ROWS, _MOST_COLUMNS, _MOST_CELLS = 20, 200, 500, 4000
_FIT_SIDE_BY_SIDE = 10
_GROUPS_IN_A_CELL = 4


class Timing(NamedTuple):
    median_ms: float
    note: str


@dataclass
class Grid:
    axis: str
    columns: dict[str, None] = field(default_factory=dict)
    rows: dict[str, dict[str, CaseResult]] = field(default_factory=dict)
    hidden: int = 0  # Cases that it has no room for.

    @property
    def is_wide(self) -> bool:
        return len(self.columns) > _FIT_SIDE_BY_SIDE

    @property
    def has_timings(self) -> bool:
        return any(self._fastest.values())

    @functools.cached_property
    def _fastest(self) -> dict[str, dict[str, float]]:
        """Map each row to its lowest median for each group of shapes."""
        fastest: dict[str, dict[str, float]] = {row: {} for row in self.rows}
        for row, cells in self.rows.items():
            for title, median in (each for case in cells.values() for each in _map_medians(case).items()):
                fastest[row][title] = min(median, fastest[row].get(title, median))
        return fastest

    def list_timings(self, row: str, column: str) -> list[Timing]:
        timings = []
        for title, median in list(_map_medians(self.rows[row][column]).items())[:_GROUPS_IN_A_CELL]:
            fastest = self._fastest[row][title]
            ratio = f"{format_number(median / fastest, 3)}×" if 0 < fastest < median else ""
            timings.append(Timing(median, " · ".join(filter(None, (ratio, title)))))
        return timings


def _map_medians(case: CaseResult) -> dict[str, float]:
    """Map each group of shapes to its median. A lone group needs no title, even if the matrix varies its shapes."""
    groups = case.benchmark.groups if case.benchmark else []
    return {group.title if len(groups) > 1 else "": group.median_ms for group in groups}


def build_grids(cases: list[CaseResult]) -> list[Grid]:
    """Build the grids, with runtimes across where a matrix has them, and otherwise its last axis."""
    grids: dict[str, Grid] = {}
    for case in cases:
        if case.matrix:
            axis = "runtime" if "runtime" in case.matrix else list(case.matrix)[-1]
            rest = ",".join(f"{key}={value}" for key, value in case.matrix.items() if key != axis)
            grid = grids.setdefault(axis, Grid(axis))
            grid.columns[case.matrix[axis]] = None
            grid.rows.setdefault(f"{case.name}[{rest}]" if rest else case.name or "", {})[case.matrix[axis]] = case
    shown = list(grids.values())[:_MOST_GRIDS]
    for grid in shown:
        _cut_down(grid, _MOST_CELLS // len(shown))
    return shown


def _cut_down(grid: Grid, cells: int) -> None:
    """Cut a grid to size. Rows and columns with a red case are the last to go."""
    total = sum(map(len, grid.rows.values()))
    red = [(row, column) for row, each in grid.rows.items() for column, case in each.items() if case.status in RED]
    columns = _choose(list(grid.columns), {column for _, column in red}, min(_MOST_COLUMNS, cells))
    rows = _choose(list(grid.rows), {row for row, _ in red}, min(_MOST_ROWS, cells // len(columns)))
    grid.columns, grid.rows = dict.fromkeys(columns), {row: grid.rows[row] for row in rows}
    grid.hidden = total - sum(column in grid.columns for each in grid.rows.values() for column in each)


def _choose(names: list[str], red: set[str], count: int) -> list[str]:
    return names if len(names) <= count else sorted(names, key=lambda name: name not in red)[:count]
