"""Check that |a − e| ≤ atol + rtol·|e|."""

import dataclasses
import decimal
import functools
import math

import numpy as np
from pydantic import Field

from orchestrator.checks.base import NUMBER_KINDS, Share, Verdict
from orchestrator.checks.comparators.elementwise.engine import Elementwise, ElementwiseOptions
from orchestrator.checks.comparators.elementwise.rule import Rule, measure, measure_around, within_sum
from orchestrator.checks.numerics.chunks import find_peak
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType
from orchestrator.common.errors import DataError
from orchestrator.specs.fields import Bound, Positive

# dtype → (rtol, atol). Any other dtype must match exactly.
DEFAULTS = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex128": (1e-7, 1e-7),
}
_MOST_OF_THE_PEAK = 0.01  # A default `atol` may be no larger a share.


class ToleranceOptions(ElementwiseOptions):
    atol: Bound | None = Field(None, description="Absolute bound. 0 if only `rtol` is given; by dtype if neither is.")
    max_atol: Share | None = Field(
        None, description="As a share of the batch's largest expected value. 1% unless `atol` is stated."
    )
    rtol: Bound | None = Field(None, description="Bound relative to the expected value.")
    wrap: Positive | None = Field(None, description="Values this far apart count as equal.")


class Tolerance(Elementwise):
    Options = ToleranceOptions
    kinds = NUMBER_KINDS | {"str"}  # It is the default mode, so text must equal rather than be refused.

    _widest_atol = 0.0  # This is the widest of any batch.

    def make_rule(self, actual: DType, expected: DType) -> Rule:
        rtol, atol = self.options.rtol or 0.0, self.options.atol or 0.0
        if self.options.rtol is None and self.options.atol is None:
            rtol, atol = max(DEFAULTS.get(dtypes.name_of(dtype), (0.0, 0.0)) for dtype in (actual, expected))
        if self.options.wrap and "complex" in (dtypes.kind_of(actual), dtypes.kind_of(expected)):
            raise DataError("`wrap` makes no sense for complex values")
        distance = functools.partial(measure_around, self.options.wrap) if self.options.wrap else None
        return Rule(within_sum, atol, rtol, distance=distance)

    def fit_rule(self, rule: Rule, expected: Array) -> Rule:
        """Narrow the default `atol`, which suits values near 1 and would pass anything among far smaller ones."""
        usual = _MOST_OF_THE_PEAK if self.options.atol is None else None
        share = usual if self.options.max_atol is None else float(self.options.max_atol)
        if share is not None and rule.absolute and expected.dtype != dtypes.TEXT:
            peak = find_peak(expected, enough=rule.absolute / share if share else math.inf)
            if peak and share * peak < rule.absolute:
                rule = dataclasses.replace(rule, absolute=share * peak)
        self._widest_atol = max(self._widest_atol, rule.absolute)
        return rule

    def describe_limits(self) -> str:
        wrap = f", wrap {self.options.wrap:g}" if self.options.wrap else ""
        return f"with atol {self.rule.absolute:g} and rtol {self.rule.relative:g}{wrap}"

    def add_figures(self, verdict: Verdict) -> None:
        if verdict.passed or self.tally.unmatched or "max_abs_error" not in verdict.metrics:
            return
        rule, atol, excess = self.rule, self._widest_atol, self.tally.max_excess
        allowed = self.count_allowed(int(verdict.metrics["compared"]))
        if allowed and self.options.per == "element" and self.evidence.pairs.stride == 1:
            atol, measured = rule.absolute, measure(rule, *self.evidence.pairs.join())
            excess = np.sort(measured.error - measured.bound)[-min(allowed + 1, len(measured.error))].item()
        needed = atol + excess
        if rule.absolute or rule.relative:  # Sums round; the advice must still pass when it is followed.
            needed += 4 * math.ulp(max(needed, self.tally.max_mismatch_error))
        if math.isfinite(needed):
            verdict.metrics["passing_atol"] = needed
            shown = decimal.Context(prec=3, rounding=decimal.ROUND_UP).create_decimal(repr(needed))
            verdict.message += f"; atol {float(shown):g} would pass"
