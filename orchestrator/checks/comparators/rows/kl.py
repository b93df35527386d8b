"""Judge KL(softmax e ‖ softmax a) of each row, in nats: the worst, the mean and the 99th percentile."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from orchestrator.checks.base import Batch, Verdict, declare_directions
from orchestrator.checks.comparators.rows.by_token import TokenEvidence
from orchestrator.checks.comparators.rows.row_comparator import ClassScores, WorstRows
from orchestrator.checks.gating.bounds import bound_ratio
from orchestrator.checks.numerics.scores import ScoreOptions, ScoreReader, shift, weigh
from orchestrator.checks.numerics.threaded_chunks import Scratch, count_in_rows, dot_rows, map_rows
from orchestrator.common.dtypes import Array
from orchestrator.common.wording import describe_bound, describe_stance, format_beside, plural
from orchestrator.records.explanations import Explanation
from orchestrator.records.results import Margin
from orchestrator.specs.fields import Bound

_HIGHEST_KEPT = 1_000_000  # Past a hundred times as many rows, the percentile is a higher one, which is cautious.


class RowFigures:
    def __init__(self, *, by_sample: bool = False) -> None:
        self.rows, self.highest, self._sum = 0, 0.0, 0.0
        self._kept: list[Array] = []
        self._kept_count = 0
        self._by_sample: list[Array] | None = [] if by_sample else None  # Their sums and their rows, as [2, samples].

    def add(self, values: Array, batch: Batch) -> None:
        """Take in a value for each of the batch's rows."""
        self.rows, self._sum = self.rows + len(values), self._sum + float(values.sum())
        self.highest = max(self.highest, float(values.max()))
        self._kept.append(values)
        self._kept_count += len(values)
        if self._kept_count > 2 * _HIGHEST_KEPT:
            self._kept = [np.partition(np.concatenate(self._kept), -_HIGHEST_KEPT)[-_HIGHEST_KEPT:].copy()]
            self._kept_count = _HIGHEST_KEPT
        if self._by_sample is not None:
            self._by_sample.append(batch.sum_by_sample(values, np.ones(len(values))))

    @property
    def mean(self) -> float:
        return self._sum / self.rows

    @property
    def p99(self) -> float:
        kept = np.concatenate(self._kept)
        at = max(len(kept) - 1 - self.rows // 100, 0)
        return float(np.partition(kept, at)[at])

    @property
    def samples(self) -> int:
        return sum(totals.shape[1] for totals in self._by_sample or ())

    def bound_mean(self, confidence: float) -> float:
        """Bound the mean from above, by weighting whole samples at random: one text's rows rise and fall together.

        Resampling can't show what is worse than all that was seen. So one sample is added, whose rows are all as bad
        as the 99th percentile, or twice as bad as the worst sample.
        """
        sums, rows = np.hstack(self._by_sample or ())
        if len(rows) < 2 or math.isinf(self.mean):
            return math.inf
        extra = max(self.p99, 2 * float((sums / rows).max()))
        return bound_ratio(sums, rows, extra, confidence)


class KlOptions(ScoreOptions):
    max: Bound | None = Field(None, description="The largest divergence of any row that passes, in nats.")
    max_mean: Bound | None = Field(None, description="The largest mean over all rows that passes.")
    max_p99: Bound | None = Field(None, description="The largest 99th percentile, by nearest rank, that passes.")
    confidence: float | None = Field(None, ge=0.5, le=0.9999, description="Judge the mean's upper bound at this level.")

    @model_validator(mode="after")
    def _require_a_gate(self) -> Self:
        if self.max is None and self.max_mean is None and self.max_p99 is None:
            raise ValueError("kl needs a gate: `max`, `max_mean` or `max_p99`")
        if self.confidence and self.max_mean is None:
            raise ValueError("`confidence` bounds the mean, so it needs `max_mean`")
        return self

    def build_margins(self, figures: RowFigures) -> list[Margin]:
        """Build a margin for each gate. That of the mean comes first."""
        gates = {
            "mean KL": (figures.mean, self.max_mean),
            "99th-percentile KL": (figures.p99, self.max_p99),
            "worst row's KL": (figures.highest, self.max),
        }
        return [Margin.at_most(name, figure, limit) for name, (figure, limit) in gates.items() if limit is not None]


class Kl(ClassScores):
    Options = KlOptions
    directions = declare_directions(
        higher="top1_agreement", lower="kl mean_kl p99_kl mean_kl_bound", neither="rows samples"
    )
    kinds = frozenset({"int", "float"})

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._worst, self._tokens = WorstRows(lowest=False), TokenEvidence()
        self._figures, self._of_zeros = RowFigures(by_sample=bool(options.confidence)), RowFigures()
        self._readers = ScoreReader(options.scores), ScoreReader(options.scores)
        self._same_best = 0

    @property
    def has_failed(self) -> bool:
        return self.options.max is not None and self._figures.highest > self.options.max

    def update(self, batch: Batch) -> None:
        assert batch.expected is not None
        actual, expected = (
            reader.read_logits(side, may_lack_classes=batch.region is not None)
            for reader, side in zip(self._readers, (batch.actual, batch.expected), strict=True)
        )
        batch = dataclasses.replace(batch, actual=actual, expected=expected)
        values, of_zeros, same_best = map_rows(_compute_divergences, actual, expected)
        self._same_best += int(same_best.sum())
        self._worst.add(batch, values)
        self._tokens.add(batch, values)
        self._figures.add(values, batch)
        self._of_zeros.add(of_zeros, batch)

    def verdict(self) -> Verdict:
        options, figures = self.options, self._figures
        metrics = {"kl": figures.highest, "mean_kl": figures.mean, "p99_kl": figures.p99, "rows": figures.rows}
        metrics["top1_agreement"] = self._same_best / figures.rows
        margins, parts = options.build_margins(figures), []
        verdict = Verdict(all(margin.holds for margin in margins), metrics, margins=margins)
        if options.max_mean is not None:
            mean = format_beside(figures.mean, options.max_mean)
            parts.append(f"the mean KL is {mean} over {plural(figures.rows, 'row')}{self._judge_mean(verdict)}")
        if options.max_p99 is not None:
            p99 = format_beside(figures.p99, options.max_p99)
            parts.append(f"the 99th percentile is {p99}{_describe_limit('max_p99', figures.p99, options.max_p99)}")
        if options.max is not None or not verdict.passed:
            place = self._tokens.describe_worst(briefly=verdict.passed) or self._worst.place
            highest = format_beside(figures.highest, options.max)
            stance = _describe_limit("max", figures.highest, options.max)
            parts.append(f"the highest KL is {highest}{stance}; it is in {place}")
        if math.isinf(figures.highest):
            parts.append("the model rules out a class that the reference doesn't; compare their logits, or use `snr`")
        verdict.message = "; ".join(parts)
        verdict.zeros_would_pass = all(margin.holds for margin in options.build_margins(self._of_zeros))
        verdict.explanation = self._tokens.explain(passed=verdict.passed)
        if verdict.explanation is None and not verdict.passed:
            verdict.explanation = Explanation(samples=self._worst.samples)
        return verdict

    def _judge_mean(self, verdict: Verdict) -> str:
        limit, level, figures = self.options.max_mean, self.options.confidence, self._figures
        if not level:
            return _describe_limit("max_mean", figures.mean, limit)
        bound = verdict.metrics["mean_kl_bound"] = figures.bound_mean(level)
        verdict.metrics["samples"] = figures.samples
        verdict.passed &= bound <= limit
        verdict.margins[0].judge_by(bound)
        text = describe_bound(level, format_beside(bound, limit), holds=bound <= limit, is_floor=False)
        text += _describe_limit("max_mean", bound, limit)
        if figures.mean <= limit < bound:
            text += f"; so {plural(figures.samples, 'sample')} can't decide: use more"
        return text


def _describe_limit(key: str, figure: float, limit: float | None) -> str:
    if limit is None:
        return ""
    return f", which {describe_stance(key, f'{limit:g}', holds=figure <= limit, is_floor=False)}"


def _compute_divergences(scratch: Scratch, a: Array, e: Array) -> tuple[Array, Array, Array]:
    """Return each row's divergence, that of an output of zeros, and whether both sides have one best class."""
    best_e, shifted = shift(scratch, e)
    weights, total_e = weigh(scratch, shifted)
    mean_e = dot_rows(weights, shifted) / total_e
    impossible = shifted == -np.inf if np.isnan(mean_e).any() else None
    if impossible is not None:  # What has no probability adds nothing.
        mean_e = dot_rows(weights, np.where(impossible, 0, shifted)) / total_e

    best_a, shifted = shift(scratch, a)
    mean_a = dot_rows(weights, shifted if impossible is None else np.where(impossible, 0, shifted)) / total_e
    classes = e.shape[1] - (0 if impossible is None else count_in_rows(impossible & (shifted == -np.inf)))
    _, total_a = weigh(scratch, shifted)
    own, of_zeros = mean_e - mean_a + np.log(total_a / total_e), mean_e + np.log(classes / total_e)
    return _clean_up(own), _clean_up(of_zeros), best_a == best_e


def _clean_up(divergences: Array) -> Array:
    """Mend NaN, which comes of a row with no distribution, and figures below 0, which come of rounding."""
    return np.where(np.isnan(divergences), np.inf, np.maximum(divergences, 0))
