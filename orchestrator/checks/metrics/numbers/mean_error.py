"""Score the mean absolute error, and the root of the mean squared error."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from orchestrator.checks.base import declare_directions
from orchestrator.checks.gating.scoring import Extremes, Numbers
from orchestrator.checks.metrics.base import Summed
from orchestrator.checks.metrics.numbers.number_metric import NumberMetric
from orchestrator.common.dtypes import Array


class Mae(Summed, NumberMetric[Numbers]):
    higher_is_better = False
    is_a_fraction = False
    perfect = 0.0
    directions = declare_directions(neither="value_of_zeros")
    undefined_when = "the labels are empty, or the errors overflow"
    power: ClassVar[int] = 1

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._of_zeros = [0.0, 0.0]

    def read_label(self, label: Any) -> Array:
        label = super().read_label(label)
        error, size = self.compute_statistics(0.0, label)
        self._of_zeros = [self._of_zeros[0] + error, self._of_zeros[1] + size]
        return np.asarray(label)

    def compute_statistics(self, answer: Any, label: Array) -> Numbers:
        return float((np.abs(answer - label) ** self.power).sum()), label.size

    def compute_values(self, totals: Array) -> Array:
        return np.asarray((totals[0] / totals[1]) ** (1 / self.power))

    def find_extremes(self, samples: Sequence[Numbers], counts: Array) -> Extremes[Numbers]:
        """Take a wrong answer to lie at the far end of the labels' range, since an error has no limit."""
        size, span = max(size for _, size in samples), self.labels.high - self.labels.low
        largest = max(size * (span or abs(self.labels.high) or 1) ** self.power, *(error for error, _ in samples))
        return Extremes((largest, size), (0, size))

    def score_sample(self, sample: Numbers) -> float:
        error, size = sample
        return float((error / max(size, 1)) ** (1 / self.power))

    def compute_more_figures(self, samples: Sequence[Numbers], counts: Array) -> dict[str, float]:
        return {"value_of_zeros": self.score_worthless()}

    def score_worthless(self) -> float:
        return self.score_sample(tuple(self._of_zeros))


class Rmse(Mae):
    power = 2
