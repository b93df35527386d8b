"""At most `max_ulp` representable values apart."""

import functools

import numpy as np
from pydantic import Field

from orchestrator import dtypes
from orchestrator.comparators.base import Verdict
from orchestrator.comparators.elementwise.distance import integer_distance
from orchestrator.comparators.elementwise.engine import Elementwise, ElementwiseOptions
from orchestrator.comparators.elementwise.rule import Rule, within_sum
from orchestrator.dtypes import Array, DType
from orchestrator.errors import DataError
from orchestrator.fields import Whole


class UlpOptions(ElementwiseOptions):
    max_ulp: Whole = Field(description="How many representable steps apart still match.")


class Ulp(Elementwise):
    Options = UlpOptions
    rounds_typed_numbers = True
    kinds = frozenset({"int", "float"})

    def rule(self, actual: DType, expected: DType) -> Rule:
        if actual != expected and not dtypes.kind_of(actual) == dtypes.kind_of(expected) == "float":
            raise DataError(f"steps between {dtypes.name_of(actual)} and {dtypes.name_of(expected)} make no sense")
        return Rule(within_sum, float(min(self.options.max_ulp, 2**64)), distance=_steps)

    def limits(self, rule: Rule) -> str:
        return f"max_ulp {self.options.max_ulp:,}"

    def add_figures(self, verdict: Verdict, rule: Rule) -> None:
        verdict.metrics["max_ulp"] = self.tally.max_distance


def _steps(a: Array, e: Array) -> Array:
    """Counted in the actual dtype, to which a wider expected value is rounded."""
    return integer_distance(_ordinal(a), _ordinal(e.astype(a.dtype, copy=False)))


def _ordinal(values: Array) -> Array:
    """Each value's place among those of its dtype, with both zeros at one place."""
    if dtypes.kind_of(values.dtype) == "int":
        return dtypes.widen(values)
    if values.itemsize == 1:
        return np.searchsorted(_all_values(values.dtype), values.astype(np.float64))
    bits = np.ascontiguousarray(values).view(f"i{values.itemsize}").astype(np.int64)
    magnitude = bits & (2 ** (8 * values.itemsize - 1) - 1)
    ordinal: Array = np.where(bits < 0, -magnitude, magnitude)
    return ordinal


@functools.cache
def _all_values(dtype: DType) -> Array:
    """One-byte floats differ in where their sign, zero and NaN are, so they are simply listed."""
    codes = np.arange(2 ** dtypes.NARROW_BITS.get(dtypes.name_of(dtype), 8), dtype=np.uint8)
    return np.unique(codes.view(dtype).astype(np.float64))
