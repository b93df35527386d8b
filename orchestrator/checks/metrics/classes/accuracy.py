"""Score the share of labels that the answers match."""

import numpy as np

from orchestrator.checks.gating.scoring import Numbers
from orchestrator.checks.metrics.base import ShareMetric
from orchestrator.checks.metrics.classes.class_metric import ClassMetric
from orchestrator.common.dtypes import Array


class Accuracy(ShareMetric, ClassMetric[Numbers]):
    undefined_when = "the labels are empty"

    def compute_statistics(self, answer: Array, label: Array) -> Numbers:
        return int(np.count_nonzero(answer == label)), label.size
