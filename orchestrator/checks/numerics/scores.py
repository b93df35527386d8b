"""Read rows of scores: tell probabilities from logits, and find the best class and the softmax."""

from typing import Literal

import numpy as np
from pydantic import Field

from orchestrator.checks.base import NanFound
from orchestrator.checks.numerics.chunks import are_all_zero, measure_rows
from orchestrator.checks.numerics.threaded_chunks import CHUNK, Scratch, map_rows, take_rows
from orchestrator.checks.selection import ClassOptions
from orchestrator.common import dtypes
from orchestrator.common.disk_arrays import is_on_disk, join_on_disk, note_reading
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError

# By how much a row's sum may miss 1. A few logits may come near it by chance, and many can't.
_SLACK_OF_FEW, _SLACK_OF_MANY, _MANY = 0.005, 0.05, 8
_WIDE = 16  # So many logits hardly ever add up to under 1 while none is negative.
_UNDERFLOW_OF_FLOAT16 = 2.0**-25
_ADVICE = "state `scores: logits` or `scores: probabilities`"


def take_scores(scores: Array, classes: Array) -> Array:
    """Take one class's score from each row of a matrix."""
    return np.asarray(scores[np.arange(len(scores)), classes])


def find_best(scores: Array) -> tuple[Array, Array]:
    """Return the first best class in each row of a matrix, and its score."""
    best = scores.argmax(axis=1)
    highest = take_scores(scores, best)
    if np.isnan(highest).any():  # To argmax, NaN is higher than any number.
        raise NanFound
    return best, highest


def find_best_classes(scores: Array) -> tuple[Array, Array]:
    """Return the best classes along the last axis of any tensor, and their scores, both flat."""
    if scores.size <= CHUNK:
        return find_best(scores.reshape(-1, scores.shape[-1]))
    best, highest = map_rows(lambda _, chunk: find_best(chunk), scores)
    return best, highest


def shift(scratch: Scratch, scores: Array) -> tuple[Array, Array]:
    """Return the best classes, and the scores less their row's highest. Float64 keeps the digits of a tiny KL.

    Scores of +inf share all the mass. A row of only −inf has no distribution, and comes out as NaN.
    """
    best, highest = find_best(scores)
    shifted = scratch.copy("shifted", scores)
    shifted -= highest.astype(np.float64)[:, None]
    if (highest == np.inf).any():
        shifted[scores == np.inf] = 0
    return best, shifted


def weigh(scratch: Scratch, shifted: Array) -> tuple[Array, Array]:
    """Return the softmax, as weights and each row's total of them."""
    weights = np.exp(shifted, out=scratch.like("weights", shifted))
    return weights, np.einsum("ij->i", weights)


ScoreKind = Literal["logits", "probabilities"]


class ScoreOptions(ClassOptions):
    scores: ScoreKind | None = Field(None, description="What the rows hold. By default, their values tell.")


def are_probabilities(scores: Array, slack: float | None = None) -> bool:
    """Tell whether each row, along the last axis, lies within 0…1 and adds up to 1. Padding may be all zeros."""
    if (sums := _sum_shares(scores)) is None:
        return False
    slack = slack or (_SLACK_OF_FEW if scores.size < _MANY else _SLACK_OF_MANY)
    return bool(sums.any() and ((abs(sums - 1) <= slack) | (sums == 0)).all())


def _sum_shares(scores: Array) -> Array | None:
    """Return each row's sum, or None if a value lies outside 0…1."""
    if not scores.size:
        return None
    if not _are_shares(take_rows(scores, measure_rows(scores)[1], 0, 1)).all():  # Logits mostly show it at once.
        return None
    are_shares, sums = map_rows(lambda _, rows: (_are_shares(rows), rows.sum(axis=1, dtype=np.float64)), scores)
    return sums if are_shares.all() else None


def _are_shares(rows: Array) -> Array:
    return np.asarray((rows.min(axis=1) >= 0) & (rows.max(axis=1) <= 1 + _SLACK_OF_FEW))


def classify_scores(scores: Array, *, may_lack_classes: bool = False) -> ScoreKind:
    """Refuse rows that may be probabilities with a part missing, as a `region` or quantising leaves them."""
    if are_probabilities(scores):
        return "probabilities"
    sums = _sum_shares(scores) if may_lack_classes or measure_rows(scores)[1] >= _WIDE else None
    if sums is not None and 0 < sums.max() <= 1 + _SLACK_OF_MANY:
        raise DataError(f"its rows lie within 0…1 as probabilities do, but add up to less than 1; {_ADVICE}")
    return "logits"


def as_logits(scores: Array, kind: ScoreKind) -> Array:
    """Take the logarithm of probabilities."""
    if kind == "logits" or not scores.size:
        return scores
    if is_on_disk(scores):
        rows = (np.array(note_reading(scores[index])) for index in np.ndindex(scores.shape[:-1]))
        return join_on_disk((as_logits(row, kind) for row in rows), scores.shape, np.dtype(np.float64))
    if (values := dtypes.widen(scores).astype(np.float64)).min() < 0:
        raise DataError(f"`scores` says probabilities, and one is {values.min():g}")
    values[~values.any(axis=-1)] = 1  # Padding favours no class.
    if scores.dtype == np.float16:  # Its 0 stands for anything that is too small for it, and not for the impossible.
        np.maximum(values, _UNDERFLOW_OF_FLOAT16, out=values)
    with np.errstate(divide="ignore"):
        return np.log(values, out=values)


class ScoreReader:
    """A reader reads all batches of one side alike."""

    def __init__(self, stated: ScoreKind | None) -> None:
        self._kind, self._is_stated = stated, stated is not None

    def read_logits(self, scores: Array, *, may_lack_classes: bool) -> Array:
        if not self._is_stated and self._kind != "logits" and are_all_zero(scores):  # They say nothing either way.
            return scores
        if self._kind is None:
            self._kind = classify_scores(scores, may_lack_classes=may_lack_classes)
        elif self._kind == "probabilities" and not self._is_stated and not are_probabilities(scores, _SLACK_OF_MANY):
            raise DataError(f"the first rows were probabilities, and a later one is not; if that is right, {_ADVICE}")
        return as_logits(scores, self._kind)
