"""A side's captured tensors wait in a deleted file, since together they may be larger than memory."""

import tempfile
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType


class Entry(NamedTuple):
    offset: int
    dtype: DType
    shape: tuple[int, ...]
    size: int


class Recording(Mapping[str, Array]):
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the recording)
        self.entries: dict[str, Entry] = {}

    def add(self, name: str, value: object) -> None:
        """What isn't a tensor of numbers is passed over."""
        if isinstance(value, np.ndarray) and value.dtype != dtypes.TEXT:
            self.entries[name] = Entry(self._file.seek(0, 2), value.dtype, value.shape, value.size)
            self._file.write(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)

    def __getitem__(self, name: str) -> Array:
        offset, dtype, shape, _ = self.entries[name]
        self._file.seek(offset)
        self._file.readinto((value := np.empty(shape, dtype)).reshape(-1).view(np.uint8).data)
        return value

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)
