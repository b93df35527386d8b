"""Score the mean absolute error, and the root of the mean squared error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from orchestrator.checks.base import declare_directions
from orchestrator.checks.gating.scoring import Extremes, Numbers
from orchestrator.checks.metrics.base import ErrorMetric
from orchestrator.checks.metrics.numbers.number_metric import NumberMetric
from orchestrator.common.dtypes import Array


class Mae(ErrorMetric, NumberMetric[Numbers]):
    is_a_fraction = False
    directions = declare_directions(neither="value_of_zeros")
    undefined_when = "the labels are empty, or the errors overflow"

    _error_of_zeros = _size = 0.0

    def read_label(self, label: Any) -> Array:
        values = super().read_label(label)
        self._error_of_zeros += self.compute_statistics(0.0, values)[0]
        self._size += values.size
        return values

    def compute_statistics(self, answer: Any, label: Array) -> Numbers:
        return float((np.abs(answer - label) ** self.power).sum()), label.size

    def find_extremes(self, samples: Sequence[Numbers], counts: Array) -> Extremes[Numbers]:
        """Take a wrong answer to lie at the far end of the labels' range, since an error has no limit."""
        size, span = max(size for _, size in samples), self.labels.high - self.labels.low
        largest = max(size * (span or abs(self.labels.high) or 1) ** self.power, *(error for error, _ in samples))
        return Extremes((largest, size), (0, size))

    def compute_more_figures(self, samples: Sequence[Numbers], counts: Array) -> dict[str, float]:
        return {"value_of_zeros": self.score_worthless()}

    def score_worthless(self) -> float:
        return self.score_sample((self._error_of_zeros, self._size))


class Rmse(Mae):
    power = 2
