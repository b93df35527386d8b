"""`Tensor.to` would pack a tensor's elements. This takes them to a device with the memory around them."""

from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array

_ALIGNMENT = 64


def lies_in_a_buffer(value: Array) -> bool:
    """Tell whether it has been laid out in a larger buffer, with room before its start."""
    if not (isinstance(base := value.base, np.ndarray) and base.ndim == 1 and base.dtype.kind == "u" and value.size):
        return False
    return base.flags.owndata and value.ctypes.data >= base.ctypes.data + _ALIGNMENT


class DeviceCopy:
    def __init__(self, torch: Any, value: Array, device: Any) -> None:
        buffer = np.asarray(value.base).view(np.uint8)
        buffer = buffer[-buffer.ctypes.data % _ALIGNMENT :]
        buffer = buffer[: len(buffer) - len(buffer) % value.itemsize]
        self._here = torch.from_numpy(buffer)
        self._there = self._here.to(device, copy=True)
        steps = [stride // value.itemsize for stride in value.strides]
        start = (value.ctypes.data - buffer.ctypes.data) // value.itemsize
        self.tensor = self._there.view(getattr(torch, dtypes.name_of(value.dtype))).as_strided(
            value.shape, steps, start
        )

    def copy_back(self) -> None:
        """Bring back what the model has written, to the tensor or around it."""
        self._here.copy_(self._there)
