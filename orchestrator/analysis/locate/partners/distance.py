"""Measure how far two inner tensors lie apart, in the places that can matter."""

import math

import numpy as np

from orchestrator.analysis.spread import Spread, measure_spread
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array

# An attention mask adds -10,000, the lowest float or -inf to some scores. Their size would hide the others' error.
MASKED = -9000.0


class Ruler:
    def __init__(self, real_tokens: Array | None = None) -> None:
        """`real_tokens` is false at the padding, if the case leaves that out. Right models differ there."""
        self._real = None if real_tokens is None or real_tokens.all() else real_tokens

    def measure(self, actual: Array, expected: Array) -> Spread:
        if actual.shape != expected.shape:
            return measure_spread(actual, expected)
        actual, expected = self.drop_padding(actual), self.drop_padding(expected)
        if not (actual.size and dtypes.kind_of(actual.dtype) == dtypes.kind_of(expected.dtype) == "float"):
            return measure_spread(actual, expected)
        actual, expected = dtypes.widen(actual).reshape(-1), dtypes.widen(expected).reshape(-1)
        with np.errstate(all="ignore"):
            if not expected.min() >= MASKED and not (masked := (actual < MASKED) & (expected < MASKED)).all():
                actual, expected = actual[~masked], expected[~masked]
            gap = np.abs(np.subtract(actual, expected, dtype=np.result_type(actual, expected, np.float32)))
            noise, signal = (float(np.einsum("i,i", each, each, dtype=np.float64)) for each in (gap, expected))
        if not math.isfinite(noise + signal):
            return measure_spread(actual, expected)
        return Spread(max_abs_error=float(gap.max()), noise=noise, signal=signal)

    def drop_padding(self, value: Array) -> Array:
        """Return only the real tokens of a tensor that goes by token, or by head and token."""
        if (real := self._real) is None or value.ndim < 2:
            return value
        if value.ndim == 4 and (value.shape[0], value.shape[2]) == real.shape:
            value = value.swapaxes(1, 2)
        if value.shape[:2] == real.shape:
            return np.asarray(value[real])
        return np.asarray(value[real.reshape(-1)]) if len(value) == real.size else value
