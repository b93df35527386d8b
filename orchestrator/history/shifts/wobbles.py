"""Find shifts in metrics that should have no noise and have some, as when each commit trains anew."""

import itertools
import math

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.history.shifts.leaps import add_leaps, exceeds_best_level, exceeds_range
from orchestrator.history.shifts.levels import Shift, are_equal, find_exact_shifts
from orchestrator.history.shifts.noisy_shifts import LASTING, find_noisy_shifts

_FEWEST_TURNS, _RUNS_PER_TURN = 4, 8
_TURNS_THAT_LEAVE_NO_DOUBT = 10
_SETTLED = 10  # Runs with one value.
_LEAP = 8  # Times the usual step.
# For a loss that has lasted one run, two, and more:
_BELOW_THE_BEST = 6.5, 5, 4  # Times the usual step.
_BEYOND_THE_RANGE = 1.5, 0.75, 0.5  # Times the range of the earlier runs.
_EARLY_STEP = 3  # Times the usual step.
_STEP_TO_SPREAD = 3  # The most that the usual step may be, in spreads of the best third of the runs.
_COLLAPSED_SCORE, _EXPLODED_ERROR = 0.75, 10  # Times the best earlier level.


def count_wobbling_runs(values: Array, higher_is_better: bool | None) -> int:
    """Return how many runs at the start have noise. From a long rest on, the figure is exact until it wobbles anew."""
    if not _is_wobble(values, higher_is_better):
        return 0
    starts, lengths = _find_stays(values)
    rests = starts[lengths >= _SETTLED]
    if len(rests) and not _is_wobble(values[rests[-1] :], higher_is_better):
        return int(rests[-1]) + _SETTLED
    return len(values)


def _find_stays(values: Array) -> tuple[Array, Array]:
    """Return where each stretch of equal values starts, and its length."""
    starts = np.flatnonzero(np.r_[True, ~are_equal(values[1:], values[:-1])])
    return starts, np.diff(starts, append=len(values))


def _is_wobble(values: Array, higher_is_better: bool | None) -> bool:
    """Tell noise from regressions that were mended, which hold a value and then come back to the old one exactly."""
    turns = sum(step.rises != last.rises for last, step in itertools.pairwise(find_exact_shifts(values)))
    if turns < max(_FEWEST_TURNS, len(values) / _RUNS_PER_TURN):
        return False
    starts, lengths = _find_stays(values)
    is_restless = np.mean(lengths[:-1] == 1) >= 1 / 3
    if turns >= _TURNS_THAT_LEAVE_NO_DOUBT:
        seldom_returns = np.mean(are_equal(values[starts[2:]], values[starts[:-2]])) < 1 / 4
        return bool(is_restless or seldom_returns)
    if higher_is_better is None:
        return bool(is_restless)
    is_often_at_its_best = np.mean(are_equal(values, values.max() if higher_is_better else values.min())) > 1 / 3
    return bool(is_restless and not is_often_at_its_best)


def find_wobbling_shifts(values: Array, higher_is_better: bool | None) -> list[Shift]:
    """Find shifts. A far leap counts at once, unless the next run takes it back; anything less must last."""
    sizes = _measure_steps(values)
    usual = sizes[(sizes > 0) & np.isfinite(sizes)]
    wobble = float(np.median(usual)) if len(usual) else 0.0
    if higher_is_better is not None:
        wobble = min(wobble, _STEP_TO_SPREAD * _measure_best_spread(values, higher_is_better) or wobble)
    values = _remove_blips(values, _LEAP * wobble)
    shifts = _find_shifts_either_way(values, wobble)
    if higher_is_better is None or not wobble:
        return shifts

    def is_leap(costs: Array) -> Array:
        below_the_best = exceeds_best_level(costs, [wobble * times for times in _BELOW_THE_BEST])
        return np.asarray(below_the_best | exceeds_range(costs, _BEYOND_THE_RANGE) | _is_collapse(costs))

    costs = -values if higher_is_better else values
    return add_leaps(shifts, values, costs, is_leap, least_early=_EARLY_STEP * wobble, margin=wobble)


def _measure_best_spread(values: Array, higher_is_better: bool) -> float:
    """Measure the best runs' spread, which stays as small as noise where mended regressions widen the steps."""
    ordered = np.sort(values[np.isfinite(values)])[:: -1 if higher_is_better else 1]
    return float(np.ptp(ordered[: max(len(ordered) // 3, 3)])) if len(ordered) else 0.0


def _is_collapse(costs: Array) -> Array:
    """Tell where a loss begins that is too large a share of the figure itself to be noise, however much it wobbles."""
    if (costs < 0).all():
        return exceeds_best_level(-np.log(-costs), [-math.log(_COLLAPSED_SCORE)])
    if (costs > 0).all():
        return exceeds_best_level(np.log(costs), [math.log(_EXPLODED_ERROR)])
    return np.zeros(len(costs) - 1, bool)


def _find_shifts_either_way(values: Array, wobble: float) -> list[Shift]:
    leaps = np.flatnonzero(_measure_steps(values) > _LEAP * wobble) + 1
    shifts, last_level = [], 0.0
    for start, stop in itertools.pairwise([0, *map(int, leaps), len(values)]):
        stretch = values[start:stop]
        if start:
            shifts.append(Shift(start, start, last_level, float(np.median(stretch[:LASTING])), _LEAP * wobble / 2))
        if wobble and np.isfinite(stretch).all():
            shifts += [each.move_by(start) for each in find_noisy_shifts(stretch, wobble)]
        last_level = float(np.median(stretch[-LASTING:]))
    return shifts


def _measure_steps(values: Array, apart: int = 1) -> Array:
    later, earlier = values[apart:], values[:-apart]
    return np.abs(np.subtract(later, earlier, out=np.zeros_like(later), where=later != earlier))  # ∞ − ∞ is no step.


def _remove_blips(values: Array, leap: float) -> Array:
    values, is_back = values.copy(), _measure_steps(values, 2) <= leap
    for place in np.flatnonzero((_measure_steps(values)[:-1] > leap) & is_back) + 1:
        values[place] = values[place - 1]
    return values
