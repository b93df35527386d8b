"""Sums of squares and products that neither overflow nor underflow, for cosine and signal-to-noise."""

import math
from fractions import Fraction

import numpy as np

from orchestrator.comparators.sweep import Scratch, row_dots
from orchestrator.dtypes import Array

# A plain sum within these bounds has lost nothing that matters to underflow, and two of them can be multiplied.
_SMALLEST, _LARGEST = 1e-150, 1e150


class NotFinite(Exception):
    pass


def real_pair(scratch: Scratch, a: Array, e: Array) -> tuple[Array, Array]:
    """Copies in float64, with a complex number as its two parts."""
    wide = np.complex128 if "c" in (a.dtype.kind, e.dtype.kind) else np.float64
    return scratch.copy("actual", a, wide).view(np.float64), scratch.copy("expected", e, wide).view(np.float64)


def is_safe(sums: Array) -> Array:
    return np.asarray((abs(sums) > _SMALLEST) & (abs(sums) < _LARGEST))


def normalised(values: Array) -> tuple[Array, Array]:
    """Each row scaled exactly, by a power of two, to a peak near 1; and those powers."""
    peaks = np.abs(values).max(axis=-1, keepdims=True)
    if not np.isfinite(peaks).all():
        raise NotFinite
    powers = np.frexp(peaks)[1]
    return np.ldexp(values, -powers), powers


def dot(x: Array, y: Array) -> Fraction:
    """Of two vectors. A fraction has the range that the sum of many chunks may need."""
    plain = row_dots(x[None], y[None])[0]
    if is_safe(plain) or (plain == 0 and not (x.any() and y.any())):
        return Fraction(plain)
    (x, x_power), (y, y_power) = normalised(x), normalised(y)
    return Fraction(row_dots(x[None], y[None])[0]) * Fraction(2) ** int(x_power.item() + y_power.item())


def decibels(signal: Fraction, noise: Fraction) -> float:
    if not noise:
        return math.inf
    if not signal:
        return -math.inf
    ratio = signal / noise
    if 1e-300 < ratio < 1e300:
        return 10 * math.log10(ratio)
    return 10 * (math.log10(ratio.numerator) - math.log10(ratio.denominator))
