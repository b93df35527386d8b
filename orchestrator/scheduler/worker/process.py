"""Start and end a worker's process, and hold the pipes to it."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence

from orchestrator.execution.stage_memory import STAGE_MEMORY_BYTES
from orchestrator.system.processes import WATCHED
from orchestrator.system.telemetry import NO_TELEMETRY

_ALWAYS_USED_BYTES = 4096
END_OF_LOG = b"\0\x1eend of a task\x1e\0"
_QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8:backslashreplace"}
_GRACE_SECONDS = 5


def start_guardian(files: Sequence[int], scratch: str, log: int, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    """Start a worker's guardian in a session of its own. It inherits `files`, and prints to `log`."""
    return subprocess.Popen(
        # With -P, a file in the current folder can't stand in for a package.
        [sys.executable, "-P", "-m", "orchestrator.scheduler.worker.guardian", *map(str, files), scratch],
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=files,
        env=variables,
        start_new_session=True,
    )


class WorkerProcess:
    """It can be started before anything heavy is imported, so that it warms up while the suite is read."""

    def __init__(self, environment: Mapping[str, str] | None = None, *, is_watched: bool = False) -> None:
        self.is_watched = is_watched
        tasks, self.tasks = os.pipe()
        self.replies, replies = os.pipe()
        self.log, log = os.pipe()
        lifeline, self._lifeline = os.pipe()
        self._obituary, obituary = os.pipe()
        self._lock, self._is_cut = threading.Lock(), False
        self.stage_file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.stage_file.write(bytes(_ALWAYS_USED_BYTES))
        self.stage_file.truncate(STAGE_MEMORY_BYTES)
        scratch = tempfile.mkdtemp(prefix="orchestrator-")
        theirs = (tasks, replies, self.stage_file.fileno(), lifeline, obituary)
        variables = {**(environment or os.environ), **NO_TELEMETRY, **_QUIET, "TMPDIR": scratch}
        variables |= {WATCHED: "1"} if is_watched else {}
        self._process = start_guardian(theirs, scratch, log, variables)
        self.pid = self._process.pid
        for fd in (tasks, replies, log, lifeline, obituary):
            os.close(fd)
        for fd in (self.log, self.tasks, self._obituary):
            os.set_blocking(fd, False)

    def cut(self) -> None:
        """Have the guardian kill the worker and all that it started. Any thread may call this."""
        with self._lock:
            if not self._is_cut:
                self._is_cut = True
                os.close(self._lifeline)

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def wait(self) -> int:
        """End it, and return the worker's exit code, which is negative for a signal."""
        self.cut()
        if self._process.returncode is None:
            obituary = select.poll()
            obituary.register(self._obituary, select.POLLIN)
            obituary.poll(1000 * _GRACE_SECONDS)
            with contextlib.suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)
        code = self._process.wait()
        with contextlib.suppress(OSError, ValueError):
            code = int(os.read(self._obituary, 16))
        return code

    def close(self) -> None:
        self.wait()
        for fd in (self.tasks, self.replies, self.log, self._obituary):
            os.close(fd)
        self.stage_file.close()
