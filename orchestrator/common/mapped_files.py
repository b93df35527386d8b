"""A file is mapped as an array that holds no descriptor, and takes memory only while it is being read.

Before Python 3.13, `mmap` keeps a descriptor for each map, and a dump has more files than a process may open.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import weakref
from typing import IO, TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from orchestrator.common.dtypes import Array

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.mmap.restype = ctypes.c_void_p
_LIBC.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
_LIBC.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
_LIBC.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_FAILED = ctypes.c_void_p(-1).value
_READ_AROUND = 2 << 20  # With a page that is read, the system may bring in its neighbours.


class FileMap:
    """A map lasts as long as any array that views it. Only a shared one can be written to, and so changes its file."""

    def __init__(self, descriptor: int, *, is_shared: bool = False) -> None:
        size = os.fstat(descriptor).st_size
        how = (mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED) if is_shared else (mmap.PROT_READ, mmap.MAP_PRIVATE)
        address = _LIBC.mmap(None, size, *how, descriptor, 0)
        if address == _FAILED:
            raise OSError(code := ctypes.get_errno(), os.strerror(code))
        weakref.finalize(self, _LIBC.munmap, address, size).atexit = False
        self.start, self.stop = address, address + size
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, not is_shared)}

    def release(self, start: int, stop: int) -> None:
        """Give back the pages between two addresses."""
        start = max(start - start % mmap.PAGESIZE - _READ_AROUND, self.start)
        _LIBC.madvise(start, max(min(stop + _READ_AROUND, self.stop) - start, 0), mmap.MADV_DONTNEED)


def map_bytes(file: IO[bytes]) -> Array:
    """Map a file that is not empty. It may be closed and deleted afterwards."""
    return np.asarray(FileMap(file.fileno()))


def find_map(value: object) -> FileMap | None:
    while isinstance(value, np.ndarray):
        value = value.base
    return value if isinstance(value, FileMap) else None


def is_mapped(value: object) -> bool:
    return find_map(value) is not None


def release_pages(value: object) -> None:
    """Give back a mapped array's pages, which count as this process's memory. The array can still be read."""
    if isinstance(value, np.ndarray) and value.size and (whole := find_map(value)):
        whole.release(*np.lib.array_utils.byte_bounds(value))
