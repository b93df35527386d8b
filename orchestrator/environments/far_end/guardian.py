"""A far end's entry point. It forks, and the parent half ends the other once the worker has gone.

It imports no numpy, whose threads would make the fork unsafe.
"""

import contextlib
import mmap
import os
import select
import shutil
import signal
import struct
import sys
import tempfile
import threading
import time

from orchestrator.environments.far_end import frames
from orchestrator.system import processes

LONGEST_WAIT = 3600  # Seconds without a word from the worker, after which its connection counts as dead.
_TICK, _GRACE_SECONDS = 0.1, 0.04


def _now() -> float:
    """The same in every process, and steady when a board sets its clock."""
    return time.clock_gettime(time.CLOCK_MONOTONIC)


class Limits:
    """Shared memory in which the server says what it must keep to."""

    _LAYOUT = struct.Struct("dq")

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, self._LAYOUT.size)
        self.set(LONGEST_WAIT)

    def set(self, seconds: float, most_bytes: int = 0) -> None:
        # Not `pack_into`, which first writes zeros: to the guardian, a deadline long past.
        self._memory[:] = self._LAYOUT.pack(_now() + seconds, most_bytes)

    def get(self) -> tuple[float, int]:
        deadline, most_bytes = self._LAYOUT.unpack_from(self._memory)
        return deadline, most_bytes


def main() -> None:
    # The stream gets descriptors of its own, so that nothing that a model prints or reads can touch it.
    requests, replies = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    scratch, limits = tempfile.mkdtemp(prefix="orchestrator-"), Limits()
    if (server := processes.fork_a_ward()) == 0:
        os.setpgid(0, 0)  # A model may signal its whole group.
        tempfile.tempdir = os.environ["TMPDIR"] = scratch
        try:
            from orchestrator.environments.far_end.server import serve
        except ImportError as error:
            sys.exit(f"{sys.executable} can't import what a far end needs, which is numpy: {error}")
        serve(requests, replies, limits)
        os._exit(0)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: processes.kill(server))
    obituary: dict[str, int] = {}
    threading.Thread(target=_watch, args=(requests, server, limits, obituary), daemon=True).start()
    obituary["exit_code"] = processes.outlive(server)
    processes.kill(-server)
    shutil.rmtree(scratch, ignore_errors=True)
    with contextlib.suppress(OSError), os.fdopen(replies, "wb") as stream:
        frames.send(stream, {"ended": obituary})
    sys.exit(0)


def _watch(requests: int, server: int, limits: Limits, obituary: dict[str, int]) -> None:
    hang_up = select.poll()
    hang_up.register(requests, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    while not hang_up.poll(1000 * _TICK):
        deadline, most_bytes = limits.get()
        if most_bytes and (used := processes.resident_bytes(processes.descendants())) > most_bytes:
            obituary["used_bytes"] = used
            break
        if _now() > deadline:  # A connection can die without a word.
            break
    else:
        time.sleep(_GRACE_SECONDS)  # An idle server ends by itself. A busy one is asked where it is.
        processes.kill(server, signal.SIGUSR1)
        time.sleep(_GRACE_SECONDS)
    processes.kill(server)
