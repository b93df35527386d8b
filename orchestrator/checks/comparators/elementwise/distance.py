"""How far apart two values of any dtypes are, without overflow and without losing digits."""

import functools

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType


def is_wide_integer(array: Array) -> bool:
    """Whether float64 may not hold its values."""
    return array.dtype.kind in "iu" and array.dtype.itemsize == 8


def as_float(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def integer_distance(a: Array, e: Array) -> Array:
    """Exact, as uint64: the larger less the smaller wraps back to the true difference."""
    distance: Array = np.maximum(a, e).astype(np.uint64) - np.minimum(a, e).astype(np.uint64)
    return distance


def rounded_up(distance: Array) -> Array:
    """uint64 as float64, never less: so it exceeds a float64 bound exactly when the integer does."""
    nearest = distance.astype(np.float64)
    return np.where(_remainder(distance) > 0, np.nextafter(nearest, np.inf), nearest)


def difference(a: Array, e: Array) -> Array:
    """a − e in float64 or complex128, with the digits that 64-bit integers lose on the way there."""
    gap: Array = as_float(a) - as_float(e)
    if is_wide_integer(a) or is_wide_integer(e):
        gap += _remainder(a) - _remainder(e)
    return gap


def _remainder(array: Array) -> Array | float:
    """What converting to float64 leaves out."""
    if not is_wide_integer(array):
        return 0.0
    low = array & 0xFFFFFFFF
    remainder: Array = ((array - low).astype(np.float64) - array.astype(np.float64)) + low.astype(np.float64)
    return remainder


def have_exact_distance(a: Array, e: Array) -> bool:
    """Whether `integer_distance` is both needed and possible."""
    return (is_wide_integer(a) or is_wide_integer(e)) and (
        not dtypes.is_narrow(a.dtype) and not dtypes.is_narrow(e.dtype) and np.result_type(a, e).kind in "iu"
    )


def steps_between(a: Array, e: Array) -> Array:
    """How many representable values apart, in the actual dtype, to which a wider expected value is rounded."""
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
