"""The share of labels that the answers match."""

import numpy as np

from orchestrator.comparators.gating.scoring import Numbers
from orchestrator.dtypes import Array
from orchestrator.metrics.classes import ClassMetric
from orchestrator.metrics.sums import Share


class Accuracy(Share, ClassMetric[Numbers]):
    undefined_when = "the labels are empty"

    def statistics(self, answer: Array, label: Array) -> Numbers:
        return int(np.count_nonzero(answer == label)), label.size
