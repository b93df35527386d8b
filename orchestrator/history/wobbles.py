"""Metrics that should have no noise and have some, as when a model is trained anew for each commit."""

import itertools

import numpy as np

from orchestrator.dtypes import Array
from orchestrator.history.noisy_shifts import LASTING, noisy_shifts
from orchestrator.history.shifts import Shift

_FEWEST_TURNS, _RUNS_PER_TURN = 4, 8
_LEAP = 8  # Times the usual step.


def is_wobble(steps: list[Shift], run_count: int) -> bool:
    turns = sum(step.rises != last.rises for last, step in itertools.pairwise(steps))
    return turns >= max(_FEWEST_TURNS, run_count / _RUNS_PER_TURN)


def wobbling_shifts(values: Array) -> list[Shift]:
    """A leap far beyond the wobble counts at once, unless the next run takes it back. Anything less must last."""
    sizes = _sizes_of_steps(values)
    usual = sizes[(sizes > 0) & np.isfinite(sizes)]
    wobble = float(np.median(usual)) if len(usual) else 0.0
    values = _without_blips(values, _LEAP * wobble)
    leaps = np.flatnonzero(_sizes_of_steps(values) > _LEAP * wobble) + 1
    shifts, last_level = [], 0.0
    for start, stop in itertools.pairwise([0, *map(int, leaps), len(values)]):
        stretch = values[start:stop]
        if start:
            shifts.append(Shift(start, start, last_level, float(np.median(stretch[:LASTING])), _LEAP * wobble / 2))
        if np.isfinite(stretch).all():
            within = noisy_shifts(stretch, wobble) if wobble else []
            shifts += [each._replace(start=start + each.start, end=start + each.end) for each in within]
        last_level = float(np.median(stretch[-LASTING:]))
    return shifts


def _sizes_of_steps(values: Array, apart: int = 1) -> Array:
    later, earlier = values[apart:], values[:-apart]
    return np.abs(np.subtract(later, earlier, out=np.zeros_like(later), where=later != earlier))  # ∞ − ∞ is no step.


def _without_blips(values: Array, leap: float) -> Array:
    values, is_back = values.copy(), _sizes_of_steps(values, 2) <= leap
    for place in np.flatnonzero((_sizes_of_steps(values)[:-1] > leap) & is_back) + 1:
        values[place] = values[place - 1]
    return values
