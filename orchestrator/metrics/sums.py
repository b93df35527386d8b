"""Metrics whose formula needs only the sums of the samples' statistics."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from orchestrator.dtypes import Array
from orchestrator.metrics.base import Extremes, Scorer, TaskMetric

Numbers = tuple[float, ...]


class Summed(TaskMetric[Numbers]):
    @abstractmethod
    def values_of(self, totals: Array) -> Array:
        """`totals` has a row for each statistic, and a column for each draw."""

    def scorer(self, samples: Sequence[Numbers]) -> Scorer:
        table = np.array(samples, np.float64).T
        return lambda weights: self.values_of(table @ weights)

    def score_of(self, sample: Numbers) -> float:
        with np.errstate(all="ignore"):
            return float(self.values_of(np.array(sample, np.float64)[:, None])[0])


class Share(Summed):
    """Its statistics are how much of a sample is right, and of how much."""

    def values_of(self, totals: Array) -> Array:
        return np.asarray(totals[0] / totals[1])

    def extremes(self, samples: Sequence[Numbers], counts: Array) -> Extremes[Numbers]:
        most = max(whole for _, whole in samples)
        return Extremes((0, most), (most, most))

    def score_of(self, sample: Numbers) -> float:
        right, whole = sample
        return right / whole if whole else 1.0
