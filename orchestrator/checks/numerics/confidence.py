"""Draw random weights for confidence bounds, and forecast how many samples would decide."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from orchestrator.common.dtypes import Array

_MOST_SAMPLES = 10**9
_FEWEST_DRAWS, _MOST_DRAWS = 500, 36_000
_WEIGHTS_AT_ONCE = 1_000_000


def draw_weights(counts: Array, confidence: float) -> Iterator[Array]:
    """Yield a Bayesian bootstrap's weights in parts of [samples, draws]. Each row stands for `counts` samples."""
    # More samples make a draw dearer and the bound narrower, so that fewer draws place it well enough.
    draws = round(max(_MOST_DRAWS / math.sqrt(len(counts)), _FEWEST_DRAWS, 10 / (1 - confidence)))
    step, random = max(_WEIGHTS_AT_ONCE // len(counts), 1), np.random.default_rng(0)
    for start in range(0, draws, step):
        # The exponential weights of n equal samples add up to one gamma weight.
        yield random.standard_gamma(counts[:, None], (len(counts), min(step, draws - start)))


def bound_ratio(parts: Array, extra: float, confidence: float, *, is_floor: bool) -> float:
    """Bound Σ parts[0] / Σ parts[1], given a column for each sample. One is added, whose ratio is `extra`."""
    largest = parts[1].max()
    table = np.column_stack([parts, [extra * largest, largest]])
    above, below = np.hstack([table @ weights for weights in draw_weights(np.ones(table.shape[1]), confidence)])
    figure = float(parts[0].sum() / parts[1].sum())
    if is_floor:
        return min(float(np.quantile(above / below, 1 - confidence, method="lower")), figure)
    return max(float(np.quantile(above / below, confidence, method="higher")), figure)


def count_samples_to_decide(rows: int, bound_at_scale: Callable[[float], float], bar: float) -> int | None:
    """Estimate how many rows would lift the bound over the bar, if the rates stayed as they are."""
    scale = 1.0
    while bound_at_scale(scale) < bar:
        scale *= 1.05
        if rows * scale > _MOST_SAMPLES:
            return None
    return max(int(float(f"{rows * scale:.2g}")), rows + 1)
