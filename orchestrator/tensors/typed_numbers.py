"""Set numbers as people type them against a float that is too narrow to hold them."""

import decimal
import functools
import itertools

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType

_MOST_DIGITS = 5  # No value of 16 bits needs more.


def convert_without_rounding(numbers: Array, dtype: DType) -> Array:
    """Convert to `dtype` if each is a value of it or that value's shortest spelling, and otherwise to float64.

    So float16's 0.1 equals a typed 0.1, but bfloat16's 1.234375 doesn't equal 1.2345678.
    """
    typed = dtypes.convert(numbers, np.dtype(np.float64))
    with np.errstate(all="ignore"):
        narrow = typed.astype(dtype)
        rounded = narrow.astype(np.float64)
    inexact = (rounded != typed) & ~(np.isnan(typed) & np.isnan(rounded))
    if not inexact.any():
        return narrow
    values, positions = np.unique(rounded[inexact], return_inverse=True)
    spellings = np.array([_find_shortest_spelling(value, dtype) for value in values.tolist()])
    meant_as_typed = np.array(inexact)
    meant_as_typed[inexact] = spellings[positions] != typed[inexact]
    return np.where(meant_as_typed, typed, rounded) if meant_as_typed.any() else narrow


@functools.cache
def _find_shortest_spelling(value: float, dtype: DType) -> float:
    """Return the decimal with the fewest digits that rounds to `value`, and of those the nearest."""
    ways = (decimal.ROUND_HALF_EVEN, decimal.ROUND_UP, decimal.ROUND_DOWN)
    with np.errstate(all="ignore"):
        for digits, way in itertools.product(range(1, _MOST_DIGITS + 1), ways):
            candidate = float(decimal.Context(prec=digits, rounding=way).create_decimal(value))
            if float(np.array(candidate).astype(dtype)) == value:
                return candidate
    return value
