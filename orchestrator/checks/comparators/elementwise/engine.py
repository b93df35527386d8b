"""Count mismatches against a budget, and say what went wrong."""

import dataclasses
import math
from abc import abstractmethod
from collections.abc import Callable
from fractions import Fraction
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from orchestrator import plugins
from orchestrator.checks.base import NUMBER_KINDS, Batch, Comparator, Share, Verdict, declare_directions
from orchestrator.checks.comparators.elementwise.error_report import ErrorReport
from orchestrator.checks.comparators.elementwise.evidence import Evidence
from orchestrator.checks.comparators.elementwise.rule import TINY, NonFinite, Rule, measure, within_sum
from orchestrator.checks.comparators.elementwise.scan import BLOCK, Tally, scan
from orchestrator.checks.numerics.chunks import measure_rows
from orchestrator.common import dtypes
from orchestrator.common.disk_arrays import iter_pieces
from orchestrator.common.dtypes import TEXT, Array, DType
from orchestrator.common.wording import (
    describe_mismatch,
    format_beside,
    format_number,
    format_percent,
    format_shape,
    plural,
)
from orchestrator.records.explanations import Mismatch
from orchestrator.records.results import Margin


class ElementwiseOptions(plugins.Options):
    max_mismatch: Share = Field(Fraction(0), description="The share of elements, or rows, that may mismatch.")
    per: Literal["element", "row"] = Field("element", description="What `max_mismatch` counts.")
    check_dtype: bool = Field(True, description="Fail when the two dtypes differ.")
    nonfinite: NonFinite = Field("match_inf", description="Which of NaN and infinity may match their like.")


