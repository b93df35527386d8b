"""Find changes for the worse that are too large to wait for, or too early for the search among noise.

They are sought in costs: values on a scale where higher is worse, and where noise has one size at any level.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.history.shifts.levels import Shift
from orchestrator.history.shifts.noisy_shifts import FEWEST_RUNS, LASTING, estimate_noise

_CLEAR = 6  # Standard deviations of the noise.

# Given costs, it says for each but the first whether a leap begins there.
LeapTest = Callable[[Array], Array]


def exceeds_best_level(costs: Array, sizes: Sequence[float]) -> Array:
    """Tell where all runs from there on are worse than an earlier level, by the size for so many runs.

    A level is the first run, or two in a row, so one lucky run in the middle sets none.
    """
    best_level = np.minimum.accumulate(np.r_[costs[0], np.maximum(costs[1:-1], costs[:-2])])
    return np.asarray(_find_best_from_each(costs) - best_level >= _spread_by_runs_left(sizes, len(costs)))


def exceeds_range(costs: Array, shares: Sequence[float]) -> Array:
    """Tell where all runs from there on lie beyond all earlier ones, by a share of those runs' range."""
    worst, best = np.maximum.accumulate(costs[:-1]), np.minimum.accumulate(costs[:-1])
    is_beyond = _find_best_from_each(costs) - worst > _spread_by_runs_left(shares, len(costs)) * (worst - best)
    return np.asarray(is_beyond & (np.arange(1, len(costs)) >= FEWEST_RUNS))


def _find_best_from_each(costs: Array) -> Array:
    return np.minimum.accumulate(costs[:0:-1])[::-1]


def _spread_by_runs_left(limits: Sequence[float], count: int) -> Array:
    return np.take(np.asarray(limits), np.arange(count - 1)[::-1], mode="clip")


def add_leaps(
    shifts: list[Shift], values: Array, costs: Array, is_leap: LeapTest, *, least_early: float, margin: float
) -> list[Shift]:
    """Return `shifts` with the leaps before the first of them and after the last."""
    first, last = (shifts[0].start, shifts[-1].end) if shifts else (len(values), 0)
    leading = _find_cuts(costs[:first], is_leap)
    if shifts:  # What lies just before a shift may be spikes, or part of that shift.
        leading = [cut for cut in leading if cut < LASTING]
    if not leading or leading[0] >= LASTING:
        leading = _find_early_cut(costs, leading[0] if leading else first, least_early) + leading
    trailing = _find_cuts(costs[last:], is_leap) if shifts else []
    return [
        *_measure(values[:first], costs[:first], leading, margin),
        *shifts,
        *(each.move_by(last) for each in _measure(values[last:], costs[last:], trailing, margin)),
    ]


def _find_cuts(costs: Array, is_leap: LeapTest) -> list[int]:
    cuts = [0]
    while len(rest := costs[cuts[-1] :]) > 1 and np.isfinite(rest).all() and (found := is_leap(rest)).any():
        cuts.append(cuts[-1] + 1 + int(found.argmax()))
    return cuts[1:]


def _find_early_cut(costs: Array, stop: int, least: float) -> list[int]:
    """Find a step after the first few runs. Spikes are for the worse, so a few good runs are enough for a level."""
    if len(costs) < FEWEST_RUNS or not np.isfinite(costs).all() or costs[:stop].max() - costs[0] < least:
        return []
    noise = estimate_noise(costs, least)
    for cut in range(min(LASTING - 1, stop - LASTING), 0, -1):
        level = np.sort(costs[:cut])[cut // 2]
        size = np.median(costs[cut:stop]) - level
        is_clear = size >= max(least, _CLEAR * noise * math.sqrt(1 / cut + 1 / (stop - cut)))
        if is_clear and costs[cut - 1] < level + size / 2 < costs[cut : cut + LASTING].min():
            return [cut]
    return []


def _measure(values: Array, costs: Array, cuts: list[int], margin: float) -> list[Shift]:
    shifts = []
    for low, cut, high in zip([0, *cuts], cuts, [*cuts[1:], len(values)], strict=False):
        # Earlier spikes and mended changes are no part of the old level.
        is_old = costs[low:cut] <= (costs[low:cut].min() + np.median(costs[cut:high])) / 2
        old = values[low:cut][is_old] if is_old.any() else values[low:cut]
        shifts.append(Shift(cut, cut, float(np.median(old)), float(np.median(values[cut:high])), margin))
    return shifts
