"""A supervised worker: whatever a task does to it, the slot returns an outcome and is ready for the next."""

import contextlib
import os
import re
import select
import shutil
import signal
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from orchestrator.errors import Reason
from orchestrator.execution.task import BUILDING, DOWNLOADING, IMPORTING, STARTING, Board, Outcome, Task
from orchestrator.results import CaseResult
from orchestrator.scheduler.log import Log
from orchestrator.scheduler.process import WorkerProcess
from orchestrator.wording import mebibytes, signal_name

_TICK = 0.05
_STARTUP_SECONDS = 600  # Starting and importing don't count against a case, but can't last for ever.
_LEAK_CHECK_SECONDS = 2
_STACK_LINES = 6


class _FaultError(Exception):
    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Slot:
    def __init__(
        self, worker: WorkerProcess | None = None, share: int = 1, environment: Mapping[str, str] | None = None
    ) -> None:
        """`share` is how many slots the machine has."""
        self._worker, self._share, self._environment = worker, share, environment
        self._board: Board | None = None
        self._aborted, self._closing = threading.Event(), threading.Lock()
        self._is_fresh = True
        self._checked_for_leaks = time.monotonic()

    def run(self, task: Task) -> Outcome:
        log = Log()
        outcome = self._attempt_twice(task, log, fresh=task.alone)
        for attempt in range(2, task.retries + 2):
            if outcome.result.status not in ("failed", "error") or outcome.result.reason == "unavailable":
                break
            first_line = outcome.result.message.partition("\n")[0]
            log.add(f"\n--- attempt {attempt}, after: {first_line}\n".encode())
            outcome = self._attempt_twice(task, log, fresh=True)
            if outcome.result.status == "passed":
                outcome.result.flaky = True
                outcome.result.warnings = [
                    *outcome.result.warnings,
                    f"it passed on attempt {attempt}, after: {first_line}",
                ]
        if log and outcome.result.status != "passed":
            outcome.result.log_tail = log.tail()
        if log and task.artefacts:
            log.save(Path(task.artefacts))
        return outcome

    def _attempt_twice(self, task: Task, log: Log, *, fresh: bool) -> Outcome:
        """An earlier case may have corrupted the heap or filled the memory, so these faults must repeat to count."""
        had_company = not (fresh or self._is_fresh)
        first = self._attempt(task, log, fresh=fresh)
        if first.result.reason not in ("crash", "memory"):
            return first
        log.add(b"\n--- again, in a fresh worker\n")
        second = self._attempt(task, log, fresh=True)
        if first.result.reason == "crash" and second.result.status in ("passed", "failed"):
            whose = "a worker that had run other cases" if had_company else "its first worker"
            second.result.warnings = [*second.result.warnings, f"it crashed {whose}, but not a fresh one"]
            second.result.flaky = second.result.status == "passed" and not had_company
        return second

    def _attempt(self, task: Task, log: Log, *, fresh: bool) -> Outcome:
        if (fresh and not self._is_fresh) or self._has_leaked():
            self.close()
        if fresh and task.artefacts:
            shutil.rmtree(task.artefacts, ignore_errors=True)
        worker = self._worker = self._worker or WorkerProcess(self._environment)
        board = self._board = self._board or Board(worker.board_file.fileno())
        board.write(0, STARTING)
        self._is_fresh, started = False, time.monotonic()
        try:
            outcome = Outcome.from_json(self._exchange(worker, board, task, log))
        except _FaultError as fault:
            self.close()
            status = "not_run" if fault.reason == "interrupted" else "error"
            seconds = time.monotonic() - started
            return Outcome(
                CaseResult(id=task.id, status=status, reason=fault.reason, message=str(fault), seconds=seconds)
            )
        if outcome.result.reason == "run" and task.devices != ["cpu"]:  # A device's context may stay broken.
            self.close()
        return outcome

    def _exchange(self, worker: WorkerProcess, board: Board, task: Task, log: Log) -> bytes:
        unsent, reply = memoryview(task.to_json() + b"\n"), bytearray()
        poll = select.poll()
        for fd in (worker.replies, worker.log):
            poll.register(fd, select.POLLIN)
        clocks, last_tick = {"case": 0.0, "start": 0.0}, time.monotonic()
        while not reply.endswith(b"\n"):
            if self._aborted.is_set():
                raise _FaultError("interrupted", "the run was stopped")
            if unsent:
                with contextlib.suppress(BlockingIOError, BrokenPipeError):
                    unsent = unsent[os.write(worker.tasks, unsent) :]
            ready = dict(poll.poll(1 if unsent else 1000 * _TICK))
            if worker.log in ready and not _drain(worker, log):
                poll.unregister(worker.log)
            if worker.replies in ready:
                if not (data := os.read(worker.replies, 2**16)):
                    raise self._crash(worker, board, log)
                reply += data
            elif (now := time.monotonic()) - last_tick >= _TICK:
                self._supervise(worker, board, task, log, clocks, now - last_tick)
                last_tick = now
        return bytes(reply[:-1])

    def _supervise(
        self, worker: WorkerProcess, board: Board, task: Task, log: Log, clocks: dict[str, float], elapsed: float
    ) -> None:
        pid, stage, _, _ = board.read()
        if worker.has_ended():
            raise self._crash(worker, board, log)
        if stage in (DOWNLOADING, BUILDING):
            return
        clock, limit = ("start", _STARTUP_SECONDS) if stage in (STARTING, IMPORTING) else ("case", task.timeout)
        clocks[clock] += elapsed
        if clocks[clock] > limit:
            if pid:
                with contextlib.suppress(OSError):
                    os.kill(pid, signal.SIGUSR1)
                time.sleep(4 * _TICK)
            _drain(worker, log)
            raise _FaultError("timeout", f"no result after {limit:g} s, while {stage}; see `timeout`{_stack(log)}")
        if task.memory and (used := _resident_bytes(worker)) > task.memory:
            raise _FaultError(
                "memory", f"it used {mebibytes(used)} while {stage}, past the cap of {mebibytes(task.memory)}"
            )

    def _crash(self, worker: WorkerProcess, board: Board, log: Log) -> _FaultError:
        if self._aborted.is_set():
            return _FaultError("interrupted", "the run was stopped")
        time.sleep(_TICK)  # Its pipes close a moment before it ends; killing it now would hide how it did.
        code = worker.wait()
        _drain(worker, log)
        how = f"exited with code {code}" if code >= 0 else f"was killed by {signal_name(-code)}"
        advice = " (as the system does when memory runs out)" if code == -signal.SIGKILL else ""
        return _FaultError("crash", f"the worker {how}{advice} while {board.read()[1]}{_stack(log)}")

    def _has_leaked(self) -> bool:
        if self._worker is None or time.monotonic() - self._checked_for_leaks < _LEAK_CHECK_SECONDS:
            return False
        self._checked_for_leaks = time.monotonic()
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        return _resident_bytes(self._worker) > physical / 2 / self._share

    def progress(self) -> tuple[str, int, int]:
        board = self._board
        return board.read()[1:] if board else ("", 0, 0)

    def abort(self) -> None:
        """From another thread: end the task at hand, and refuse any more."""
        self._aborted.set()
        if worker := self._worker:
            worker.cut()

    def close(self) -> None:
        with self._closing:
            worker, self._worker, self._board, self._is_fresh = self._worker, None, None, True
            if worker:
                worker.close()


def _drain(worker: WorkerProcess, log: Log) -> bool:
    """Whether the pipe is still open. The reads are few, so that a flood can't keep the slot from its watch."""
    with contextlib.suppress(BlockingIOError):
        for _ in range(16):
            if not (data := os.read(worker.log, 2**16)):
                return False
            log.add(data)
    return True


def _resident_bytes(worker: WorkerProcess) -> int:
    import psutil

    total = 0
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(worker.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                total += process.memory_info().rss
    return total


def _stack(log: Log) -> str:
    """The innermost Python frames that faulthandler printed, down to our own."""
    latest = log.tail().rpartition("\n--- ")[2]
    dump = latest[max(latest.rfind("Current thread"), 0) :]
    frames = re.findall(r'^  File "(.*)", line (\d+) in (.*)$', dump, re.MULTILINE)[:_STACK_LINES]
    ours = next((i for i, (file, _, _) in enumerate(frames) if "/orchestrator/execution/" in file), len(frames))
    return "".join(f"\n  in {function}, {file}:{line}" for file, line, function in frames[: max(ours, 1)])
