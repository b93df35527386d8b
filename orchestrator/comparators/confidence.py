"""One-sided lower confidence bounds on an accuracy, and on the ratio of two paired accuracies."""

import math
from collections.abc import Callable
from statistics import NormalDist

_MOST_SAMPLES = 10**9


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


def samples_to_decide(rows: int, bound_at_scale: Callable[[float], float], bar: float) -> int | None:
    """Roughly how many rows would lift the bound over the bar, if the rates stayed as they are."""
    scale = 1.0
    while bound_at_scale(scale) < bar:
        scale *= 1.05
        if rows * scale > _MOST_SAMPLES:
            return None
    return max(int(float(f"{rows * scale:.2g}")), rows + 1)
