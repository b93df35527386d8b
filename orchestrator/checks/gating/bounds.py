"""Put one-sided confidence bounds on any metric, by a Bayesian bootstrap with one extra sample.

Each draw gives every sample a random weight, the same on both sides. Resampling alone would claim certainty when all
samples agree, so one more is added, which the model gets wrong and the reference right. On an accuracy, that gives
Clopper and Pearson's bound.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator.checks.gating.gates import Figure, Gate, compute_figures
from orchestrator.checks.gating.scoring import Scores, Scoring
from orchestrator.common.dtypes import Array

_FEWEST_DRAWS_FOR_A_FORECAST = 250
_GRID = 2.0**20  # Sums of weights on this grid are exact, so that a recall of 1 stays 1.
_MOST_SAMPLES = 10**9
_FEWEST_DRAWS, _MOST_DRAWS = 500, 36_000
_WEIGHTS_AT_ONCE = 1_000_000


@dataclass
class ConfidenceBound:
    """A bound limits one figure, from one side."""

    figure: float
    draws: Array
    extra_weights: Array
    samples: int
    is_floor: bool
    confidence: float

    @property
    def value(self) -> float:
        return self._take_quantile(self.draws)

    def _take_quantile(self, draws: Array) -> float:
        """Take the bound. A draw with no figure counts against the model, and it never flatters the figure itself."""
        sign = 1 if self.is_floor else -1
        ordered = np.sort(np.where(np.isnan(draws), -np.inf, sign * draws))
        rank = max(int((1 - self.confidence) * (len(draws) + 1)), 1)
        return sign * min(float(ordered[rank - 1]), sign * self.figure)

    def forecast_samples(self, gate: Gate) -> int | None:
        """Forecast what would decide. With s times the samples, the extra one pulls 1/s as far, and scatter is 1/√s."""
        finite = np.isfinite(self.draws)
        if finite.sum() < _FEWEST_DRAWS_FOR_A_FORECAST:
            return None
        shift, extra = self.draws[finite] - self.figure, self.extra_weights[finite]
        share = extra / (self.samples + extra)
        pull = np.polyfit(share, shift, 1)[0]
        scatter, sign = shift - pull * share, 1 if self.is_floor else -1

        scale = 1.0
        while self.samples * scale <= _MOST_SAMPLES:
            pulled = pull * extra / (self.samples * scale + extra)
            if sign * self._take_quantile(self.figure + pulled + scatter / math.sqrt(scale)) >= sign * gate.limit:
                return max(int(float(f"{self.samples * scale:.2g}")), self.samples + 1)
            scale *= 1.05
        return None


Bounds = dict[tuple[Figure, bool], ConfidenceBound]  # By figure, and by whether it is a floor.


def compute_bounds(metric: Scoring[Any], scores: Scores, figures: dict[Figure, float]) -> Bounds:
    own, theirs, counts = scores.own, scores.theirs, scores.counts
    confidence, rises = metric.options.confidence, metric.higher_is_better
    worst, best = metric.find_extremes(own, counts)
    sides = {"model": [*own, worst]} | ({} if theirs is None else {"reference": [*theirs, best]})
    if any(gate.figure == "value" and gate.is_floor != rises for gate in metric.options.stated):
        sides["model at its best"] = [*own, best]
    values, extra_weights = _draw_values(metric, sides, np.append(counts, 1), confidence)
    drawn = compute_figures(values["model"], values.get("reference"), higher_is_better=rises)
    drawn["value"] = drawn["value"] - metric.estimate_optimism(own)
    draws = {(name, rises and name != "drop"): each for name, each in drawn.items() if name in figures}
    if "model at its best" in values:
        draws["value", not rises] = values["model at its best"]
    return {
        (name, is_floor): ConfidenceBound(figures[name], each, extra_weights, int(counts.sum()), is_floor, confidence)
        for (name, is_floor), each in draws.items()
    }


def _draw_values(
    metric: Scoring[Any], sides: dict[str, list[Any]], counts: Array, confidence: float
) -> tuple[dict[str, Array], Array]:
    """Return each side's value in each draw, and the weights of the last sample."""
    scorers = {side: metric.make_scorer(samples) for side, samples in sides.items()}
    values: dict[str, list[Array]] = {side: [] for side in sides}
    last = []
    for drawn in _draw_weights(counts, confidence):
        weights = np.ceil(drawn * _GRID) / _GRID
        last.append(weights[-1].copy())
        for side, scorer in scorers.items():
            values[side].append(scorer(weights))
    return {side: np.concatenate(parts) for side, parts in values.items()}, np.concatenate(last)


def _draw_weights(counts: Array, confidence: float) -> Iterator[Array]:
    """Yield a Bayesian bootstrap's weights in parts of [samples, draws]. Each row stands for `counts` samples."""
    # More samples make a draw dearer and the bound narrower, so that fewer draws place it well enough.
    draws = round(max(_MOST_DRAWS / math.sqrt(len(counts)), _FEWEST_DRAWS, 10 / (1 - confidence)))
    step, random = max(_WEIGHTS_AT_ONCE // len(counts), 1), np.random.default_rng(0)
    for start in range(0, draws, step):
        # The exponential weights of n equal samples add up to one gamma weight.
        yield random.standard_gamma(counts[:, None], (len(counts), min(step, draws - start)))


def bound_ratio(sums: Array, sizes: Array, extra: float, confidence: float) -> float:
    """Bound Σ sums / Σ sizes from above, given both for each sample. One is added, whose ratio is `extra`."""
    table = np.column_stack([[sums, sizes], [extra * sizes.max(), sizes.max()]])
    above, below = np.hstack([table @ weights for weights in _draw_weights(np.ones(table.shape[1]), confidence)])
    return max(float(np.quantile(above / below, confidence, method="higher")), float(sums.sum() / sizes.sum()))
