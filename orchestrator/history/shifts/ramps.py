"""Fit a level, a slope and another level to a stretch of values."""

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.history.shifts.levels import Shift

_TRIED_AT_ONCE = 24


def fit_ramp(values: Array, low: int, high: int) -> Shift:
    """Fit `values[low:high]` by least squares. The ends are sought on a grid, and then on finer ones."""
    stretch = values[low:high]
    deviations, last = stretch - stretch.mean(), len(stretch) - 1
    start = end = last // 2 + 1
    reach = last
    while reach:
        spacing = max(2 * reach // _TRIED_AT_ONCE, 1)
        offsets = spacing * np.arange(-_TRIED_AT_ONCE // 2, _TRIED_AT_ONCE // 2 + 1)
        starts, ends = np.meshgrid(np.clip(start + offsets, 1, last), np.clip(end + offsets, 1, last))
        starts, ends = starts[starts <= ends], ends[starts <= ends]
        mean, squares, products = _compute_moments(deviations, starts, ends)
        best = int(np.argmax(products**2 / squares))
        start, end = int(starts[best]), int(ends[best])
        reach = spacing if spacing > 1 else 0
    rise = float(products[best] / squares[best])
    before = float(stretch.mean() - rise * mean[best])
    return Shift(low + start, low + end, before, before + rise)


def _compute_moments(deviations: Array, starts: Array, ends: Array) -> tuple[Array, Array, Array]:
    """Return each unit ramp's mean, its summed squares about that, and its product with `deviations`."""
    count, steps = len(deviations), (ends - starts + 1).astype(float)
    on_top = count - ends
    mean = ((steps - 1) / 2 + on_top) / count
    squares = (steps - 1) * (2 * steps - 1) / (6 * steps) + on_top - count * mean**2
    # A ramp is the mean of the steps at each place along it, and a step's product is the sum of what follows it.
    tails = np.r_[0, np.cumsum(np.cumsum(deviations[::-1])[::-1])]
    return mean, squares, (tails[ends + 1] - tails[starts]) / steps
