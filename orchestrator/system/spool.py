"""A case may have thousands of checks that each gather evidence until it ends, so that evidence waits on disk."""

import contextlib
import os
import tempfile
import threading
import weakref
from typing import NamedTuple

import numpy as np

from orchestrator.common.disk_arrays import write_at
from orchestrator.common.dtypes import Array, DType

_IN_MEMORY, _COST_OF_AN_ARRAY = 1 << 15, 128


class _SharedFile:
    """All spools append to one deleted file, which takes one descriptor and which no crash can leave behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it is closed with this object)
        self._end, self._lock = 0, threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, data: bytes) -> int:
        with self._lock:
            offset, self._end = self._end, write_at(self._file.fileno(), data, self._end)
        return offset

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, offset)


_IN_USE: "weakref.WeakSet[_SharedFile]" = weakref.WeakSet()  # The file goes with the last spool that needs it.


class _Stored(NamedTuple):
    file: _SharedFile
    offset: int
    size: int


class Spool:
    """It gathers flat arrays of one dtype, and takes over each one that it is given."""

    def __init__(self, dtype: DType) -> None:
        self._dtype, self._may_store = dtype, not dtype.hasobject
        self._stored: list[_Stored] = []
        self._recent: list[Array] = []
        self._recent_bytes = 0

    def append(self, values: Array) -> None:
        self._recent.append(values)
        self._recent_bytes += values.nbytes + _COST_OF_AN_ARRAY
        if self._may_store and self._recent_bytes > _IN_MEMORY:
            self._may_store = False  # With no room on disk, the rest stays in memory.
            with contextlib.suppress(OSError):
                self._store()
                self._may_store = True

    def _store(self) -> None:
        file, data = next(iter(_IN_USE), None) or _SharedFile(), b"".join(each.tobytes() for each in self._recent)
        _IN_USE.add(file)
        self._stored.append(_Stored(file, file.append(data), len(data)))
        self._recent, self._recent_bytes = [], 0

    def read(self) -> Array:
        parts = [np.frombuffer(file.read(offset, size), self._dtype) for file, offset, size in self._stored]
        parts += self._recent
        return parts[0] if len(parts) == 1 else np.concatenate(parts or [np.empty(0, self._dtype)])
