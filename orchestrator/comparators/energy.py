"""Sums of squares and products that neither overflow nor underflow, for cosine and signal-to-noise."""

import math
from fractions import Fraction

import numpy as np

from orchestrator.comparators.elementwise.distance import as_float
from orchestrator.dtypes import Array


def as_real(values: Array) -> Array:
    """float64, with a complex number as its two parts."""
    wide = as_float(values)
    return np.ascontiguousarray(wide).view(np.float64) if wide.dtype.kind == "c" else wide


def real_pair(a: Array, e: Array) -> tuple[Array, Array]:
    if "c" in (a.dtype.kind, e.dtype.kind):
        a, e = as_float(a).astype(np.complex128), as_float(e).astype(np.complex128)
    return as_real(a), as_real(e)


def normalised(values: Array) -> tuple[Array, Array]:
    """Each row scaled exactly, by a power of two, to a peak near 1; and those powers."""
    powers = np.frexp(np.abs(values).max(axis=-1, keepdims=True))[1]
    return np.ldexp(values, -powers), powers


def dot(x: Array, y: Array) -> Fraction:
    """Of two finite vectors. A fraction has the range that the sum of many chunks may need."""
    (x_scaled, x_power), (y_scaled, y_power) = (normalised(x),) * 2 if x is y else (normalised(x), normalised(y))
    return Fraction(float(np.sum(x_scaled * y_scaled))) * Fraction(2) ** int(x_power.item() + y_power.item())


def decibels(signal: Fraction, noise: Fraction) -> float:
    if not noise:
        return math.inf
    if not signal:
        return -math.inf
    ratio = signal / noise
    if 1e-300 < ratio < 1e300:
        return 10 * math.log10(ratio)
    return 10 * (math.log10(ratio.numerator) - math.log10(ratio.denominator))
