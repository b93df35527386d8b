"""Place a sweep's passing and failing trials over its sizes."""

import itertools
import math
from typing import NamedTuple

from orchestrator.records.sweeps import Sweep

WIDTH, HEIGHT = 270, 150
_MOST_PAIRED, _MOST_PLOTS, _MOST_TICKS = 3, 8, 5
_LOG_FROM = 32  # An axis is logarithmic if its highest size is so many times its lowest.
Point = tuple[float, float]


class Scale(NamedTuple):
    name: str
    lowest: int
    highest: int

    @property
    def is_log(self) -> bool:
        return self.highest > _LOG_FROM * max(self.lowest, 1)

    def place(self, size: int) -> float:
        """Return the size's place on the axis, from 0 to 1."""
        warp = math.log1p if self.is_log else float
        return (warp(size) - warp(self.lowest)) / (warp(self.highest) - warp(self.lowest))

    def list_ticks(self) -> list[tuple[int, float]]:
        powers = [2**power for power in range(self.highest.bit_length())]
        ticks = [self.lowest]
        for size in (size for size in powers if self.lowest < size < self.highest):
            if min(self.place(size) - self.place(ticks[-1]), 1 - self.place(size)) > 0.8 / _MOST_TICKS:
                ticks.append(size)
        return [(size, self.place(size)) for size in (*ticks, self.highest)]


class Plot(NamedTuple):
    across: Scale
    up: Scale | None  # Without one, passes and failures each have a row.
    height: int
    passing: list[Point]
    failing: list[Point]
    smallest: Point | None


def plot_trials(sweep: Sweep) -> list[Plot]:
    """Plot each pair of the sizes that vary or, if those are one or many, each by itself."""
    columns = {
        name: [*sweep.passing.get(name, ()), *sweep.failing.get(name, ())] for name in sweep.passing | sweep.failing
    }
    scales = [Scale(name, min(sizes), max(sizes)) for name, sizes in columns.items() if min(sizes) < max(sizes)]
    scales.sort(key=lambda scale: -scale.highest)
    if 1 < len(scales) <= _MOST_PAIRED:
        return [_plot(sweep, across, up) for across, up in itertools.combinations(scales, 2)]
    return [_plot(sweep, scale, None) for scale in scales[:_MOST_PLOTS]]


def _plot(sweep: Sweep, across: Scale, up: Scale | None) -> Plot:
    height = HEIGHT if up else HEIGHT // 6

    def place(columns: dict[str, list[int]], row: int) -> list[Point]:
        xs = [across.place(size) for size in columns.get(across.name, ())]
        ys = [up.place(size) for size in columns.get(up.name, ())] if up else [row] * len(xs)
        return list(
            dict.fromkeys((round(WIDTH * x, 1), round(height * (1 - y), 1)) for x, y in zip(xs, ys, strict=True))
        )

    smallest = place({name: [size] for name, size in sweep.smallest.sizes.items()}, 1) if sweep.smallest else []
    return Plot(across, up, height, place(sweep.passing, 0), place(sweep.failing, 1), next(iter(smallest), None))
