"""Apply MegEngine's rule: |a − e| / max(|a|, |e|, floor) ≤ max_error."""

from typing import Any

import numpy as np
from pydantic import Field

from orchestrator.checks.comparators.elementwise.engine import Elementwise, ElementwiseOptions
from orchestrator.checks.comparators.elementwise.rule import Rule
from orchestrator.common.dtypes import DType
from orchestrator.specs.fields import Bound

_SMALLEST_FLOAT = 5e-324  # As a floor, it keeps 0 against 0 from dividing by zero and changes nothing else.


class RelativeOptions(ElementwiseOptions):
    max_error: Bound = Field(1e-6, description="The largest relative error that matches.")
    floor: Bound = Field(1.0, description="Below this size, the error counts as absolute.")


def relative_error(d: Any, a: Any, e: Any, constants: tuple[float, float, float]) -> tuple[Any, Any]:
    return d / np.maximum(np.maximum(a, e), constants[0]), constants[1]


class Relative(Elementwise):
    Options = RelativeOptions

    def make_rule(self, actual: DType, expected: DType) -> Rule:
        return Rule(relative_error, max(self.options.floor, _SMALLEST_FLOAT), self.options.max_error)

    def describe_limits(self) -> str:
        return f"with max_error {self.options.max_error:g} and floor {self.options.floor:g}"
