"""Apply Paddle-Lite's BERT rule: the scores keep the order that they have in `expected`."""

import functools
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np
from pydantic import Field

from orchestrator.checks.base import Batch, NanFound, Share, Verdict, declare_directions, judge_share
from orchestrator.checks.comparators.rows.orders import find_parting
from orchestrator.checks.comparators.rows.row_comparator import ClassScores, spell_column
from orchestrator.checks.numerics.scores import take_scores
from orchestrator.checks.numerics.threaded_chunks import Scratch, map_rows, take_rows
from orchestrator.checks.selection import ClassOptions
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.wording import plural, to_printable
from orchestrator.records.explanations import MOST_SAMPLES, Explanation, Sample
from orchestrator.specs.fields import Count

_READ_AT_ONCE, _SORTED_AT_ONCE = 1 << 22, 1 << 15  # Sorting takes many temporaries.


class RankingOptions(ClassOptions):
    k: Count | None = Field(None, description="How many of the highest scores must keep their place; all if unset.")
    min_accuracy: Share = Field(Fraction(1), description="The share of rows that must keep their order.")


class Ranking(ClassScores):
    Options = RankingOptions
    directions = declare_directions(higher="correct accuracy", neither="rows")

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._rows = self._correct = self._unordered = 0
        self._wrong: list[Sample] = []

    @property
    def has_failed(self) -> bool:
        return bool(self.options.min_accuracy == 1 and self._correct < self._rows)

    def update(self, batch: Batch) -> None:
        assert batch.expected is not None
        width = batch.actual.shape[-1]
        names = batch.classes if batch.classes and len(batch.classes) == width else {}
        k = min(self.options.k or width, width)
        chunk = _READ_AT_ONCE if _are_few(k, width) else _SORTED_AT_ONCE
        kept, is_unordered = map_rows(functools.partial(_judge_rows, k), batch.actual, batch.expected, chunk=chunk)
        for row in np.flatnonzero(~kept)[: MOST_SAMPLES["wrong"] - len(self._wrong)].tolist():
            self._wrong.append(_describe_row(batch, row, names))
        self._rows += len(kept)
        self._correct += int(kept.sum())
        self._unordered += int(is_unordered.sum())

    def verdict(self) -> Verdict:
        rows, correct, least = self._rows, self._correct, self.options.min_accuracy
        words = f"{correct:,} of {plural(rows, 'row')} in the expected order"
        verdict = judge_share("rows in order", correct, rows, least, words)
        verdict.metrics = {"rows": rows, "correct": correct, "accuracy": correct / rows}
        verdict.zeros_would_pass = self._unordered >= least * rows
        if not verdict.passed:
            first, totals = self._wrong[0], {"wrong": rows - correct}
            verdict.message += (
                f"; the first that isn't is row {first.row:,}: got {first.answer}, expected {first.truth}"
            )
            verdict.explanation = Explanation(samples=self._wrong, totals=totals, answers_are_orders=True)
        return verdict


def _describe_row(batch: Batch, row: int, names: Mapping[int, str]) -> Sample:
    """Describe a row by its two orders. Its `label` and `predicted` are the classes at which they part."""

    def name_of(column: int) -> str:
        return repr(spell_column(batch, column)) if batch.passages else to_printable(names.get(column, str(column)))

    assert batch.expected is not None
    width = batch.actual.shape[-1]
    own, theirs, place = find_parting(*(take_rows(x, width, row, row + 1)[0] for x in (batch.actual, batch.expected)))
    return Sample(
        row=batch.number_row(row),
        kind="wrong",
        text=batch.find_text(row),
        label=int(theirs.columns[place]),
        predicted=int(own.columns[place]),
        truth=theirs.describe(name_of, place, width),
        answer=own.describe(name_of, place, width),
    )


def _are_few(count: int, width: int) -> bool:
    return 16 * count <= width


def _judge_rows(k: int, _: Scratch, a: Array, e: Array) -> tuple[Array, Array]:
    """Tell for each row whether it keeps its order, and whether it has none to keep."""
    if _are_few(k, e.shape[1]):
        a, e = _keep_contenders(a, e, k)
    if dtypes.holds_nan([a, e]):
        raise NanFound
    step = max(_SORTED_AT_ONCE // e.shape[1], 1)
    kept = [_keeps_order(a[i : i + step], e[i : i + step], k) for i in range(0, len(e), step)]
    return np.concatenate(kept), (e == e[:, :1]).all(axis=1)


def _keep_contenders(a: Array, e: Array, k: int) -> tuple[Array, Array]:
    """Keep the columns that may hold a row's k highest, and the strongest of the rest. Any NaN stays too.

    Sorting a language model's whole rows takes longer than running it. So the columns are dealt out to groups, and
    one pass finds each group's peak. The k-th highest peak is no higher than the k-th highest score.
    """
    rows, width = e.shape
    depth = math.isqrt(width // k) // 4 + 2
    groups = width // depth
    dealt = [side[:, : depth * groups].reshape(rows, depth, groups) for side in (a, e)]
    own, theirs = (side.max(axis=1) for side in dealt)
    if dtypes.holds_nan([own, theirs]):
        raise NanFound
    contends = theirs >= np.partition(theirs, -k, axis=1)[:, [-k]]
    row, group = np.divmod(np.flatnonzero(contends), groups)
    if (counts := np.bincount(row)).max() == groups:
        return a, e
    own[row, group] = own.min()
    strongest = own.argmax(axis=1)
    strongest = np.where(take_scores(contends, strongest), contends.argmin(axis=1), strongest)
    kept, each_row = np.repeat(strongest, counts.max() + 1).reshape(rows, -1), np.arange(rows)[:, None]
    kept[row, np.arange(len(row)) - (np.cumsum(counts) - counts)[row]] = group
    a, e = (
        np.hstack([grouped[each_row, :, kept].reshape(rows, -1), side[:, depth * groups :]])
        for grouped, side in zip(dealt, (a, e), strict=True)
    )
    return a, e


def _keeps_order(a: Array, e: Array, k: int) -> Array:
    """Tell for each row, in n log n. Scores that tie with the k-th highest count among the k."""
    width = e.shape[1]
    order = np.argsort(e, axis=1)
    a, e = np.take_along_axis(a, order, axis=1), np.take_along_axis(e, order, axis=1)
    starts_a_tie = np.concatenate([np.ones((len(e), 1), bool), e[:, 1:] != e[:, :-1]], axis=1)
    strictly_below = np.maximum.accumulate(np.where(starts_a_tie, np.arange(width), 0), axis=1)
    best_below = np.take_along_axis(np.maximum.accumulate(a, axis=1), np.maximum(strictly_below - 1, 0), axis=1)
    matters = (strictly_below > 0) & (e >= e[:, [-k]])
    return np.asarray((~matters | (a > best_below)).all(axis=1))
