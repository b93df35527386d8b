"""Provide the bases of metrics whose formula needs only the sums of the samples' statistics."""

import numpy as np

from orchestrator.checks.gating.scoring import Numbers, ShareScoring, SumScoring
from orchestrator.checks.metrics.base import TaskMetric


class Summed(SumScoring, TaskMetric[Numbers]):
    def score_sample(self, sample: Numbers) -> float:
        with np.errstate(all="ignore"):
            return float(self.compute_values(np.array(sample, np.float64)[:, None])[0])


class Share(ShareScoring, Summed):
    def score_sample(self, sample: Numbers) -> float:
        right, whole = sample
        return right / whole if whole else 1.0
