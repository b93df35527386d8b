"""Generate constant and random tensors."""

import hashlib
import math
from dataclasses import dataclass

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType, Value
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape
from orchestrator.specs.tensor_specs import MOST_GENERATED_BYTES, TensorSpec
from orchestrator.tensors.plain.signature import TensorInfo
from orchestrator.tensors.sources import Extent, Source

_DRAWN_AT_ONCE = 1 << 18


@dataclass(kw_only=True)
class Synthetic(Source):
    spec: TensorSpec
    name: str
    _state: np.random.RandomState | None = None

    @property
    def natural_dtype(self) -> DType | None:
        if self.dtype is not None:
            return self.dtype
        return np.dtype(np.float64) if self.spec.random else dtypes.infer_dtype(np.array(self.spec.fill, dtypes.TEXT))

    @property
    def extent(self) -> Extent:
        return Extent.NOTHING if self.shape is None or -1 in self.shape else Extent.SHAPE

    def _find_shape(self, like: TensorInfo) -> tuple[int, ...]:
        shape = list((like.shape or ()) if self.shape is None else self.shape)
        if self.shape is None and like.shape is None:
            raise DataError("its shape is unknown; state `shape`")
        sizes = []
        for axis, size in enumerate(shape):
            if size == -1 and like.shape is not None and len(like.shape) == len(shape):
                size = like.shape[axis]
            if not isinstance(size, int) or size < 0:
                named = f"{size!r}" if isinstance(size, str) else f"{axis}"
                raise DataError(f"dimension {named} of {format_shape(like.shape or shape)} is open; state `shape`")
            sizes.append(size)
        return tuple(sizes)

    def _read(self, like: TensorInfo, rows: slice | None) -> Value:
        dtype, shape = self._choose_dtype(like), self._find_shape(like)
        if rows is not None:
            shape = (len(range(shape[0])[rows]), *shape[1:])
        if math.prod(shape) * dtype.itemsize > MOST_GENERATED_BYTES:
            raise DataError(f"the shape {format_shape(shape)} is past the limit of 8 GiB for a generated tensor")
        if self.spec.random is None:
            return np.broadcast_to(self._convert(np.array(self.spec.fill, dtypes.TEXT), like), shape)
        if self._state is None or rows is None or rows.start == 0:
            # numpy never changes what RandomState draws, and goldens depend on that.
            digest = hashlib.sha256(f"{self.spec.seed}:{self.name}".encode()).digest()
            self._state = np.random.RandomState(np.random.PCG64(int.from_bytes(digest[:16])))
        width = max(shape[-1], 1) if self.spec.random == "softmax" and shape else 1
        result = np.empty(shape, dtype)
        flat, step = result.reshape(-1), max(_DRAWN_AT_ONCE // width, 1) * width
        for start in range(0, result.size, step):
            flat[start : start + step] = _draw(self.spec, self._state, dtype, min(step, result.size - start), width)
        return result


def _draw(spec: TensorSpec, state: np.random.RandomState, dtype: DType, count: int, width: int) -> Array:
    kind = dtypes.kind_of(dtype)
    if kind == "str":
        raise DataError("text can't be random")
    if kind == "complex":
        return _draw_reals(spec, state, 2 * count, width).view(np.complex128)
    if kind == "float":
        values = dtypes.convert(_draw_reals(spec, state, count, width), dtype)
        if spec.random == "uniform":  # Rounding to a narrow type may have reached the exclusive end.
            low, high = _get_bounds(spec)
            values[values.astype(np.float64) >= high] = low
        return values
    if kind == "int" and (spec.low is None or spec.high is None):
        raise DataError(f"random integers need `low` and `high` (exclusive), and the dtype here is {dtype}")
    low, high = math.ceil(spec.low or 0), math.ceil(2 if spec.high is None else spec.high)
    if low >= high:
        raise DataError("no whole number lies between `low` and `high`")
    dtypes.convert(np.array([low, high - 1], dtypes.TEXT), dtype)
    if spec.random == "uniform":
        return state.randint(low, high, count, np.uint64 if high > 2**63 else np.int64).astype(dtype)
    return np.floor(_draw_reals(spec, state, count, width)).clip(low, high - 1).astype(np.int64).astype(dtype)


def _get_bounds(spec: TensorSpec) -> tuple[float, float]:
    low, high = spec.low or 0, 1 if spec.high is None else spec.high
    if low >= high:
        raise DataError(f"`low` ({low}) must be below `high` ({high})")
    return low, high


def _draw_reals(spec: TensorSpec, state: np.random.RandomState, count: int, width: int) -> Array:
    if spec.random in ("normal", "laplace"):
        centre, spread = 0.0, 1.0
        if spec.low is not None and spec.high is not None:
            centre, spread = (spec.low + spec.high) / 2, (spec.high - spec.low) / 6
        draw = state.normal if spec.random == "normal" else state.laplace
        values = draw(centre if spec.mean is None else spec.mean, spec.std or spec.scale or spread, count)
        return values.clip(-np.inf if spec.low is None else spec.low, np.inf if spec.high is None else spec.high)
    if spec.random in ("uniform", "beta", "triangular"):
        low, high = _get_bounds(spec)
        if spec.random == "beta":
            return low + (high - low) * state.beta(spec.alpha or 2, spec.beta or 2, count)
        if spec.random == "uniform":
            return state.uniform(low, high, count)
        return state.triangular(low, (low + high) / 2, high, count)
    unbounded = spec.low is None and spec.high is None
    x = state.standard_normal(count) if unbounded else state.uniform(*_get_bounds(spec), count)
    if spec.random == "softmax":
        rows = x.reshape(-1, width)
        powers = np.exp(rows - rows.max(axis=1, keepdims=True))
        return np.ravel(powers / powers.sum(axis=1, keepdims=True))
    if spec.random == "relu":
        return np.maximum(x, 0)
    return np.tanh(x) if spec.random == "tanh" else np.asarray((1 + np.tanh(x / 2)) / 2)
