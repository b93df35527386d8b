"""Convert tensors to and from raw bytes. Types of two or four bits are packed, lowest bits first."""

import math

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType


def count_per_byte(dtype: DType) -> int:
    return max(8 // dtypes.NARROW_BITS.get(dtypes.name_of(dtype), 8), 1)


def count_bytes(dtype: DType, elements: int) -> int:
    return -(-elements // count_per_byte(dtype)) * dtype.itemsize


def to_bytes(array: Array) -> Array:
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    count = count_per_byte(array.dtype)
    if count == 1:
        return raw
    shifts, mask = _lay_out_bits(count)
    padded = np.pad(raw & mask, (0, -len(raw) % count)).reshape(-1, count)
    packed: Array = np.bitwise_or.reduce(padded << shifts, axis=1)
    return packed


def from_bytes(raw: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    """Unpack a tensor. It is a view of `raw` where nothing is packed."""
    if (count := count_per_byte(dtype)) > 1:
        shifts, mask = _lay_out_bits(count)
        raw = ((raw[:, None] >> shifts) & mask).reshape(-1)[: math.prod(shape)]
    return raw.view(dtype).reshape(shape)


def _lay_out_bits(count: int) -> tuple[Array, int]:
    bits = 8 // count
    return np.arange(0, 8, bits, dtype=np.uint8), 2**bits - 1
