"""To the gates, a score is a formula over the samples' statistics, in which each sample has a weight."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError

Statistics = TypeVar("Statistics", bound=Hashable)
Numbers = tuple[float, ...]
Scorer = Callable[[Array], Array]  # Weights, [samples, draws] → the value in each draw; NaN where there is none.
SampleCounts = Counter[tuple[Any, Any]]  # By pair of statistics: the model's, and the reference's or None.


class Scores(NamedTuple):
    """This holds both sides' statistics, how many samples each stands for, and their values."""

    own: list[Any]
    theirs: list[Any] | None
    counts: Array
    value: float
    reference: float | None


class Extremes(NamedTuple, Generic[Statistics]):
    """These are the statistics of a sample that counts as much as any, answered wholly wrongly and perfectly."""

    worst: Statistics
    best: Statistics


class Scoring(ABC, Generic[Statistics]):
    options: Any  # They include `Gates`.
    higher_is_better: ClassVar[bool] = True
    is_a_fraction: ClassVar[bool] = True  # Otherwise it has the scale of its data.
    value_name: ClassVar[str] = "value"
    undefined_when: ClassVar[str] = "its formula gives no number"

    @abstractmethod
    def make_scorer(self, samples: Sequence[Statistics]) -> Scorer: ...

    @abstractmethod
    def find_extremes(self, samples: Sequence[Statistics], counts: Array) -> Extremes[Statistics]:
        """Describe the extra sample that a bound allows for, which the model gets wrong and the reference right."""

    def score_worthless(self) -> float | None:
        """Return the value of answers that say nothing."""
        return 0.0

    def estimate_luck(self, samples: Sequence[Statistics], counts: Array) -> float:
        """Return by how much answers that say nothing may beat the worthless value, on so few samples."""
        return 0.0

    def estimate_optimism(self, samples: Sequence[Statistics]) -> float:
        """Return by how much so few samples may raise the value, in a way that resampling them can't show."""
        return 0.0

    @np.errstate(all="ignore")
    def score_sides(self, tally: SampleCounts) -> Scores:
        own, theirs = ([pair[side] for pair in tally] for side in (0, 1))
        counts = np.array(list(tally.values()), np.float64)
        value = self._score_side(own, counts, "these samples")
        if theirs[0] is None:
            return Scores(own, None, counts, value, None)
        return Scores(own, theirs, counts, value, self._score_side(theirs, counts, "the reference's answers"))

    def _score_side(self, samples: list[Any], counts: Array, subject: str) -> float:
        value = float(self.make_scorer(samples)(counts[:, None])[0])
        if not math.isfinite(value):
            raise DataError(f"the metric is undefined on {subject}: {self.undefined_when}")
        return value


class SumScoring(Scoring[Numbers]):
    """Its formula needs only the sums of the samples' statistics."""

    @abstractmethod
    def compute_values(self, totals: Array) -> Array:
        """Return each draw's value. `totals` has a row for each statistic, and a column for each draw."""

    def make_scorer(self, samples: Sequence[Numbers]) -> Scorer:
        table = np.array(samples, np.float64).T
        return lambda weights: self.compute_values(table @ weights)


class ShareScoring(SumScoring):
    """Its statistics are how much of a sample is right, and of how much."""

    def compute_values(self, totals: Array) -> Array:
        return np.asarray(totals[0] / totals[1])

    def find_extremes(self, samples: Sequence[Numbers], counts: Array) -> Extremes[Numbers]:
        most = max(whole for _, whole in samples)
        return Extremes((0, most), (most, most))
