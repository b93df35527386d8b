"""Tells rows of probabilities from rows of logits, for the modes that take a softmax."""

from typing import Literal

import numpy as np
from pydantic import Field

from orchestrator import dtypes
from orchestrator.comparators.chunks import row_layout
from orchestrator.comparators.selection import ClassOptions
from orchestrator.comparators.sweep import rows_of
from orchestrator.dtypes import Array
from orchestrator.errors import DataError

ScoreKind = Literal["logits", "probabilities"]
# By how much a row's sum may miss 1. A few logits may come near it by chance, and many can't.
_SLACK_OF_FEW, _SLACK_OF_MANY, _MANY = 0.005, 0.05, 8
_ADVICE = "state `scores: logits` or `scores: probabilities`"


class ScoreOptions(ClassOptions):
    scores: ScoreKind | None = Field(None, description="What the rows hold. By default, their values tell.")


def are_probabilities(scores: Array, slack: float | None = None) -> bool:
    """Tell whether every row, along the last axis, lies within 0…1 and adds up to 1."""
    if not scores.size:
        return False
    slack = slack or (_SLACK_OF_FEW if scores.size < _MANY else _SLACK_OF_MANY)
    first = rows_of(scores, row_layout(scores)[1], 0, 1)  # Of logits, that is mostly all that is read.
    return all(_are_shares(rows) and bool((abs(_sums_of(rows) - 1) <= slack).all()) for rows in (first, scores))


def _are_shares(scores: Array) -> bool:
    scores = dtypes.widen(scores)
    return bool(scores.min() >= 0 and scores.max() <= 1 + _SLACK_OF_FEW)


def _sums_of(scores: Array) -> Array:
    return np.asarray(dtypes.widen(scores).sum(axis=-1, dtype=np.float64))


def as_logits(scores: Array, kind: ScoreKind | None = None) -> Array:
    """Take the logarithm of probabilities. With no `kind`, these rows themselves tell."""
    if kind == "logits" or not scores.size or (kind is None and not are_probabilities(scores)):
        return scores
    if (values := dtypes.widen(scores).astype(np.float64)).min() < 0:
        raise DataError(f"`scores` says probabilities, and one is {values.min():g}")
    with np.errstate(divide="ignore"):
        return np.log(values, out=values)


class ScoreReader:
    """Reads all batches of one side alike."""

    def __init__(self, stated: ScoreKind | None) -> None:
        self._kind, self._is_stated = stated, stated is not None

    def read_logits(self, scores: Array, *, may_lack_classes: bool) -> Array:
        if self._kind is None:
            self._kind = "probabilities" if are_probabilities(scores) else "logits"
            is_unclear = self._kind == "logits" and may_lack_classes and _are_shares(scores)
            if is_unclear and _sums_of(scores).max() <= 1:
                raise DataError(f"within the `region`, its rows may be parts of probabilities; {_ADVICE}")
        elif self._kind == "probabilities" and not self._is_stated and not are_probabilities(scores, _SLACK_OF_MANY):
            raise DataError(f"the first rows were probabilities, and a later one is not; if that is right, {_ADVICE}")
        return as_logits(scores, self._kind)
