"""Find shifts in a series with noise and spikes.

Spikes are taken out. The series is then cut wherever the means on the two sides differ by far more than noise explains.
Last, cuts that a slope explains as well as steps do become one creep.
"""

import itertools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from orchestrator.common.dtypes import Array
from orchestrator.history.shifts.levels import Shift

LASTING = 4  # Runs. Fewer in a row may be spikes.
FEWEST_RUNS = 2 * LASTING
# In standard deviations of the noise, or in standard errors of a difference:
_SPIKE = 3
_CLEAR = 5
_MARGIN = 3
_FAR_ABOVE_USUAL = 10  # Times the median difference between neighbours.
# By how many variances a model with more parameters must lower the squared error:
_COST_OF_A_SLOPE = 12
_COST_OF_A_STEP = 7
_COST_OF_A_STEP_IN_CREEP = 20  # Noise along a slope often looks like one.
_TRIED_AT_ONCE = 24


def find_noisy_shifts(values: Array, least: float) -> list[Shift]:
    """Find the shifts of `least` or more."""
    if len(values) < FEWEST_RUNS or np.ptp(values) < least:
        return []
    return _NoisySeries(values, least).find_shifts()


def estimate_noise(values: Array, least: float) -> float:
    """Estimate noise from the gaps between neighbours, which a shift hardly touches. The top fifth are clipped."""
    gaps = np.abs(np.diff(values))
    usual, large = np.quantile(gaps, [0.5, 0.8], method="lower")
    # Where over a fifth of the differences are shifts, they must still not pass for noise.
    clipped = np.minimum(gaps, large if usual == 0 or large < _FAR_ABOVE_USUAL * usual else 2 * usual)
    of_normal_noise = 1.163  # What this gives for a standard deviation of 1.
    return max(math.sqrt(np.mean(clipped**2)) / of_normal_noise, least / 100)


def _remove_spikes(values: Array, noise: float) -> Array:
    medians = np.sort(sliding_window_view(values, 2 * LASTING - 1))[:, LASTING - 1]
    usual = np.pad(medians, LASTING - 1, mode="edge")
    return np.where(np.abs(values - usual) > _SPIKE * noise, usual, values)


