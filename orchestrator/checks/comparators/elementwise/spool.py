"""Hold the bytes that a check gathers. A case may have thousands of checks, so most bytes wait on disk."""

import contextlib
import tempfile

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.system.mapped_files import map_bytes, release_pages

_IN_MEMORY = 1 << 18
_NOTHING: Array = np.empty(0, np.uint8)


class Spool:
    def __init__(self) -> None:
        self._stored = _NOTHING  # A map of a deleted file, which no crash can leave behind.
        self._recent = bytearray()

    def write(self, data: bytes) -> None:
        self._recent += data
        if len(self._recent) < _IN_MEMORY:
            return
        # With no room on disk, they stay in memory.
        with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
            file.writelines([self._stored.data, self._recent])
            file.flush()
            self._stored, self._recent = map_bytes(file), bytearray()

    def read(self) -> bytes:
        data = b"".join([self._stored.data, self._recent])
        release_pages(self._stored)
        return data
