"""A rule says how far off an element is, without overflow or lost digits, and how far off it may be."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import TEXT, Array, DType

NonFinite = Literal["reject", "match_inf", "match_all"]

# (d, |a|, |e|, constants) → (error, bound). Arithmetic only, so that one function serves numpy and numba.
Formula = Callable[[Any, Any, Any, tuple[float, float, float]], tuple[Any, Any]]

TINY = 1e-150  # Stands in for a bound of zero, so that error / bound still ranks the errors.
_SHRINK = 0.25  # Brings the difference of any two finite values, complex ones too, into range.


@dataclass(frozen=True, slots=True)
class Rule:
    formula: Formula
    absolute: float = 0.0  # The formula's first constant, in the units of the values.
    relative: float = 0.0  # Its second, a pure number.
    extra: float = 0.0
    cap: float = np.inf  # A mismatch with an error this large fails whatever the budget.
    distance: Callable[[Array, Array], Array] | None = None  # In place of |a − e|; float64, or uint64 if exact.
    nonfinite: NonFinite = "match_inf"

    @property
    def constants(self) -> tuple[float, float, float]:
        return self.absolute, self.relative, self.extra


def within_sum(d: Any, _a: Any, e: Any, constants: tuple[float, float, float]) -> tuple[Any, Any]:
    """Bound the distance itself, as most rules do."""
    return d, constants[0] + constants[1] * e


@dataclass(slots=True)
class Measured:
    """These flat arrays have an entry for each pair. Where a pair isn't finite, its `error` is zero."""

    error: Array
    bound: Array
    mismatch: Array
    unmatched: Array | None  # NaN or infinity without its match; None if every pair is finite.
    max_abs_error: float
    max_distance: float

    @property
    def score(self) -> Array:
        """Return how much of its bound each error takes."""
        score: Array = self.error / np.maximum(self.bound, TINY)
        return score if self.unmatched is None else np.where(self.unmatched, np.inf, score)


def measure(rule: Rule, a: Array, e: Array) -> Measured:
    """Apply a rule. Call it with numpy's warnings off: NaN and overflow are dealt with here."""
    if a.dtype == TEXT:
        differs = np.asarray(a != e, bool)
        return Measured(differs.astype(np.float64), np.zeros(len(a)), differs, None, 0, 0)
    wide_a, wide_e = as_float(a), as_float(e)
    if have_exact_distance(a, e):
        exact = measure_integer_gap(a, e)
        d, largest = round_up(exact), exact.max().item()
    else:
        has_wide = is_wide_integer(a) or is_wide_integer(e)
        d = np.abs(subtract(a, e) if has_wide else wide_a - wide_e)
        largest = d.max().item()
    size_a, size_e = np.abs(wide_a), np.abs(wide_e)
    constants: Any = rule.constants
    finite = unmatched = None
    if not largest < np.inf or wide_a.dtype.kind == "c" or wide_e.dtype.kind == "c":
        finite = np.isfinite(wide_a) & np.isfinite(wide_e)
        largest = d.max(where=finite, initial=0).item()
        scale = np.where(finite & np.isinf(np.maximum(d, np.maximum(size_a, size_e))), _SHRINK, 1.0)
        if scale.min() < 1 and rule.distance is None:
            d = np.where(scale < 1, np.abs(wide_a * scale - wide_e * scale), d)
            size_a, size_e = np.abs(wide_a * scale), np.abs(wide_e * scale)
            constants = (rule.absolute * scale, rule.relative, rule.extra)
        d, size_a, size_e = (np.where(finite, each, 0.0) for each in (d, size_a, size_e))
        if not finite.all():
            unmatched = ~finite & ~_mark_matches(rule.nonfinite, wide_a, wide_e)
    farthest = largest
    if rule.distance is not None:
        d = rule.distance(a, e)
        d = d if finite is None else np.where(finite, d, 0)
        farthest = d.max().item()
        d = round_up(d) if d.dtype.kind == "u" else d
    error, bound = rule.formula(d, size_a, size_e, constants)
    mismatch = ~(error <= bound)
    if unmatched is not None:
        mismatch |= unmatched
    return Measured(error, bound if np.ndim(bound) else np.full(len(a), bound), mismatch, unmatched, largest, farthest)


def _mark_matches(policy: NonFinite, a: Array, e: Array) -> Array:
    if policy == "reject":
        return np.zeros(len(a), bool)
    same: Array = a == e
    if policy == "match_all":
        real, imaginary = ((x == y) | (np.isnan(x) & np.isnan(y)) for x, y in ((a.real, e.real), (a.imag, e.imag)))
        same = real & imaginary
    return same


def is_wide_integer(array: Array) -> bool:
    """Tell whether float64 may not hold its values."""
    return array.dtype.kind in "iu" and array.dtype.itemsize == 8


def as_float(array: Array) -> Array:
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def measure_integer_gap(a: Array, e: Array) -> Array:
    """Return the exact distance as uint64: the larger less the smaller wraps back to the true difference."""
    distance: Array = np.maximum(a, e).astype(np.uint64) - np.minimum(a, e).astype(np.uint64)
    return distance


def measure_around(period: float, a: Array, e: Array) -> Array:
    """Return the distance on a circle, where values that lie a period apart are equal."""
    is_exact = have_exact_distance(a, e) and period.is_integer() and period < 2**64
    circle = np.uint64(period) if is_exact else period
    rest = (measure_integer_gap(a, e) if is_exact else np.abs(subtract(a, e))) % circle
    return np.asarray(np.minimum(rest, circle - rest))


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
