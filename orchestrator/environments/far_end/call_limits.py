"""A far end's server tells its guardian, in shared memory, how long a call may take and how much memory."""

import mmap
import struct
import time

LONGEST_WAIT = 3600  # After so many seconds without a word from the worker, its connection counts as dead.
_LAYOUT = struct.Struct("dq")


def _read_clock() -> float:
    """Read a clock that is the same in every process, and steady when a board sets its time."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


class CallLimits:
    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _LAYOUT.size)
        self.set(LONGEST_WAIT)

    def set(self, seconds: float, most_bytes: int = 0) -> None:
        # `pack_into` would first write zeros, which the guardian could read as a deadline long past.
        self._memory[:] = _LAYOUT.pack(_read_clock() + seconds, most_bytes)

    def get(self) -> tuple[float, int]:
        """Return the seconds that are left, and the most bytes."""
        deadline, most_bytes = _LAYOUT.unpack_from(self._memory)
        return deadline - _read_clock(), most_bytes
