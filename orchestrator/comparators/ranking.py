"""Paddle-Lite's BERT rule: the scores keep the order that they have in `expected`."""

from fractions import Fraction
from typing import Any

import numpy as np
from pydantic import Field

from orchestrator import dtypes
from orchestrator.comparators.base import Batch, Share, Verdict
from orchestrator.comparators.chunks import row_chunks
from orchestrator.comparators.rows import ClassScores, classified
from orchestrator.comparators.selection import ClassOptions
from orchestrator.dtypes import Array
from orchestrator.explanations import MOST_SAMPLES, Explanation, Sample
from orchestrator.fields import Count
from orchestrator.results import Margin
from orchestrator.wording import percent, plural


class RankingOptions(ClassOptions):
    k: Count | None = Field(None, description="How many of the highest scores must keep their place; all if unset.")
    min_accuracy: Share = Field(Fraction(1), description="The share of rows that must keep their order.")


class Ranking(ClassScores):
    Options = RankingOptions

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._rows = self._correct = self._unordered = 0
        self._wrong: list[Sample] = []

    def update(self, batch: Batch) -> None:
        assert batch.expected is not None
        names = batch.classes if batch.classes and len(batch.classes) == batch.actual.shape[-1] else {}
        for start, chunks in row_chunks(batch.actual, batch.expected):
            a, e = map(dtypes.widen, chunks)
            kept = _keeps_order(a, e, self.options.k)
            for i in np.flatnonzero(~kept)[: MOST_SAMPLES["wrong"] - len(self._wrong)].tolist():
                ids = int(e[i].argmax()), int(a[i].argmax())
                self._wrong.append(classified(batch, start + i, "wrong", ids, lambda each: names.get(each, str(each))))
            self._rows += len(kept)
            self._correct += int(kept.sum())
            self._unordered += int((e == e[:, :1]).all(axis=1).sum())

    def verdict(self) -> Verdict:
        needed, accuracy = self.options.min_accuracy * self._rows, self._correct / self._rows
        passed, floor = self._correct >= needed, float(self.options.min_accuracy)
        wrong = Explanation(samples=self._wrong, totals={"wrong": self._rows - self._correct})
        message = (
            f"{self._correct:,} of {plural(self._rows, 'row')} in the expected order ({percent(accuracy, floor)}), "
            f"{'at least' if passed else 'below'} {percent(floor, accuracy)}"
        )
        return Verdict(
            passed,
            {"rows": self._rows, "correct": self._correct, "accuracy": accuracy},
            message if passed else f"{message}; the first that isn't is row {self._wrong[0].row:,}",
            explanation=None if passed else wrong,
            margins=[Margin.at_least("rows in order", accuracy, floor, is_share=True)],
            zeros_would_pass=self._unordered >= needed,
        )


def _keeps_order(a: Array, e: Array, k: int | None) -> Array:
    """Per row, in n log n. Scores that tie with the k-th highest count among the k."""
    width = e.shape[1]
    if k == 1 and a.dtype.kind == "f":  # Sorting a language model's rows takes longer than running it.
        is_best = e == e.max(axis=1, keepdims=True)
        lowest_best, highest_other = a.min(1, where=is_best, initial=np.inf), a.max(1, where=~is_best, initial=-np.inf)
        return np.asarray(is_best.all(axis=1) | (lowest_best > highest_other))
    order = np.argsort(e, axis=1, kind="stable")
    a, e = np.take_along_axis(a, order, axis=1), np.take_along_axis(e, order, axis=1)
    starts_a_tie = np.concatenate([np.ones((len(e), 1), bool), e[:, 1:] != e[:, :-1]], axis=1)
    strictly_below = np.maximum.accumulate(np.where(starts_a_tie, np.arange(width), 0), axis=1)
    best_below = np.take_along_axis(np.maximum.accumulate(a, axis=1), np.maximum(strictly_below - 1, 0), axis=1)
    matters = (strictly_below > 0) & (e >= e[:, [max(width - (k or width), 0)]])
    return np.asarray((~matters | (a > best_below)).all(axis=1))
