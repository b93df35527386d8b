"""Check that elements lie at most `max_ulp` representable values apart."""

from pydantic import Field

from orchestrator.checks.base import Verdict
from orchestrator.checks.comparators.elementwise.engine import Elementwise, ElementwiseOptions
from orchestrator.checks.comparators.elementwise.rule import Rule, count_steps, within_sum
from orchestrator.common import dtypes
from orchestrator.common.dtypes import DType
from orchestrator.common.errors import DataError
from orchestrator.specs.fields import Whole


class UlpOptions(ElementwiseOptions):
    max_ulp: Whole = Field(description="How many representable steps apart still match.")


class Ulp(Elementwise):
    Options = UlpOptions
    rounds_typed_numbers = True
    kinds = frozenset({"int", "float"})

    def make_rule(self, actual: DType, expected: DType) -> Rule:
        if actual != expected and not dtypes.kind_of(actual) == dtypes.kind_of(expected) == "float":
            raise DataError(f"steps between {dtypes.name_of(actual)} and {dtypes.name_of(expected)} make no sense")
        return Rule(within_sum, float(min(self.options.max_ulp, 2**64)), distance=count_steps)

    def describe_limits(self) -> str:
        return f"with max_ulp {self.options.max_ulp:,}"

    def add_figures(self, verdict: Verdict) -> None:
        verdict.metrics["max_ulp"] = self.tally.max_distance
