"""A worker starts here. It forks, and the parent half stays to clean up after the other.

A worker that hangs in native code can't notice that the run has ended, let alone kill what it started. The guardian
can: it does nothing but wait. It imports next to nothing, so that the fork is cheap and safe.
"""

import contextlib
import os
import signal
import sys
import threading
from typing import TYPE_CHECKING

from orchestrator.system import processes

if TYPE_CHECKING:
    from orchestrator.system.file_trace import FileTrace


def main() -> None:
    tasks, replies, stages, lifeline, obituary = map(int, sys.argv[1:6])
    for fd in (tasks, replies, stages, lifeline, obituary):
        os.set_inheritable(fd, False)
    worker = processes.fork_guarded_child()
    if worker == 0:
        os.close(lifeline)
        os.close(obituary)
        trace = _start_trace() if os.environ.pop(processes.WATCHED, None) else None
        from orchestrator.scheduler.worker.loop import serve

        serve(tasks, replies, stages, trace)
        os._exit(0)
    os.close(tasks)
    os.close(replies)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # A model may signal its whole group.
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_kill_when_cut, args=(lifeline, worker), daemon=True).start()
    code = processes.outlive(worker, sys.argv[6])
    _remove(sys.argv[6])
    with contextlib.suppress(OSError):
        os.write(obituary, str(code).encode())
    os.killpg(0, signal.SIGKILL)


def _start_trace() -> "FileTrace":
    """It forks once more, and must come before any thread that a library starts."""
    from orchestrator.system.file_trace import FileTrace

    return FileTrace()


def _kill_when_cut(lifeline: int, worker: int) -> None:
    os.read(lifeline, 1)  # This returns when the run closes its end, or dies.
    os.kill(worker, signal.SIGKILL)


def _remove(scratch: str) -> None:
    try:
        os.rmdir(scratch)  # noqa: PTH106 (it is mostly empty, and then nothing more need be imported)
    except OSError:
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()
