"""Write one tensor as `.npy` or as raw bytes, with nothing but numpy."""

import re
from pathlib import Path

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.tensors.plain import packing


def name_tensor_file(name: str, suffix: str) -> str:
    """Escape a tensor's name, which may hold slashes. Reading a folder undoes this."""
    return re.sub(r"[%/\\\x00-\x1f]|^\.", lambda match: f"%{ord(match[0]):02X}", name) + suffix


def write_plain(path: Path, array: Array) -> None:
    suffix = path.suffix.lower()
    if suffix == ".npy":
        with path.open("wb") as file:
            np.save(file, make_savable(array), allow_pickle=False)
    elif suffix in (".bin", ".raw") and array.dtype != dtypes.TEXT:
        packing.to_bytes(array).tofile(path)
    else:
        raise DataError(f"{dtypes.name_of(array.dtype)} of rank {array.ndim} can't be written as {suffix}; use .npz")


def make_savable(array: Array) -> Array:
    if array.dtype == dtypes.TEXT:
        return array.astype(str)
    return array.view(f"V{array.itemsize}") if dtypes.is_narrow(array.dtype) else array
