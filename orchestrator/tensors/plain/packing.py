"""Convert tensors to raw bytes and `.npy` files. Types of two or four bits are packed, lowest bits first."""

import math
import re
from pathlib import Path

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType
from orchestrator.common.errors import DataError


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


def name_tensor_file(name: str, suffix: str) -> str:
    """Escape a tensor's name, which may hold slashes. Reading a folder undoes this."""
    return re.sub(r"[%/\\\x00-\x1f]|^\.", lambda match: f"%{ord(match[0]):02X}", name) + suffix


def write_plain(path: Path, array: Array) -> None:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        with path.open("wb") as file:
            np.save(file, make_savable(array), allow_pickle=False)
    elif suffix in (".bin", ".raw") and array.dtype != dtypes.TEXT:
        to_bytes(array).tofile(path)
    else:
        raise DataError(f"{dtypes.name_of(array.dtype)} of rank {array.ndim} can't be written as {suffix}; use .npz")


def make_savable(array: Array) -> Array:
    if array.dtype == dtypes.TEXT:
        return array.astype(str)
    return array.view(f"V{array.itemsize}") if dtypes.is_narrow(array.dtype) else array
