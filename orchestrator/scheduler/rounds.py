"""In a round, a thread for each lane feeds it tasks until all are done or the run is stopped."""

import itertools
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from orchestrator.execution.stage_memory import Progress
from orchestrator.execution.task import Task
from orchestrator.records.findings import Findings
from orchestrator.scheduler.queue import TaskQueue
from orchestrator.scheduler.revisions import Revisions

_TICK = 0.1
# Handing a quick task over costs as much as doing it, so a lane that meets many sends some ahead.
_QUICK_SECONDS, _MOST_AHEAD = 0.02, 128


class Lane(Protocol):
    """A lane runs one task at a time, in a worker here or on a cluster."""

    def run(self, task: Task, ahead: Sequence[Task] = ()) -> Findings: ...
    def read_progress(self) -> Progress: ...
    def abort(self) -> None: ...
    def close(self) -> None: ...


class Round:
    def __init__(
        self,
        queue: TaskQueue,
        lanes: Sequence[Lane],
        revisions: Revisions,
        on_findings: Callable[[int, Findings], None],
        stop: threading.Event,
    ) -> None:
        self._queue, self._lanes, self._revisions = queue, lanes, revisions
        self._on_findings, self._stop = on_findings, stop
        self._reporting, self._all_done = threading.Lock(), threading.Event()
        self._current: dict[int, str] = {}  # A lane's number → the id of its task.
        self._errors: list[BaseException] = []
        self._finished: list[int] = []

    def run(self, on_tick: Callable[[Mapping[str, Progress]], None]) -> None:
        for number in range(self._queue.lanes):
            threading.Thread(target=self._drive, args=(number,), daemon=True).start()
        try:
            while not self._stop.is_set():
                progress = {case: self._lanes[number].read_progress() for number, case in self._current.copy().items()}
                with self._reporting:
                    on_tick(progress)
                if self._all_done.wait(_TICK):
                    break
        finally:
            self._queue.close()
            if self._stop.is_set() or not self._all_done.is_set():
                for lane in self._lanes:
                    lane.abort()
            self._all_done.wait()
        if self._errors:
            raise self._errors[0]

    def _drive(self, number: int) -> None:
        try:
            self._feed(number)
        except BaseException as error:
            self._errors.append(error)
            self._stop.set()
        finally:
            self._finished.append(number)
            if len(self._finished) == self._queue.lanes:
                self._all_done.set()

    def _feed(self, number: int) -> None:
        lane, queue, quick_in_a_row = self._lanes[number], self._queue, 0
        while not self._stop.is_set() and (first := queue.take(number)) is not None:
            taken = [first, *queue.take_followers(number, first, min(quick_in_a_row // 8, _MOST_AHEAD))]
            ahead = deque(queue.tasks[index] for index in taken)
            self._current[number] = ahead[0].id
            if ahead[0].alone:
                self._close_all_but(lane)
            for task in ahead:
                self._revisions.settle(task, lane.run)
            for index in itertools.takewhile(lambda _: not self._stop.is_set(), taken):
                task = ahead.popleft()
                self._current[number] = task.id
                findings = lane.run(task, ahead)
                del self._current[number]
                quick_in_a_row = quick_in_a_row + 1 if findings.seconds < _QUICK_SECONDS else 0
                with self._reporting:
                    self._on_findings(index, findings)
            queue.finish(*taken)

    def _close_all_but(self, lane: Lane) -> None:
        """End the other workers. They are idle, but what they started may not be."""
        for other in self._lanes:
            if other is not lane:
                other.close()
