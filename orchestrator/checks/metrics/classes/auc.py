"""Score the area under the ROC curve: how often a sample of class 1 outscores one of class 0."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from orchestrator.checks.gating.scoring import Extremes, Scorer
from orchestrator.checks.metrics import ranks
from orchestrator.checks.metrics.base import PooledMetric
from orchestrator.checks.metrics.classes.class_metric import ClassMetric
from orchestrator.checks.metrics.ranks import AnswerPairs
from orchestrator.checks.metrics.samples import as_tensor
from orchestrator.checks.numerics.chunks import squeeze_shape
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_number, format_shape


class Auc(PooledMetric[AnswerPairs], ClassMetric[AnswerPairs]):
    answers_in_classes = False
    undefined_when = "the labels hold only one class"

    def read(self, output: Any, label: Array) -> Array:
        scores = as_tensor(dtypes.as_matrix([output]) if isinstance(output, dict) else output)
        if (name := self.names.find_bare_name(label)) is not None:
            raise DataError(f"a label is {name!r}; list both classes in `classes`, with the one that scores high last")
        self.require_labels_below(2, label, "this metric is for the classes")
        if scores.shape[-1:] == (2,) and squeeze_shape(scores.shape[:-1]) == squeeze_shape(label.shape):
            scores = as_one_score(scores)
        else:
            self.require_one_label(label.size)
        if scores.dtype == dtypes.TEXT or squeeze_shape(scores.shape) != squeeze_shape(label.shape):
            kind = f"{dtypes.name_of(scores.dtype)} {format_shape(scores.shape)}"
            raise DataError(f"this metric needs one score for a label, or two, and the output is {kind}")
        return scores.astype(np.float64).reshape(label.shape)

    def compute_statistics(self, answer: Array, label: Array) -> AnswerPairs:
        return AnswerPairs.of(answer, label)

    def make_scorer(self, samples: Sequence[AnswerPairs]) -> Scorer:
        scores, labels, owners = ranks.join_pairs(samples)
        levels, places = np.unique(scores, return_inverse=True)
        shape = len(levels), len(samples)
        by_class = [ranks.build_tie_matrix(places[labels == each], owners[labels == each], shape) for each in (0, 1)]

        def score(weights: Array) -> Array:
            negatives, positives = (matrix @ weights for matrix in by_class)
            wins = np.einsum("ij,ij->j", positives, ranks.compute_midranks(negatives))
            return np.asarray(wins / (positives.sum(axis=0) * negatives.sum(axis=0)))

        return score

    def find_extremes(self, samples: Sequence[AnswerPairs], counts: Array) -> Extremes[AnswerPairs]:
        _, labels, owners = ranks.join_pairs(samples)
        sizes = np.bincount(labels.astype(np.int64), counts[owners])
        heaviest = np.bincount(owners, 1 / sizes[labels.astype(np.int64)]).argmax()
        own = labels[owners == heaviest]
        right = np.where(own == 1, np.inf, -np.inf)
        return Extremes(AnswerPairs.of(-right, own), AnswerPairs.of(right, own))

    def score_among_all(self, samples: Sequence[AnswerPairs]) -> Array:
        """Return the share of the other class that each sample is rightly ranked against."""
        scores, labels, owners = ranks.join_pairs(samples)
        is_high, shares = labels == 1, np.empty(len(scores))
        for own, signed in ((is_high, scores), (~is_high, -scores)):
            shares[own] = ranks.count_below(signed[own], signed[~own]) / max((~own).sum(), 1)
        return ranks.average_by_sample(shares, owners, len(samples))

    def describe(self, answer: Array) -> str:
        if answer.dtype.kind != "f":
            return super().describe(answer)
        return " ".join(format_number(each) for each in answer.flat[:20].tolist())

    def score_worthless(self) -> float:
        return 0.5

    def estimate_luck(self, samples: Sequence[AnswerPairs], counts: Array) -> float:
        """Return three standard errors."""
        _, labels, owners = ranks.join_pairs(samples)
        sizes = np.bincount(labels.astype(np.int64), counts[owners])
        return float(3 * np.sqrt((1 / sizes).sum() / 12))


def as_one_score(scores: Array) -> Array:
    """Rank by the difference, since two logits mean something only beside each other.

    It is scaled so that two probabilities give the second, with its digits even where the first has rounded to 1.
    """
    if scores.dtype == dtypes.TEXT:
        return scores[..., 1]
    with np.errstate(invalid="ignore"):
        difference = np.asarray((scores[..., 1] + (1 - scores[..., 0].astype(np.float64))) / 2)
    if np.isnan(difference).any():
        raise DataError("both classes have the same infinite score, so neither is the answer")
    return difference
