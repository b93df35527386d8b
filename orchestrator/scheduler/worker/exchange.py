"""Send tasks to a worker, see which stage it is at, and take a reply and a log for each."""

import contextlib
import os
import select
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from orchestrator.common.masking import mask_bytes, measure_longest_secret
from orchestrator.common.wording import to_printable
from orchestrator.execution.stage_memory import StageMemory
from orchestrator.execution.task import Task
from orchestrator.records.case_files import LOG
from orchestrator.scheduler.worker.process import END_OF_LOG, WorkerProcess
from orchestrator.scheduler.worker.terminal_text import to_plain_text

_KEPT_AT_EACH_END = 256 * 2**10
_TAIL = 6000
_GATHERING_SECONDS = 0.004
_READ_BYTES, _READS_AT_ONCE = 2**16, 16


class Log:
    """It keeps the start and the end of what a case printed."""

    def __init__(self) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self._dropped = 0

    def __bool__(self) -> bool:
        return bool(self._head)

    def add(self, data: bytes) -> None:
        room = _KEPT_AT_EACH_END - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - _KEPT_AT_EACH_END) > 0:
            del self._tail[:excess]
            self._dropped += excess

    def _join_ends(self) -> bytes:
        if not self._dropped:
            return mask_bytes(bytes(self._head + self._tail))
        head, tail = mask_bytes(bytes(self._head)), mask_bytes(bytes(self._tail))
        cut = measure_longest_secret()  # A secret may reach into the gap.
        gap = f"\n[… {self._dropped + 2 * cut:,} bytes left out …]\n".encode()
        return head[: len(head) - cut] + gap + tail[cut:]

    def format_tail(self) -> str:
        return to_printable(to_plain_text(self._join_ends().decode(errors="replace"))).strip()[-_TAIL:]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / LOG).write_bytes(self._join_ends())


class Exchange:
    """Tasks may be sent ahead. The worker does them in turn, and ends each one's output with a mark."""

    def __init__(self, worker: WorkerProcess) -> None:
        self.worker, self.stages = worker, StageMemory(worker.stage_file.fileno())
        self.sent: deque[Task] = deque()  # Their replies haven't been taken.
        self._replies = deque([bytearray()])  # The last is not yet whole.
        self._unsent, self._printed = bytearray(), bytearray()
        self._poll = select.poll()
        for fd in (worker.replies, worker.log):
            self._poll.register(fd, select.POLLIN)
        self._log_is_open, self.has_closed = True, False

    def send(self, tasks: Sequence[Task]) -> None:
        self.sent += tasks
        self._unsent += b"".join(task.to_json() + b"\n" for task in tasks)

    def take_reply(self, log: Log, seconds: float) -> bytes | None:
        """Return the next reply, if it comes within that time or before anything else happens."""
        if len(self._replies) == 1:
            self._wait(log, seconds)
        if len(self._replies) == 1:
            return None
        self.drain(log)
        self.sent.popleft()
        del self._printed[: len(END_OF_LOG)]
        return bytes(self._replies.popleft())

    def has_news(self) -> bool:
        """Tell whether a reply is waiting to be read, or the pipe's end."""
        return self.worker.replies in dict(self._poll.poll(0))

    def _wait(self, log: Log, seconds: float) -> None:
        if self._unsent:
            with contextlib.suppress(BlockingIOError, BrokenPipeError):
                del self._unsent[: os.write(self.worker.tasks, self._unsent)]
        if len(self.sent) > 2:  # Waking for each quick task would cost as much as the task.
            time.sleep(_GATHERING_SECONDS)
        ready = dict(self._poll.poll(1 if self._unsent else 1000 * seconds))
        if self.worker.log in ready:
            self.drain(log)
        if self.worker.replies in ready:
            data = os.read(self.worker.replies, _READ_BYTES)
            first, *others = data.split(b"\n")
            self._replies[-1] += first
            self._replies += map(bytearray, others)
            self.has_closed = not data

    def drain(self, log: Log) -> None:
        """Move the task's output to its log. The reads are few, so that a flood can't keep the slot from its watch."""
        with contextlib.suppress(BlockingIOError):
            for _ in range(_READS_AT_ONCE):
                if END_OF_LOG in self._printed or not self._log_is_open:
                    break
                data = os.read(self.worker.log, _READ_BYTES)
                self._printed += data
                if not data:
                    self._log_is_open = False
                    self._poll.unregister(self.worker.log)
        end = self._printed.find(END_OF_LOG)
        end = end if end >= 0 else max(len(self._printed) - len(END_OF_LOG), 0)  # The rest may be half a mark.
        log.add(bytes(self._printed[:end]))
        del self._printed[:end]

    def drain_all(self, log: Log) -> None:
        """Take all the output of a task that will never end."""
        self.drain(log)
        log.add(bytes(self._printed.partition(END_OF_LOG)[0]))
        self._printed.clear()
