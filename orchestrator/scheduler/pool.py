"""A pool keeps its workers, and the models that they have loaded, from one round of tasks to the next."""

import contextlib
import dataclasses
import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, Self

from orchestrator.execution.stage_memory import Progress
from orchestrator.execution.task import Task
from orchestrator.execution.work import Outcome, Result_co, Work
from orchestrator.records.findings import Findings
from orchestrator.scheduler.interrupts import Stop, stop_on_signals
from orchestrator.scheduler.queue import TaskQueue
from orchestrator.scheduler.revisions import Revisions
from orchestrator.scheduler.tasks import normalise_device
from orchestrator.scheduler.worker.process import WorkerProcess
from orchestrator.scheduler.worker.slot import Slot
from orchestrator.system.cache_upkeep import using_cache
from orchestrator.system.machine import count_usable_cores

_TICK = 0.1
# Handing a quick task over costs as much as doing it, so a lane that meets many sends some ahead.
_QUICK_SECONDS, _MOST_AHEAD = 0.02, 128


class Lane(Protocol):
    """A lane runs one task at a time, in a worker here or on a cluster."""

    def run(self, task: Task, ahead: Sequence[Task] = ()) -> Findings: ...
    def read_progress(self) -> Progress: ...
    def abort(self) -> None: ...
    def close(self) -> None: ...


class WorkerPool:
    """A worker starts when it is first needed. Once a round has been stopped, the pool can only be closed."""

    def __init__(self, lanes: Sequence[Lane], count_slots: Callable[[str], float], setup_timeout: float | None) -> None:
        self._lanes, self._count_slots, self._setup_timeout = lanes, count_slots, setup_timeout
        self.revisions, self._run_id = Revisions(), os.urandom(8).hex()
        self._holding = contextlib.ExitStack()
        self._holding.enter_context(using_cache())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for lane in self._lanes:  # All are told first, so that they end side by side.
            lane.abort()
        self.renew_workers()
        self._holding.close()

    def renew_workers(self) -> None:
        """End the idle workers, so that later tasks meet nothing that earlier ones have read."""
        for lane in self._lanes:
            lane.close()

    def run_one(self, task: Task, workers_on_machine: int = 1) -> Findings:
        """Run a task from the calling thread. An exception there, as from a signal, costs only the worker."""
        self.settle(task, workers_on_machine)
        return self._lanes[0].run(task)

    def settle(self, task: Task, workers_on_machine: int = 1) -> None:
        """Tell a task which commits its branches on the hub are."""
        self._prepare([task], workers_on_machine)
        self.revisions.settle(task, self._lanes[0].run)

    def run_round(
        self,
        tasks: Sequence[Task],
        on_findings: Callable[[int, Findings], None],
        stop: Stop,
        on_tick: Callable[[Mapping[str, Progress]], None] = lambda _: None,
    ) -> None:
        """Run tasks side by side. `on_findings` gets one at a time, and none that `stop` kept from starting."""
        count = count_lanes(tasks, len(self._lanes))
        self._prepare(tasks, count)
        queue = TaskQueue(tasks, count, self._count_slots)
        _Round(queue, self._lanes, self.revisions, on_findings, stop).run(on_tick)

    def _prepare(self, tasks: Sequence[Task], workers_on_machine: int) -> None:
        cores = count_usable_cores()
        for task in tasks:
            task.share_machine(workers_on_machine, cores)
            task.setup_timeout, task.run_id = self._setup_timeout, self._run_id

    def perform(self, work: Work[Result_co], task: Task) -> Outcome[Result_co]:
        return Outcome(work, self.run_one(_assign(work, task)))

    def perform_watched(self, work: Work[Result_co], task: Task, on_tick: Callable[[], None]) -> Outcome[Result_co]:
        """Call `on_tick` several times a second meanwhile. Signals are left to the caller."""
        findings: dict[int, Findings] = {}
        self.run_round([_assign(work, task)], findings.__setitem__, Stop(), lambda _: on_tick())
        return Outcome(work, findings[0])

    def perform_all(self, orders: Sequence[tuple[Work[Result_co], Task]]) -> list[Outcome[Result_co]]:
        findings: dict[int, Findings] = {}
        with stop_on_signals() as stop:
            self.run_round([_assign(*order) for order in orders], findings.__setitem__, stop)
        if stop.interrupted:
            raise KeyboardInterrupt
        return [Outcome(work, findings[i]) for i, (work, _) in enumerate(orders)]


def _assign(work: Work[Result_co], task: Task) -> Task:
    """Return a copy of the task that does this work. Only an examination is timed or retried."""
    return dataclasses.replace(task, work=work.encode(), alone=bool(task.servers), fresh=False, retries=0)


def open_local_pool(
    device_slots: Mapping[str, int] | None = None,
    setup_timeout: float | None = None,
    jobs: int | None = None,
    first: WorkerProcess | None = None,
) -> WorkerPool:
    """Open a pool on this machine. `first` is a worker that was started early."""
    slots = [Slot(first if i == 0 else None) for i in range(jobs or count_usable_cores())]
    return WorkerPool(slots, build_slot_counter(device_slots or {}), setup_timeout)


def build_slot_counter(stated: Mapping[str, int]) -> Callable[[str], float]:
    """Return a function that says how many tasks may use a device at once."""
    slots = {normalise_device(device): count for device, count in stated.items()}
    return lambda device: slots.get(device, math.inf if device == "cpu" else 1)


def count_lanes(tasks: Sequence[Task], jobs: int | None) -> int:
    return max(min(jobs or count_usable_cores(), sum(not task.alone for task in tasks)), 1)


@dataclasses.dataclass
class _Round:
    """A thread for each lane feeds it tasks, until all are done or the run is stopped."""

    _queue: TaskQueue
    _lanes: Sequence[Lane]
    _revisions: Revisions
    _on_findings: Callable[[int, Findings], None]
    _stop: Stop

    def __post_init__(self) -> None:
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
