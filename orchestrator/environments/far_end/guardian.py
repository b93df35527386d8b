"""A far end starts here. It forks, and the parent half ends the other once the worker has gone.

It imports no numpy, whose threads would make the fork unsafe.
"""

import contextlib
import os
import select
import shutil
import signal
import sys
import tempfile
import threading
import time

from orchestrator.environments.far_end import frames
from orchestrator.environments.far_end.call_limits import CallLimits
from orchestrator.system import processes

_TICK, _GRACE_SECONDS = 0.1, 0.04


def main() -> None:
    # The stream gets descriptors of its own, so that nothing that a model prints or reads can touch it.
    requests, replies = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    scratch, limits = tempfile.mkdtemp(prefix="orchestrator-"), CallLimits()
    if (server := processes.fork_guarded_child()) == 0:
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


def _watch(requests: int, server: int, limits: CallLimits, obituary: dict[str, int]) -> None:
    hang_up = select.poll()
    hang_up.register(requests, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
    while not hang_up.poll(1000 * _TICK):
        seconds_left, most_bytes = limits.get()
        if most_bytes and (used := processes.count_resident_bytes(processes.list_descendants())) > most_bytes:
            obituary["used_bytes"] = used
            break
        if seconds_left < 0:  # A connection can die without a word.
            break
    else:
        time.sleep(_GRACE_SECONDS)  # An idle server ends by itself. A busy one is asked where it is.
        processes.kill(server, signal.SIGUSR1)
        time.sleep(_GRACE_SECONDS)
    processes.kill(server)
