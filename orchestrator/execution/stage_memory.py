"""A worker notes its stage in shared memory, which the parent reads when it likes, even after a crash."""

import mmap
import struct
from enum import IntEnum
from typing import NamedTuple

from orchestrator.execution.journal import Journal

STAGE_MEMORY_BYTES = 2**21  # It holds the journal of the longest sweep too. Only what is used takes room.


class Clock(IntEnum):
    """A clock stands for the limit that a stage counts against."""

    START = 0  # It runs while a worker starts or imports a runtime.
    CASE = 1  # `timeout`
    SETUP = 2  # `--setup-timeout`, anew for each download or build.


class Progress(NamedTuple):
    stage: str
    clock: int = Clock.START
    pid: int = 0
    setups: int = 0  # So many downloads and builds have begun.
    done: int = 0  # So many samples are done.
    total: int = 0  # It is 0 where the number of samples isn't known.


class StageMemory:
    _LAYOUT = struct.Struct("64p5q")

    def __init__(self, fd: int) -> None:
        self._memory = mmap.mmap(fd, STAGE_MEMORY_BYTES)
        self.journal = Journal(self._memory, self._LAYOUT.size)

    def write(self, stage: str, clock: Clock, pid: int = 0, setups: int = 0, done: int = 0, total: int = 0) -> None:
        self._LAYOUT.pack_into(self._memory, 0, stage.encode(), clock, pid, setups, done, total)

    def read(self) -> Progress:
        stage, *numbers = self._LAYOUT.unpack_from(self._memory)
        return Progress(stage.decode(errors="replace"), *numbers)