class _NoisySeries:
    def __init__(self, values: Array, least: float) -> None:
        self.raw, self.least, self.noise = values, least, estimate_noise(values, least)
        self.values = _remove_spikes(values, self.noise)
        self.sums = np.r_[0, np.cumsum(self.values)]
        self.clear = _CLEAR * (1 + 2 / len(values))  # A short series knows its own noise badly.

    def find_shifts(self) -> list[Shift]:
        edges = self._prune(self._find_edges())
        for i in range(1, len(edges) - 1):
            edges[i] = self._place_cut(*edges[i - 1 : i + 2])
        ramps = self._fit_slopes(self._prune(edges)[1:-1])
        return [self._measure_shift(ramps, i) for i in range(len(ramps))]

    def _compare_means(self, low: Array | int, cut: Array | int, high: Array | int) -> tuple[Array, Array]:
        """Return the difference between the means on the two sides of `cut`, and its standard error."""
        before, after = np.subtract(cut, low), np.subtract(high, cut)
        size = np.abs((self.sums[high] - self.sums[cut]) / after - (self.sums[cut] - self.sums[low]) / before)
        return size, self.noise * np.sqrt(1 / before + 1 / after)

    def _find_edges(self) -> list[int]:
        """Return both ends, and cuts between them."""
        edges = [0, len(self.values)]
        uncut = [(0, len(self.values))]
        while uncut:
            low, high = uncut.pop()
            if high - low >= FEWEST_RUNS and (cut := self._find_clearest_cut(low, high)):
                edges.append(cut)
                uncut += [(low, cut), (cut, high)]
        return sorted(edges)

    def _find_clearest_cut(self, low: int, high: int) -> int | None:
        """Try windows of all widths, since a short stretch that differs is lost in a long mean."""
        cuts = np.arange(low + LASTING, high - LASTING + 1)
        widths = LASTING * 2 ** np.arange(math.ceil(math.log2((high - low) / LASTING)) + 1)[:, None]
        size, error = self._compare_means(np.maximum(cuts - widths, low), cuts, np.minimum(cuts + widths, high))
        scores = np.where(size >= self.least / 3, size / error, 0).max(axis=0)
        return int(cuts[scores.argmax()]) if scores.max() >= self.clear else None

    def _prune(self, edges: list[int]) -> list[int]:
        """Drop the cuts that, between their neighbours, are small or unclear. The weakest goes first."""
        kept = np.array(edges)
        while len(kept) > 2:
            size, error = self._compare_means(kept[:-2], kept[1:-1], kept[2:])
            strength = size / np.maximum(self.clear * error, self.least / 3)
            if strength.min() >= 1:
                break
            kept = np.delete(kept, strength.argmin() + 1)
        return [int(edge) for edge in kept]

    def _place_cut(self, low: int, cut: int, high: int) -> int:
        """Move a cut to where it fits the raw values best, since taking out spikes blurs a step."""
        levels = np.median(self.raw[low:cut]), np.median(self.raw[cut:high])
        cap = max(_SPIKE * self.noise, abs(levels[1] - levels[0]))
        old, new = (np.minimum(np.abs(self.raw[low:high] - level), cap) ** 2 for level in levels)
        costs = np.cumsum(old - new)[LASTING - 1 : -LASTING]
        return low + LASTING + int(costs.argmin())

    def _fit_slopes(self, cuts: list[int]) -> list[Shift]:
        ramps: list[Shift] = []
        for cut, high in itertools.pairwise([*cuts, len(self.values)]):
            ramps.append(self._fit_step_or_slope(_get_end(ramps), cut, high))
            while len(ramps) > 1 and (joined := self._join_ramps(_get_end(ramps[:-2]), ramps[-2], ramps[-1], high)):
                ramps[-2:] = [joined]
        return self._add_up_small(ramps)

    def _add_up_small(self, ramps: list[Shift]) -> list[Shift]:
        """Drop the ramps that are too small to count, unless several in a row come to enough. Those are creep."""
        kept: list[Shift] = []
        small: list[Shift] = []
        for ramp in ramps:
            small = [ramp] if abs(ramp.after - ramp.before) >= self.least else [*small, ramp]
            first = max(small, key=lambda each: abs(ramp.after - each.before))
            if abs(ramp.after - first.before) >= self.least:
                kept.append(Shift(first.start, ramp.end, first.before, ramp.after))
                small = []
        return kept

    def _fit_step_or_slope(self, low: int, cut: int, high: int) -> Shift:
        step = Shift(cut, cut, self.values[low:cut].mean(), self.values[cut:high].mean())
        slope = _fit_ramp(self.values, low, high)
        gain = self._measure_misfit([step], low, high) - self._measure_misfit([slope], low, high)
        return slope if gain > _COST_OF_A_SLOPE and slope.end - slope.start >= LASTING else step

    def _join_ramps(self, low: int, first: Shift, second: Shift, high: int) -> Shift | None:
        if first.rises != second.rises:
            return None
        slope = _fit_ramp(self.values, low, high)
        loss = self._measure_misfit([slope], low, high) - self._measure_misfit([first, second], low, high)
        is_creeping = first.start < first.end or second.start < second.end
        return slope if loss < (_COST_OF_A_STEP_IN_CREEP if is_creeping else _COST_OF_A_STEP) else None

    def _measure_misfit(self, ramps: list[Shift], low: int, high: int) -> float:
        places = [place for ramp in ramps for place in (ramp.start - 1, ramp.end)]
        levels = [level for ramp in ramps for level in (ramp.before, ramp.after)]
        fitted = np.interp(np.arange(low, high), places, levels)
        return float(np.sum((self.values[low:high] - fitted) ** 2)) / self.noise**2

    def _measure_shift(self, ramps: list[Shift], i: int) -> Shift:
        start, end, before, after, *_ = ramps[i]
        low, high = _get_end(ramps[:i]), ramps[i + 1].start if i + 1 < len(ramps) else len(self.values)
        if start == end:
            before, after = float(np.median(self.raw[low:start])), float(np.median(self.raw[start:high]))
        error = self._compare_means(low, (start + end) // 2, high)[1]
        return Shift(start, end, before, after, max(self.least, _MARGIN * float(error)))


def _get_end(ramps: list[Shift]) -> int:
    return ramps[-1].end if ramps else 0


def _fit_ramp(values: Array, low: int, high: int) -> Shift:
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
        is_at_the_rim = max(abs(starts[best] - start), abs(ends[best] - end)) == offsets[-1]  # Better may lie beyond.
        start, end = int(starts[best]), int(ends[best])
        reach = spacing if spacing > 1 or is_at_the_rim else 0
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
