"""Score Pearson's correlation of the answers with the labels, and Spearman's, which is that of their ranks."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orchestrator.checks.gating.scoring import Extremes, Scorer, Statistics
from orchestrator.checks.metrics import ranks
from orchestrator.checks.metrics.base import PooledMetric
from orchestrator.checks.metrics.numbers.number_metric import NumberMetric
from orchestrator.checks.metrics.ranks import AnswerPairs
from orchestrator.common.dtypes import Array
from orchestrator.common.notices import Code, Notice


class CorrelationMetric(PooledMetric[Statistics], NumberMetric[Statistics]):
    undefined_when = "the labels or the answers are all the same"

    _widest = 1

    def read_label(self, label: Any) -> Array:
        values = super().read_label(label)
        self._widest = max(self._widest, values.size)
        return values

    def estimate_luck(self, samples: Sequence[Statistics], counts: Array) -> float:
        """Return three standard errors."""
        return float(3 / np.sqrt(counts.sum()))

    def finish(self) -> None:
        if self._widest > 1:
            text = "all values of a sample are pooled, so columns of different means correlate; `region` picks one"
            self.notices.append(Notice(text, Code.POOLED_LABELS))

    def _make_extremes(self, size: int) -> Extremes[Statistics]:
        """Pair the highest label with the lowest answer, and with the highest."""
        label = np.full(size, self.labels.high)
        ends = self.answers.low, self.answers.high
        return Extremes(*(self.compute_statistics(np.full(size, answer), label) for answer in ends))


class Moments(NamedTuple):
    """These lie around the sample's own means, so that a large offset costs no digits."""

    size: int
    answer: float
    label: float
    answer_squares: float
    label_squares: float
    products: float


class Pearson(CorrelationMetric[Moments]):
    smallest_change = 1e-5

    def compute_statistics(self, answer: Array, label: Array) -> Moments:
        if label.size <= 1:
            return Moments(label.size, float(answer.sum()), float(label.sum()), 0, 0, 0)
        means = [float(each.flat[0] + (each - each.flat[0]).mean()) for each in (answer, label)]  # Exact if constant.
        a, b = answer.reshape(-1) - means[0], label.reshape(-1) - means[1]
        return Moments(label.size, means[0], means[1], float(a @ a), float(b @ b), float(a @ b))

    def make_scorer(self, samples: Sequence[Moments]) -> Scorer:
        size, a, b, aa, bb, ab = np.array(samples, np.float64).T
        a, b = (each - np.median(each[size > 0]) for each in (a, b))
        table = np.stack([size, size * a, size * b, aa + size * a * a, bb + size * b * b, ab + size * a * b])

        def score(weights: Array) -> Array:
            n, a, b, aa, bb, ab = table @ weights
            return _correlate(ab - a * b / n, aa - a * a / n, bb - b * b / n)

        return score

    def find_extremes(self, samples: Sequence[Moments], counts: Array) -> Extremes[Moments]:
        return self._make_extremes(max(each.size for each in samples))

    def score_among_all(self, samples: Sequence[Moments]) -> Array:
        """Return minus the root of each one's mean squared error, once answers and labels are standardised."""
        size, a, b, aa, bb, ab = np.array(samples, np.float64).T
        with np.errstate(all="ignore"):
            a, b = (each - size @ each / size.sum() for each in (a, b))
            of_a, of_b = (np.sqrt((squares + size * x * x).sum() / size.sum()) for squares, x in ((aa, a), (bb, b)))
            scatter = np.maximum(aa / of_a**2 + bb / of_b**2 - 2 * ab / (of_a * of_b), 0) / size
            return np.asarray(-np.hypot(a / of_a - b / of_b, np.sqrt(scatter)))


class Spearman(CorrelationMetric[AnswerPairs]):
    def compute_statistics(self, answer: Array, label: Array) -> AnswerPairs:
        return AnswerPairs.of(answer, label)

    def make_scorer(self, samples: Sequence[AnswerPairs]) -> Scorer:
        answers, labels, owners = ranks.join_pairs(samples)
        order = np.argsort(answers, kind="stable")  # Then only the labels' ranks are looked up at random.
        owners = owners[order]
        places = [np.unique(each[order], return_inverse=True)[1] for each in (answers, labels)]
        ties = [ranks.build_tie_matrix(each, owners, (each.max(initial=0) + 1, len(samples))) for each in places]

        def score(weights: Array) -> Array:
            centred, squares = [], []
            for matrix, place in zip(ties, places, strict=True):
                at_each_place = matrix @ weights
                rank = ranks.compute_midranks(at_each_place)
                rank -= (rank[-1] + at_each_place[-1] / 2) / 2
                squares.append(np.einsum("ij,ij,ij->j", at_each_place, rank, rank))
                centred.append(rank.take(place, axis=0))
            return _correlate(np.einsum("ij,ij,ij->j", weights.take(owners, axis=0), *centred), *squares)

        return score

    def find_extremes(self, samples: Sequence[AnswerPairs], counts: Array) -> Extremes[AnswerPairs]:
        return self._make_extremes(max(len(each.labels) for each in samples) // 8)

    def score_among_all(self, samples: Sequence[AnswerPairs]) -> Array:
        """Return minus the mean distance between the ranks of each one's answers and those of its labels."""
        answers, labels, owners = ranks.join_pairs(samples)
        distances = np.abs(ranks.count_below(answers, answers) - ranks.count_below(labels, labels))
        return np.asarray(0 - ranks.average_by_sample(distances, owners, len(samples)))


def _correlate(products: Array, answer_squares: Array, label_squares: Array) -> Array:
    return np.asarray(np.clip(products / (np.sqrt(answer_squares) * np.sqrt(label_squares)), -1, 1))
