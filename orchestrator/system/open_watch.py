"""Linux can tell which of some files were opened, by any process and by native code too."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Iterable

_OPENED, _ONCE = 0x20, 0x80000000
_EVENT = struct.Struct("iIII")


class OpenWatch:
    """The watch is on the files as they are now, and not on others that take their places."""

    def __init__(self, files: Iterable[str]) -> None:
        libc = ctypes.CDLL(None)
        self._events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if hasattr(libc, "inotify_init1") else -1
        self._files: dict[int, list[str]] = {}  # A watch → the names of its file. Those under -1 have none.
        for file in files:
            mask = ctypes.c_uint32(_OPENED | _ONCE)
            watch = libc.inotify_add_watch(self._events, os.fsencode(file), mask) if self._events >= 0 else -1
            self._files.setdefault(watch, []).append(file)
        self.unwatched, self._opened = set(self._files.get(-1, ())), set[str]()

    def list_opened(self) -> set[str]:
        """List the files that were opened so far."""
        with contextlib.suppress(BlockingIOError):
            while self._events >= 0:
                for watch, mask, _, _ in _EVENT.iter_unpack(os.read(self._events, 4096 * _EVENT.size)):
                    if watch == -1:  # Events were lost.
                        self.unwatched.update(*self._files.values())
                    elif mask & _OPENED:
                        self._opened.update(self._files[watch])
        return self._opened

    def close(self) -> None:
        if self._events >= 0:
            os.close(self._events)
