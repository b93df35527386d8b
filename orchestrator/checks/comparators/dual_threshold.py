"""Apply msopst's rule: a small absolute or relative error for most elements, and a cap for all."""

from fractions import Fraction
from typing import Any

import numpy as np
from pydantic import Field

from orchestrator.checks.base import Share
from orchestrator.checks.comparators.elementwise.engine import Elementwise, ElementwiseOptions
from orchestrator.checks.comparators.elementwise.rule import Rule
from orchestrator.common.dtypes import Array, DType
from orchestrator.specs.fields import Bound, Positive


class DualThresholdOptions(ElementwiseOptions):
    threshold: Positive = Field(0.01, description="An error below this matches, absolute or else relative.")
    max_mismatch: Share = Field(Fraction(5, 100), description="The share of elements, or rows, that may mismatch.")
    cap: Bound = Field(0.1, description="A mismatch with an error this large fails outright.")


def dual_error(d: Any, a: Any, e: Any, constants: tuple[float, float, float]) -> tuple[Any, Any]:
    threshold, floor = constants[1], constants[2]
    scale = np.maximum(np.maximum(a, e), floor) + 1e-9
    return d / ((d < threshold) * 1.0 + (d >= threshold) * scale), threshold


class DualThreshold(Elementwise):
    Options = DualThresholdOptions

    def make_rule(self, actual: DType, expected: DType) -> Rule:
        threshold = self.options.threshold
        return Rule(dual_error, relative=threshold, extra=2**-14 / threshold, cap=self.options.cap)

    def describe_limits(self) -> str:
        return f"with threshold {self.options.threshold:g} and cap {self.options.cap:g}"

    def compute_rate(self, d: Array, larger: Array) -> Array:
        return np.asarray(dual_error(d, larger, larger, self.rule.constants)[0])
