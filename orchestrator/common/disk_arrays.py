"""An array that may outgrow the memory lies in a deleted file, and only what was read last stays resident.

Code that walks a whole tensor takes it in pieces, and calls `note_reading` before each one.
"""

from __future__ import annotations

import math
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from orchestrator.common.mapped_files import FileMap, find_map

if TYPE_CHECKING:
    from orchestrator.common.dtypes import Array, DType

_PIECE, _MOST_RESIDENT = 1 << 20, 4 << 20
_READ_LATE = 64 << 20  # Another thread may have gone on reading a piece nearby after that was given back.


class _DiskMap(FileMap):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, is_shared=True)
        self._read, self._low, self._high = 0, self.stop, self.start

    def note_reading(self, piece: Array) -> None:
        low, high = np.lib.array_utils.byte_bounds(piece)
        if self._read >= _MOST_RESIDENT:
            self.release(self._low - _READ_LATE, self._high + _READ_LATE)
            self._read, self._low, self._high = 0, low, high
        self._read, self._low, self._high = self._read + piece.nbytes, min(self._low, low), max(self._high, high)


class DiskWriter:
    """It fills an array of zeros, which must not be empty. Parts that are never written take no room."""

    def __init__(self, shape: tuple[int, ...], dtype: DType) -> None:
        self.shape, self._dtype = shape, dtype
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (`finish` closes it)
        self._file.truncate(math.prod(shape) * dtype.itemsize)

    def write(self, start: int, values: Array) -> None:
        """Write values from a flat index on. A full disk raises an error here, where a map would crash."""
        offset = start * self._dtype.itemsize
        for (piece,) in iter_pieces(values):
            offset = write_at(self._file.fileno(), np.ascontiguousarray(piece, self._dtype).tobytes(), offset)

    def finish(self) -> Array:
        with self._file:
            return np.asarray(_DiskMap(self._file.fileno())).view(self._dtype).reshape(self.shape)


def write_at(descriptor: int, data: bytes, offset: int) -> int:
    """Write all of the data, and return where it ends."""
    end = offset + len(data)
    while offset < end:
        offset += os.pwrite(descriptor, memoryview(data)[offset - end :], offset)
    return end


def join_on_disk(pieces: Iterable[Array], shape: tuple[int, ...], dtype: DType) -> Array:
    """Return an array that holds the pieces' values one after another."""
    writer, start = DiskWriter(shape, dtype), 0
    for piece in pieces:
        writer.write(start, piece)
        start += piece.size
    return writer.finish()


def is_on_disk(value: Any) -> bool:
    """Tell whether it is such an array, and too large to copy into memory."""
    return isinstance(find_map(value), _DiskMap) and value.nbytes > _PIECE


def note_reading(piece: Array) -> Array:
    """Return a view that is about to be read. If it lies on disk, earlier ones give back their memory."""
    if isinstance(whole := find_map(piece), _DiskMap) and piece.size:
        whole.note_reading(piece)
    return piece


def iter_pieces(*arrays: Array) -> Iterator[list[Array]]:
    """Cut arrays of one shape alike, and in order. Arrays that are all in memory come whole."""
    if not any(map(is_on_disk, arrays)):
        yield [note_reading(array) for array in arrays]
        return
    count, size = len(arrays[0]), max(array.nbytes for array in arrays)
    step = _PIECE * count // size
    for start in range(0, count, step or 1):
        yield from iter_pieces(*(array[start : start + step] if step else array[start] for array in arrays))
