"""Sum squares and products without overflow or underflow, for cosine and signal-to-noise."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from orchestrator.checks.numerics.threaded_chunks import Scratch, dot_rows
from orchestrator.common.dtypes import Array

# A plain sum within these bounds has lost nothing that matters to underflow, and two of them can be multiplied.
_SMALLEST, _LARGEST = 1e-150, 1e150
_SMALLEST_IN_FLOAT32 = 1e-24
_FLOAT32_PAYS_FROM = 1 << 17


class NotFinite(Exception):
    pass


def widen_pair(scratch: Scratch, a: Array, e: Array) -> tuple[Array, Array]:
    """Copy both to float64, with a complex number as its two parts."""
    wide = np.complex128 if "c" in (a.dtype.kind, e.dtype.kind) else np.float64
    return scratch.copy("actual", a, wide).view(np.float64), scratch.copy("expected", e, wide).view(np.float64)


class Gap(NamedTuple):
    values: Array  # The output less what is expected.
    signal: Array  # Each row's sum of squares: of what is expected…
    noise: Array  # …and of the gap.


def subtract_in_float32(scratch: Scratch, a: Array, e: Array) -> Gap | None:
    """Subtract large matrices of float32, where widening would take most of the time. The sums have six digits.

    Return None for other matrices, and where a sum is out of range.
    """
    if not (a.dtype == e.dtype == np.float32 and a.size >= _FLOAT32_PAYS_FROM):
        return None
    gap = np.subtract(a, e, out=scratch.like("gap", a, np.float32))
    signal, noise = dot_rows(e, e), dot_rows(gap, gap)
    is_in_range = np.isfinite(signal + noise).all() and signal.min() > _SMALLEST_IN_FLOAT32
    if is_in_range and (noise.min() > _SMALLEST_IN_FLOAT32 or not gap[noise <= _SMALLEST_IN_FLOAT32].any()):
        return Gap(gap, signal, noise)
    return None


def is_safe(sums: Array) -> Array:
    return np.asarray((abs(sums) > _SMALLEST) & (abs(sums) < _LARGEST))


def normalise(values: Array) -> tuple[Array, Array]:
    """Scale each row exactly, by a power of two, to a peak near 1. Return the rows and those powers."""
    peaks = np.abs(values).max(axis=-1, keepdims=True)
    if not np.isfinite(peaks).all():
        raise NotFinite
    powers = np.frexp(peaks)[1]
    return np.ldexp(values, -powers), powers


def dot(x: Array, y: Array) -> Fraction:
    """Return two vectors' product as a fraction, which has the range that the sum of many chunks may need."""
    plain = dot_rows(x[None], y[None])[0]
    if is_safe(plain) or (plain == 0 and not (x.any() and y.any())):
        return Fraction(plain)
    (x, x_power), (y, y_power) = normalise(x), normalise(y)
    return Fraction(dot_rows(x[None], y[None])[0]) * Fraction(2) ** int(x_power.item() + y_power.item())


def to_decibels(signal: Fraction, noise: Fraction) -> float:
    if not noise:
        return math.inf
    if not signal:
        return -math.inf
    ratio = signal / noise
    if 1e-300 < ratio < 1e300:
        return 10 * math.log10(ratio)
    return 10 * (math.log10(ratio.numerator) - math.log10(ratio.denominator))
