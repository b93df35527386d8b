"""Judge the cosine similarity of the whole tensor, or of its worst row."""

import math
from fractions import Fraction
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from orchestrator.checks.base import Batch, Verdict, declare_directions
from orchestrator.checks.comparators.rows.row_comparator import Similarity, WorstRows
from orchestrator.checks.numerics import energy
from orchestrator.checks.numerics.threaded_chunks import Scratch, dot_rows, map_chunks, map_rows
from orchestrator.checks.selection import ClassOptions
from orchestrator.common.dtypes import Array
from orchestrator.common.wording import describe_stance, format_beside
from orchestrator.records.explanations import Explanation
from orchestrator.records.results import Margin
from orchestrator.specs.fields import Correlation


class CosineOptions(ClassOptions):
    min: Correlation = Field(description="The lowest similarity that passes.")
    per: Literal["tensor", "row"] = Field("tensor", description="`row` judges the worst vector along `axis`.")

    @model_validator(mode="after")
    def _refuse_idle_axis(self) -> Self:
        if self.axis is not None and self.per != "row":
            raise ValueError("`axis` has no effect on the whole tensor's cosine; add `per: row`")
        return self


class Cosine(Similarity):
    Options = CosineOptions
    directions = declare_directions(higher="cosine mean_cosine", neither="rows")
    ignores_scale = True

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        if options.per == "row":
            self.reads_classes, self.blank_in_a_row = True, 0
        self._ae = self._aa = self._ee = Fraction(0)
        self._worst = WorstRows(lowest=True)
        self._total = 0.0
        self._expected_is_zero = True

    @property
    def has_failed(self) -> bool:
        return bool(self._worst.rows and self._worst.value < self.options.min)

    def add(self, batch: Batch, expected: Array) -> None:
        if self.options.per == "row":
            cosines, is_zero = map_rows(_compute_rows, batch.actual, expected)
            self._worst.add(batch, cosines)
            self._total += float(cosines.sum())
            self._expected_is_zero &= bool(is_zero.all())
            return
        for ae, aa, ee in map_chunks(_sum_products, batch.actual, expected):
            self._ae, self._aa, self._ee = self._ae + ae, self._aa + aa, self._ee + ee
        self._expected_is_zero = not self._ee

    def judge(self) -> Verdict:
        if self.options.per == "row":
            cosine, where = self._worst.value, f", in {self._worst.place}"
            metrics = {"cosine": cosine, "mean_cosine": self._total / self._worst.rows, "rows": self._worst.rows}
        else:
            cosine, where = self._compute_whole(), ""
            metrics = {"cosine": cosine}
        passed = cosine >= self.options.min
        found = format_beside(cosine, self.options.min)
        stance = describe_stance("min", f"{self.options.min:.10g}", holds=passed, is_floor=True)
        message = f"the {'lowest ' * bool(where)}cosine is {found}{where}, which {stance}"
        verdict = Verdict(passed, metrics, message, zeros_would_pass=self._expected_is_zero or self.options.min <= 0)
        verdict.margins = [Margin.at_least("worst row's cosine" if where else "cosine", cosine, self.options.min)]
        verdict.explanation = None if passed else Explanation(samples=self._worst.samples)
        return verdict

    def _compute_whole(self) -> float:
        if not (self._aa and self._ee):
            return float(self._aa == self._ee)
        return min(math.sqrt(self._ae**2 / (self._aa * self._ee)), 1.0) * (-1 if self._ae < 0 else 1)


def _sum_products(scratch: Scratch, a: Array, e: Array) -> tuple[Fraction, Fraction, Fraction]:
    a, e = energy.widen_pair(scratch, a, e)
    return energy.dot(a, e), energy.dot(a, a), energy.dot(e, e)


def _compute_rows(scratch: Scratch, a: Array, e: Array) -> tuple[Array, Array]:
    """Return each row's cosine, and whether its expected values are all zeros."""
    if (cosines := _compute_from_gap(scratch, a, e)) is not None:
        return cosines, np.zeros(len(e), bool)
    a, e = energy.widen_pair(scratch, a, e)
    aa, ee = _sum_squares(a), _sum_squares(e)
    return np.where(aa * ee > 0, np.clip(dot_rows(a, e) / np.sqrt(aa * ee), -1, 1), aa == ee), ee == 0


def _compute_from_gap(scratch: Scratch, a: Array, e: Array) -> Array | None:
    """Use float32, which gives 1 − cosine to five digits if each gap is small and not mostly a change of scale."""
    if (gap := energy.subtract_in_float32(scratch, a, e)) is None or (gap.noise > gap.signal / 16).any():
        return None
    along = dot_rows(gap.values, e)
    if (along**2 > gap.signal * gap.noise / 2).any():
        return None
    ae, aa = gap.signal + along, gap.signal + 2 * along + gap.noise
    return np.asarray(np.minimum(ae / np.sqrt(aa * gap.signal), 1.0))


def _sum_squares(rows: Array) -> Array:
    """Return each row's sum of squares. A row whose sum would be out of range is first scaled, in place."""
    squares = dot_rows(rows, rows)
    if len(unsafe := np.flatnonzero(~energy.is_safe(squares))):
        rows[unsafe] = scaled = energy.normalise(rows[unsafe])[0]
        squares[unsafe] = dot_rows(scaled, scaled)
    return squares
