"""|a − e| for any two dtypes, without overflow and without losing digits."""

import numpy as np

from orchestrator import dtypes
from orchestrator.dtypes import Array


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