class Elementwise(Comparator):
    Options: ClassVar[type[plugins.Options]] = ElementwiseOptions
    kinds = NUMBER_KINDS
    handles_nan = passes_empty = judges_zeros = True
    directions = declare_directions(
        lower="mismatches max_abs_error max_ulp", neither="compared bound_used passing_atol"
    )

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.same_dtype, self.blank_in_a_row = options.check_dtype, 0 if options.per == "row" else None
        self.tally = Tally()
        self.evidence = Evidence()
        self._rules: dict[tuple[DType, DType], Rule] = {}
        self._report: ErrorReport | None = None
        self._compared = self._mismatches = self._zero_mismatches = 0
        self._zeros_may_pass = True

    @abstractmethod
    def make_rule(self, actual: DType, expected: DType) -> Rule: ...

    @abstractmethod
    def describe_limits(self) -> str:
        """Put the rule's bounds in words."""

    def fit_rule(self, rule: Rule, expected: Array) -> Rule:
        """Return the rule for one batch, where that depends on its values."""
        return rule

    def compute_rate(self, d: Array, larger: Array) -> Array:
        """Compute the error report's `RateDiff`."""
        return d / larger

    def add_figures(self, verdict: Verdict) -> None:
        """Add the metrics and the advice that only this mode has."""

    @property
    def has_failed(self) -> bool:
        return bool(self.tally.unmatched or (self._mismatches and not self.options.max_mismatch))

    @property
    def met_nonfinite(self) -> bool:
        return bool(self.tally.unmatched)

    def count_allowed(self, compared: int) -> int:
        share: Fraction = self.options.max_mismatch
        return compared * share.numerator // share.denominator

    def _choose_rule(self, actual: Array, expected: Array) -> Rule:
        key = actual.dtype, expected.dtype
        if key not in self._rules:
            rule, nonfinite = self.make_rule(*key), self.options.nonfinite
            self._rules[key] = rule if rule.nonfinite == nonfinite else dataclasses.replace(rule, nonfinite=nonfinite)
        return self.fit_rule(self._rules[key], expected)

    def screen(self, actual: Array, expected: Array, find_truth: Callable[[], Any]) -> float:
        if actual.size > BLOCK or dtypes.kind_of(actual.dtype) not in self.kinds:
            return math.inf
        rule = self._choose_rule(actual, expected)
        if actual.dtype.kind == "f" and rule.formula is within_sum and rule.absolute and not rule.distance:
            wide = expected.astype(np.float64)
            share = float((np.abs(actual - wide) / (rule.absolute + rule.relative * np.abs(wide))).max())
            return share if share < 1 else math.inf
        measured = measure(rule, actual.ravel(), expected.ravel())
        return math.inf if measured.mismatch.any() else float(measured.score.max())

    def update(self, batch: Batch) -> None:
        actual, expected = batch.actual, batch.expected
        assert expected is not None
        rule, self._is_text = self._choose_rule(actual, expected), actual.dtype == TEXT
        if not self._mismatches:  # The message gives the bounds under which the first mismatch arose.
            self.rule = rule
        per_row = self.options.per == "row"
        with np.errstate(all="ignore"):
            found = scan(rule, actual, expected)
            self.tally.add(found.tally)
            self._compared += measure_rows(actual)[0] if per_row else actual.size
            self._mismatches += found.count_failing_rows() if per_row else found.tally.mismatches
            self.evidence.add(batch, found)
            if self.artefacts:
                self._report = self._report or ErrorReport(self.artefacts, self.compute_rate)
                self._report.add(batch, found)
            if self._zeros_may_pass:
                self._try_zeros(rule, actual, expected)

    def _try_zeros(self, rule: Rule, actual: Array, expected: Array) -> None:
        """Judge an all-zero output too, for as long as it has a chance."""
        if self._plainly_rejects_zeros(rule, expected):
            self._zeros_may_pass = False
            return
        zero = np.full((), "", TEXT) if self._is_text else np.zeros((), actual.dtype)
        if actual.size > BLOCK:  # A sample mostly settles it, at a fraction of the cost.
            _, sample = self.evidence.pairs.join()
            sample = sample[:: max(1, len(sample) // 1024)]
            missed = measure(rule, _make_zeros(sample, zero), sample).mismatch.mean()
            if missed > 2 * self.options.max_mismatch:
                self._zeros_may_pass = False
                return
        found = scan(rule, _make_zeros(expected, zero), expected)
        self._zero_mismatches += found.count_failing_rows() if self.options.per == "row" else found.tally.mismatches
        is_over_budget = found.failing and not self.options.max_mismatch
        self._zeros_may_pass = not (is_over_budget or self._explain_outright(found.tally))

    def _plainly_rejects_zeros(self, rule: Rule, expected: Array) -> bool:
        """Look at the first few values only, which mostly show it at no cost."""
        if self.options.max_mismatch or rule.distance or expected.dtype.kind not in "iuf":
            return False
        measured = (rule.formula(abs(x), 0.0, abs(x), rule.constants) for x in map(float, expected.flat[:8].tolist()))
        return any(error > bound for error, bound in measured)

    def _explain_outright(self, tally: Tally) -> str | None:
        """Say why these mismatches fail whatever the budget, if they do."""
        if tally.unmatched:
            return f"{tally.unmatched:,} with NaN or infinity"
        if tally.mismatches and tally.max_mismatch_error >= self.rule.cap:
            return f"an error of {format_number(tally.max_mismatch_error, 3)} reaches the cap"
        return None

    def _build_margins(self, allowed: int) -> list[Margin]:
        tally, rule = self.tally, self.rule
        has_bound = bool(rule.absolute or rule.relative) and not self._is_text
        if has_bound and not allowed and tally.max_score < 1 / math.sqrt(TINY):  # Past that, the bound was 0 there.
            margins = [Margin.at_most("worst error ÷ what is allowed", tally.max_score, 1)]
            margins[0].holds = tally.mismatches == tally.unmatched
        else:
            margins = [Margin.at_most(f"mismatching {self.options.per}s", self._mismatches, allowed)]
        if tally.mismatches and rule.cap < math.inf:
            margins.append(Margin.at_most("worst error, against the cap", tally.max_mismatch_error, rule.cap))
            margins[-1].holds = tally.max_mismatch_error < rule.cap
        if tally.unmatched:  # The other figures leave those values out, so one that holds proves nothing.
            missed = (margin for margin in margins if not margin.holds)
            return [Margin.at_most("NaN or infinite values", tally.unmatched, 0), *missed]
        return margins

    def verdict(self) -> Verdict:
        allowed, outright = self.count_allowed(self._compared), self._explain_outright(self.tally)
        verdict = Verdict(
            passed=self._mismatches <= allowed and not outright,
            metrics={"compared": self._compared, "mismatches": self._mismatches},
            zeros_would_pass=self._zeros_may_pass and self._zero_mismatches <= allowed,
            margins=self._build_margins(allowed),
        )
        if not self._is_text:
            verdict.metrics["max_abs_error"] = self.tally.max_abs_error
        things = plural(self._compared, "row" if self.options.per == "row" else "value")
        limits = self.describe_limits()
        match = "matches" if self._compared == 1 else "match"
        if self._mismatches:
            share = format_percent(self._mismatches / self._compared)
            notes = [share, f"{allowed:,} allowed" if allowed else None, outright]
            verdict.message = f"{self._mismatches:,} of {things} mismatch ({', '.join(filter(None, notes))}), {limits}"
        elif self.tally.max_score:
            verdict.metrics["bound_used"] = self.tally.max_score
            used = format_percent(self.tally.max_score)
            verdict.message = f"{things} {match}, {limits}; the worst uses {used} of its bound"
        else:
            verdict.message = f"{things} {match} exactly"
        with np.errstate(all="ignore"):
            if not verdict.passed:
                verdict.explanation = self.evidence.explain(self.rule)
                verdict.message += f"; the worst is {_describe_worst(verdict.explanation.worst[0], self._is_text)}"
                if where := self.evidence.describe_extent():
                    verdict.message += f"; all mismatches lie in {where}"
            self.add_figures(verdict)
        if self._report:
            self._report.close(keep=not verdict.passed)
        return verdict


def _make_zeros(expected: Array, zero: Array) -> Array:
    """Make an output of zeros. A mask's infinity stays, or it alone would tell a wrong output from zeros."""
    may_be_infinite = dtypes.kind_of(expected.dtype) in ("float", "complex")
    if not may_be_infinite or all(np.isfinite(piece).all() for (piece,) in iter_pieces(expected)):
        return np.broadcast_to(zero, expected.shape)
    return np.where(np.isfinite(expected), np.zeros((), expected.dtype), expected)


def _describe_worst(worst: Mismatch, is_text: bool) -> str:
    place = f"at {format_shape(worst.index)}: " if worst.index else "the only one: "
    values = place + describe_mismatch(worst.actual, worst.expected)
    if is_text or not np.isfinite(worst.error):
        return values
    error, allowed = format_beside(worst.error, worst.bound), format_beside(worst.bound, worst.error)
    return f"{values}, error {error}, allowed {allowed}"
