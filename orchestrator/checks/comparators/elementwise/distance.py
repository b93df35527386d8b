"""Measure how far apart two values of any dtypes are, without overflow and without losing digits."""

import functools

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType


def is_wide_integer(array: Array) -> bool:
    """Tell whether float64 may not hold its values."""
    return array.dtype.kind in "iu" and array.dtype.itemsize == 8


def as_float(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def measure_integer_gap(a: Array, e: Array) -> Array:
    """Return the exact distance as uint64: the larger less the smaller wraps back to the true difference."""
    distance: Array = np.maximum(a, e).astype(np.uint64) - np.minimum(a, e).astype(np.uint64)
    return distance


def round_up(distance: Array) -> Array:
    """Round uint64 up to float64, so that it exceeds a float64 bound exactly when the integer does."""
    nearest = distance.astype(np.float64)
    return np.where(_compute_remainder(distance) > 0, np.nextafter(nearest, np.inf), nearest)


def subtract(a: Array, e: Array) -> Array:
    """Return a − e in float64 or complex128, with the digits that 64-bit integers lose on the way there."""
    gap: Array = as_float(a) - as_float(e)
    if is_wide_integer(a) or is_wide_integer(e):
        gap += _compute_remainder(a) - _compute_remainder(e)
    return gap


def _compute_remainder(array: Array) -> Array | float:
    """Return what converting to float64 leaves out."""
    if not is_wide_integer(array):
        return 0.0
    low = array & 0xFFFFFFFF
    remainder: Array = ((array - low).astype(np.float64) - array.astype(np.float64)) + low.astype(np.float64)
    return remainder


def have_exact_distance(a: Array, e: Array) -> bool:
    """Tell whether `measure_integer_gap` is both needed and possible."""
    return (is_wide_integer(a) or is_wide_integer(e)) and (
        not dtypes.is_narrow(a.dtype) and not dtypes.is_narrow(e.dtype) and np.result_type(a, e).kind in "iu"
    )


def count_steps(a: Array, e: Array) -> Array:
    """Count the representable values between two, in the actual dtype, to which a wider expected one is rounded."""
    return measure_integer_gap(_to_ordinal(a), _to_ordinal(e.astype(a.dtype, copy=False)))


def _to_ordinal(values: Array) -> Array:
    """Return each value's place among those of its dtype, with both zeros at one place."""
    if dtypes.kind_of(values.dtype) == "int":
        return dtypes.widen(values)
    if values.itemsize == 1:
        return np.searchsorted(_list_values(values.dtype), values.astype(np.float64))
    bits = np.ascontiguousarray(values).view(f"i{values.itemsize}").astype(np.int64)
    magnitude = bits & (2 ** (8 * values.itemsize - 1) - 1)
    ordinal: Array = np.where(bits < 0, -magnitude, magnitude)
    return ordinal


@functools.cache
def _list_values(dtype: DType) -> Array:
    """List the values of a one-byte float, since those differ in where their sign, zero and NaN are."""
    codes = np.arange(2 ** dtypes.NARROW_BITS.get(dtypes.name_of(dtype), 8), dtype=np.uint8)
    return np.unique(codes.view(dtype).astype(np.float64))
