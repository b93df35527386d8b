"""Child processes end with their parent, and so does all that they start. This module imports next to nothing."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
GENTLE_SECONDS = 3
WATCHED = "ORCHESTRATOR_WATCHED"  # This variable tells a new worker to note all that it reads.
_GENTLE_MARK = "end-gently-"


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def fork_guarded_child() -> int:
    """Fork as `os.fork` does. The child dies with us, and its orphans, daemons too, become ours to kill."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    if (child := os.fork()) == 0:
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return child


def prepare_to_end_with_parent() -> "Callable[[], object] | None":
    """Return what a new process must call to get SIGTERM when we die, even if our guardian has died too."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl  # Loading it after a fork could deadlock.
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)


def name_gentle_mark(group: int) -> str:
    """Name a file in a worker's temporary folder. It has the guardian ask that group to end, before it kills it."""
    return f"{_GENTLE_MARK}{group}"


def _end_gently(folder: str) -> None:
    names = os.listdir(folder) if os.path.isdir(folder) else []  # noqa: PTH208, PTH112
    groups = [int(name[len(_GENTLE_MARK) :]) for name in names if name.startswith(_GENTLE_MARK)]
    for group in groups:
        kill(-group, signal.SIGTERM)
    deadline = time.monotonic() + GENTLE_SECONDS
    for group in groups:
        with contextlib.suppress(ChildProcessError):  # The last of them has ended.
            while time.monotonic() < deadline:
                if os.waitpid(-group, os.WNOHANG)[0] == 0:
                    time.sleep(0.01)


def outlive(child: int, scratch: str = "") -> int:
    """Wait for a child, and kill what it leaves behind. Return its exit code, which is negative for a signal."""
    while (ended := os.wait())[0] != child:
        pass
    _end_gently(scratch)
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for pid in list_descendants():
                    kill(pid)
                os.wait()
    return os.waitstatus_to_exitcode(ended[1])


def kill(pid: int, number: int = signal.SIGKILL) -> None:
    """Signal a process if it is still there. A negative `pid` is a whole group."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def kill_family(leader: int) -> None:
    """Kill a group, and those descendants of its leader that have left it."""
    for pid in (*list_descendants(leader), -leader):
        kill(pid)


def list_descendants(ancestor: int = 0) -> list[int]:
    """List ours, unless another process is named."""
    children: dict[int, list[int]] = {}
    for pid, (parent, _) in _describe_processes().items():
        children.setdefault(parent, []).append(pid)
    found = list(children.get(ancestor or os.getpid(), ()))
    for pid in found:
        found += children.get(pid, ())
    return found


def count_resident_bytes(pids: list[int]) -> int:
    """Count the memory of these processes. It is 0 on a machine that can't tell."""
    described = _describe_processes(pids)
    return sum(described[pid][1] for pid in pids if pid in described)


def _describe_processes(wanted: "list[int] | None" = None) -> dict[int, tuple[int, int]]:
    """Map at least the wanted processes, or else all, to their parents and their resident bytes."""
    if not _read_status(os.getpid()):
        return _ask_ps()
    pids = map(int, filter(str.isdecimal, os.listdir("/proc"))) if wanted is None else wanted  # noqa: PTH208
    page = os.sysconf("SC_PAGE_SIZE")
    return {pid: (int(status[1]), page * int(status[21])) for pid in pids if (status := _read_status(pid))}


def _ask_ps() -> dict[int, tuple[int, int]]:
    """This serves where there is no /proc, as on macOS."""
    import subprocess

    argv = ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "rss="]
    with contextlib.suppress(OSError, ValueError):
        with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as ps:
            rows = [map(int, line.split()) for line in ps.communicate()[0].splitlines()]
        return {pid: (parent, 1024 * kibibytes) for pid, parent, kibibytes in rows if pid != ps.pid}
    return {}


def _read_status(pid: int) -> list[bytes]:
    """Return the fields that follow a process's name, which may hold spaces, or none once it has gone."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:  # noqa: PTH123
        return file.read().rpartition(b")")[2].split()
    return []
