"""A worker's entry point. It forks, and the parent half stays to clean up after the other.

A worker that hangs in native code can't notice that the run has ended, let alone kill what it started. The guardian
can: it does nothing but wait. It imports next to nothing, so that the fork is cheap and safe.
"""

import contextlib
import ctypes
import os
import signal
import sys
import threading

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def main() -> None:
    tasks, replies, board, lifeline, obituary = map(int, sys.argv[1:6])
    for fd in (tasks, replies, board, lifeline, obituary):
        os.set_inheritable(fd, False)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)  # Orphans, daemons too, become ours to kill.
    worker = os.fork()
    if worker == 0:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.close(lifeline)
        os.close(obituary)
        from orchestrator.scheduler.worker import serve

        serve(tasks, replies, board)
        os._exit(0)
    os.close(tasks)
    os.close(replies)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # A model may signal its whole group.
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_kill_when_cut, args=(lifeline, worker), daemon=True).start()
    while (ended := os.wait())[0] != worker:
        pass
    _kill_descendants()
    _remove(sys.argv[6])
    with contextlib.suppress(OSError):
        os.write(obituary, str(os.waitstatus_to_exitcode(ended[1])).encode())
    os.killpg(0, signal.SIGKILL)


def _kill_when_cut(lifeline: int, worker: int) -> None:
    os.read(lifeline, 1)  # Returns when the run closes its end, or dies.
    os.kill(worker, signal.SIGKILL)


def _kill_descendants() -> None:
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                import psutil

                for process in psutil.Process().children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        process.kill()
                os.wait()


def _remove(scratch: str) -> None:
    try:
        os.rmdir(scratch)  # noqa: PTH106 (it is mostly empty, and then nothing more need be imported)
    except OSError:
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()
