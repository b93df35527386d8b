"""Track the highest, the mean and the 99th percentile of a value that each row has, and bound the mean."""

import math

import numpy as np

from orchestrator.checks.base import Batch
from orchestrator.checks.numerics.confidence import bound_ratio
from orchestrator.common.dtypes import Array

_HIGHEST_KEPT = 1_000_000  # Past a hundred times as many rows, the percentile is a higher one, which is cautious.


class RowFigures:
    def __init__(self, *, by_sample: bool = False) -> None:
        self.rows, self.highest, self._sum = 0, 0.0, 0.0
        self._kept: list[Array] = []
        self._kept_count = 0
        self._by_sample: list[Array] | None = [] if by_sample else None  # Their sums and their rows, as [2, samples].

    def add(self, values: Array, batch: Batch) -> None:
        """Take in a value for each of the batch's rows."""
        self.rows, self._sum = self.rows + len(values), self._sum + float(values.sum())
        self.highest = max(self.highest, float(values.max()))
        self._kept.append(values)
        self._kept_count += len(values)
        if self._kept_count > 2 * _HIGHEST_KEPT:
            self._kept = [np.partition(np.concatenate(self._kept), -_HIGHEST_KEPT)[-_HIGHEST_KEPT:].copy()]
            self._kept_count = _HIGHEST_KEPT
        if self._by_sample is not None:
            self._by_sample.append(batch.sum_by_sample(values, np.ones(len(values))))

    @property
    def mean(self) -> float:
        return self._sum / self.rows

    @property
    def p99(self) -> float:
        kept = np.concatenate(self._kept)
        at = max(len(kept) - 1 - self.rows // 100, 0)
        return float(np.partition(kept, at)[at])

    @property
    def samples(self) -> int:
        return sum(totals.shape[1] for totals in self._by_sample or ())

    def bound_mean(self, confidence: float) -> float:
        """Bound the mean from above, by weighting whole samples at random: one text's rows rise and fall together.

        Resampling can't show what is worse than all that was seen. So one sample is added, whose rows are all as bad
        as the 99th percentile, or twice as bad as the worst sample.
        """
        sums, rows = np.hstack(self._by_sample or ())
        if len(rows) < 2 or math.isinf(self.mean):
            return math.inf
        extra = max(self.p99, 2 * float((sums / rows).max()))
        return bound_ratio(np.array([sums, rows]), extra, confidence, is_floor=False)
