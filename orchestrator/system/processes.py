"""Child processes that end with their parent, and all that they start with them. It imports next to nothing."""

import contextlib
import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def fork_a_ward() -> int:
    """As `os.fork`. The child dies with us, and its orphans, daemons too, become ours to kill."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    if (child := os.fork()) == 0:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return child


def outlive(ward: int) -> int:
    """Waits for it, and kills what it leaves behind. Returns its exit code: negative for a signal."""
    while (ended := os.wait())[0] != ward:
        pass
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in descendants():
                    kill(pid)
                os.wait()
    return os.waitstatus_to_exitcode(ended[1])


def kill(pid: int, number: int = signal.SIGKILL) -> None:
    """If it is still there. A negative `pid` is a whole group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def descendants() -> list[int]:
    """Of this process, where there is a /proc to tell."""
    children: dict[int, list[int]] = {}
    with contextlib.suppress(FileNotFoundError):
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):  # noqa: PTH208
            if status := _status(pid):
                children.setdefault(int(status[1]), []).append(pid)
    found = list(children.get(os.getpid(), ()))
    for pid in found:
        found += children.get(pid, ())
    return found


def resident_bytes(pids: list[int]) -> int:
    return os.sysconf("SC_PAGE_SIZE") * sum(int(status[21]) for status in map(_status, pids) if status)


def _status(pid: int) -> list[bytes]:
    """The fields that follow its name, which may hold spaces. None once it has gone."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:  # noqa: PTH123
        return file.read().rpartition(b")")[2].split()
    return []
