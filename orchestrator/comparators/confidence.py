"""One-sided confidence bounds on an accuracy, on the ratio of two paired accuracies, and on a ratio of sums."""

import math
from collections.abc import Callable, Iterator
from statistics import NormalDist

import numpy as np

from orchestrator.dtypes import Array

_MOST_SAMPLES = 10**9
_FEWEST_DRAWS, _MOST_DRAWS = 500, 36_000
_WEIGHTS_AT_ONCE = 1_000_000


def accuracy_lower_bound(correct: float, rows: float, confidence: float) -> float:
    """Clopper and Pearson's exact bound."""
    from scipy.special import betaincinv

    return float(betaincinv(correct, rows - correct + 1, 1 - confidence)) if correct else 0.0


def ratio_lower_bound(both: float, lost: float, gained: float, confidence: float) -> float:
    """Nam and Blackwelder's score bound on model / reference accuracy, measured on the same samples.

    Half a sample of continuity correction keeps the coverage up when almost no sample changes.
    """
    model, reference = both + gained, both + lost
    if not (model and reference):
        return 0.0

    def score(ratio: float) -> float:
        # The likeliest counts of gained and lost samples, were this the true ratio.
        root = math.sqrt((model - ratio**2 * reference) ** 2 + 4 * ratio**2 * gained * lost)
        likely_gained = (root - model + ratio**2 * (reference + 2 * gained)) / (2 * ratio * (ratio + 1))
        likely_lost = ratio * likely_gained - (ratio - 1) * (both + gained + lost)
        return (model - ratio * reference - 0.5) / math.sqrt(max(ratio * (likely_gained + likely_lost), 1e-300))

    critical = NormalDist().inv_cdf(confidence)
    low, high = 0.0, model / reference
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if score(middle) > critical else (low, middle)
    return low


def random_weights(counts: Array, confidence: float) -> Iterator[Array]:
    """For a Bayesian bootstrap, in parts of [samples, draws]. `counts` says how many equal samples each stands for."""
    # More samples make a draw dearer and the bound narrower, so that fewer draws place it well enough.
    draws = round(max(_MOST_DRAWS / math.sqrt(len(counts)), _FEWEST_DRAWS, 10 / (1 - confidence)))
    step, random = max(_WEIGHTS_AT_ONCE // len(counts), 1), np.random.default_rng(0)
    for start in range(0, draws, step):
        # The exponential weights of n equal samples add up to one gamma weight.
        yield random.standard_gamma(counts[:, None], (len(counts), min(step, draws - start)))


def bound_on_sums(parts: Array, extra: float, confidence: float, *, is_floor: bool) -> float:
    """On Σ parts[0] / Σ parts[1], with a column for each sample. One is added, whose ratio is `extra`."""
    largest = parts[1].max()
    table = np.column_stack([parts, [extra * largest, largest]])
    above, below = np.hstack([table @ weights for weights in random_weights(np.ones(table.shape[1]), confidence)])
    figure = float(parts[0].sum() / parts[1].sum())
    if is_floor:
        return min(float(np.quantile(above / below, 1 - confidence, method="lower")), figure)
    return max(float(np.quantile(above / below, confidence, method="higher")), figure)


def samples_to_decide(rows: int, bound_at_scale: Callable[[float], float], bar: float) -> int | None:
    """Roughly how many rows would lift the bound over the bar, if the rates stayed as they are."""
    scale = 1.0
    while bound_at_scale(scale) < bar:
        scale *= 1.05
        if rows * scale > _MOST_SAMPLES:
            return None
    return max(int(float(f"{rows * scale:.2g}")), rows + 1)
