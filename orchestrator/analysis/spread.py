"""Measure how far one run's outputs lie from another's, and propose the checks that this calls for."""

import decimal
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator.checks.comparators.elementwise.rule import as_float, subtract
from orchestrator.checks.numerics.chunks import iter_chunks
from orchestrator.checks.selection import expand_region
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType

MARGIN = 4
FAR_OUTSIDE = 5  # An error of this many proposed bounds isn't honest.
_MARGIN_IF_COARSE = 2


@dataclass
class Spread:
    """A spread covers one output, over every batch. Only finite pairs are measured."""

    region: str | None = None
    dtype: DType | None = None
    max_abs_error: float = 0.0
    peak: float = 0.0  # Only values that differ count: a mask of -1e9 on both sides says nothing of rounding.
    typical: float = 0.0
    noise: float = 0.0
    signal: float = 0.0
    incomparable: bool = False  # The shapes or texts differ, or one side has NaN.

    def add(self, actual: Any, expected: Any, judged: Array | None = None) -> None:
        """`judged` starts their shape, and is false where they may differ."""
        if judged is not None and getattr(expected, "shape", None) == actual.shape:
            actual = np.where(judged.reshape(judged.shape + (1,) * (actual.ndim - judged.ndim)), actual, expected)
        if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
            for pair in zip(actual, expected, strict=True):
                self.add(*pair)
        elif isinstance(actual, dict) and isinstance(expected, dict):
            self.incomparable |= len(actual) != len(expected)
            for (_, own), (_, other) in zip(dtypes.sort_by_key(actual), dtypes.sort_by_key(expected), strict=False):
                self.add(own, other)
        elif not (isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)):
            return
        elif actual.shape != expected.shape or dtypes.TEXT in (actual.dtype, expected.dtype):
            self.incomparable |= not np.array_equal(actual, expected)
        else:
            self.dtype = find_coarser(actual.dtype, expected.dtype)
            if self.region is not None:
                index = expand_region(self.region, actual.shape)
                actual, expected = actual[*index, ...], expected[*index, ...]
            with np.errstate(all="ignore"):
                for a, e in iter_chunks(actual, expected):
                    self._add_numbers(a, e)

    def _add_numbers(self, a: Array, e: Array) -> None:
        gap, size = np.abs(subtract(a, e)), np.abs(as_float(e))
        finite = np.isfinite(gap)
        self.incomparable |= bool((~finite & (as_float(a) != as_float(e)) & ~(np.isnan(a) & np.isnan(e))).any())
        gap, size = gap[finite], size[finite]
        self.max_abs_error = max(self.max_abs_error, float(gap.max(initial=0)))
        self.peak = max(self.peak, float(size.max(where=gap > 0, initial=0)))
        if not self.typical and size.any():
            self.typical = 4 * float(np.quantile(size[size > 0], 0.25))
        self.noise += float(np.square(gap).sum())
        self.signal += float(np.square(size).sum())

    @property
    def relative(self) -> float:
        """This is ‖a − e‖ / ‖e‖ or, against zeros, ‖a − e‖ itself."""
        return math.inf if self.incomparable else math.sqrt(self.noise / (self.signal or 1))

    @property
    def rounding(self) -> float:
        """Another machine may differ by this much, even where the runs here agree to the bit."""
        if self.dtype is None or dtypes.kind_of(self.dtype) not in ("float", "complex"):
            return 0.0
        return float(dtypes.get_float_info(self.dtype).eps) * (self.peak or self.typical)


def find_coarser(actual: DType, expected: DType) -> DType:
    """Return the one of two float types that rounds more, or else the expected type."""
    if {dtypes.kind_of(actual), dtypes.kind_of(expected)} <= {"float", "complex"}:
        return max(expected, actual, key=lambda each: float(dtypes.get_float_info(each).eps))
    return expected


def measure_spread(actual: Any, expected: Any, judged: Array | None = None) -> Spread:
    spread = Spread()
    spread.add(actual, expected, judged)
    return spread


def compute_honest_bound(spread: Spread) -> float:
    bound = MARGIN * max(spread.max_abs_error, spread.rounding)
    return float(decimal.Context(prec=2, rounding=decimal.ROUND_UP).create_decimal(repr(bound)))


def propose_coarse_check(own: Spread, honest: Spread) -> dict[str, Any] | None:
    """In integers or a narrow float, a few steps at the peak hide any fault. Return a check that shows it, if any."""
    if own.dtype is None or (own.dtype.itemsize > 2 and dtypes.kind_of(own.dtype) != "int"):
        return None
    step = float(dtypes.get_float_info(own.dtype).eps) if dtypes.kind_of(own.dtype) == "float" else 0
    if not 0 < (most := _MARGIN_IF_COARSE * max(honest.relative, step)) < own.relative:
        return None
    return {"mode": "snr", "min_db": math.ceil(-20 * math.log10(most))}


def propose_lossy_check(spread: Spread) -> dict[str, Any] | None:
    """Allow a model that is meant to differ twice the noise that it has now."""
    if not 0 < spread.relative < 0.5:
        return None
    return {"mode": "snr", "min_db": math.floor(-20 * math.log10(2 * spread.relative))}
