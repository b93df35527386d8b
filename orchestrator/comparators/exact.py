"""Every element equals its expected value."""

from orchestrator.comparators.base import NUMBER_KINDS
from orchestrator.comparators.elementwise.engine import Elementwise
from orchestrator.comparators.elementwise.rule import Rule, within_sum
from orchestrator.dtypes import DType


class Exact(Elementwise):
    rounds_typed_numbers = True
    kinds = NUMBER_KINDS | {"str"}

    def rule(self, actual: DType, expected: DType) -> Rule:
        return Rule(within_sum)

    def limits(self, rule: Rule) -> str:
        return "compared exactly"
