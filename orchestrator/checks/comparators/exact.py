"""Check that every element equals its expected value."""

from orchestrator.checks.base import NUMBER_KINDS
from orchestrator.checks.comparators.elementwise.engine import Elementwise
from orchestrator.checks.comparators.elementwise.rule import Rule, within_sum
from orchestrator.common.dtypes import DType


class Exact(Elementwise):
    rounds_typed_numbers = True
    kinds = NUMBER_KINDS | {"str"}

    def make_rule(self, actual: DType, expected: DType) -> Rule:
        return Rule(within_sum)

    def describe_limits(self) -> str:
        return "compared exactly"
