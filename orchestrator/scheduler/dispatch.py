"""Runs tasks on lanes until they are done or the run is stopped."""

import dataclasses
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from orchestrator.execution.task import Task
from orchestrator.records.findings import Findings
from orchestrator.scheduler.queue import TaskQueue
from orchestrator.scheduler.revisions import Revisions
from orchestrator.scheduler.worker.process import WorkerProcess
from orchestrator.scheduler.worker.slot import Slot
from orchestrator.system.machine import usable_cores

_TICK = 0.1
# Handing a quick task over costs as much as doing it, so a lane that meets many sends some ahead.
_QUICK_SECONDS, _MOST_AHEAD = 0.02, 128
Activity = tuple[str, str, int, int]  # A case's id, its stage, and how many samples are done of how many.


class Lane(Protocol):
    def run(self, task: Task, ahead: Sequence[Task] = ()) -> Findings: ...
    def progress(self) -> tuple[str, int, int]: ...
    def abort(self) -> None: ...
    def close(self) -> None: ...


@dataclasses.dataclass
class Pool:
    lanes: Sequence[Lane]
    slots_of: Callable[[str], float]


def device_key(device: str) -> str:
    """One name for one piece of hardware."""
    kind, _, index = device.partition(":")
    return "cpu" if kind == "cpu" else f"{'cuda' if kind in ('tensorrt', 'gpu') else kind}:{int(index or 0)}"


def slot_counts(stated: Mapping[str, int]) -> Callable[[str], float]:
    slots = {device_key(device): count for device, count in stated.items()}
    return lambda device: slots.get(device, math.inf if device == "cpu" else 1)


def lane_count(tasks: Sequence[Task], jobs: int | None) -> int:
    return max(min(jobs or usable_cores(), sum(not task.alone for task in tasks)), 1)


def thread_share(task: Task, lanes: int) -> int | None:
    return None if task.alone else max(usable_cores() // lanes, 1)


def local_pool(
    tasks: Sequence[Task], jobs: int | None, slots: Mapping[str, int], first: WorkerProcess | None = None
) -> Pool:
    count = lane_count(tasks, jobs)
    for task in tasks:
        task.threads = thread_share(task, count)
    return Pool([Slot(first if i == 0 else None, count) for i in range(count)], slot_counts(slots))


def _close_all_but(lane: Lane, pool: Pool) -> None:
    """The others are idle, but what they started may not be."""
    for other in pool.lanes:
        if other is not lane:
            other.close()


def dispatch(
    tasks: Sequence[Task],
    pool: Pool,
    on_findings: Callable[[int, Findings], None],
    stop: threading.Event,
    revisions: Revisions,
    on_tick: Callable[[list[Activity]], None] = lambda _: None,
) -> None:
    """`on_findings` is called for one task at a time. Tasks that `stop` keeps from starting get no call."""
    queue = TaskQueue(tasks, len(pool.lanes), pool.slots_of)
    reporting, all_done = threading.Lock(), threading.Event()
    current: dict[int, str] = {}
    errors: list[BaseException] = []
    finished: list[int] = []

    def drive(number: int, lane: Lane) -> None:
        quick_in_a_row = 0
        try:
            while not stop.is_set() and (first := queue.take(number)) is not None:
                taken = [first, *queue.take_followers(number, first, min(quick_in_a_row // 8, _MOST_AHEAD))]
                ahead = deque(tasks[index] for index in taken)
                current[number] = ahead[0].id
                if ahead[0].alone:
                    _close_all_but(lane, pool)
                for task in ahead:
                    revisions.settle(task, lane.run)
                for index in itertools.takewhile(lambda _: not stop.is_set(), taken):
                    task = ahead.popleft()
                    current[number] = task.id
                    findings = lane.run(task, ahead)
                    del current[number]
                    quick_in_a_row = quick_in_a_row + 1 if findings.seconds < _QUICK_SECONDS else 0
                    with reporting:
                        on_findings(index, findings)
                queue.finish(*taken)
        except BaseException as error:
            errors.append(error)
            stop.set()
        finally:
            lane.close()
            finished.append(number)
            if len(finished) == len(pool.lanes):
                all_done.set()

    for number, lane in enumerate(pool.lanes):
        threading.Thread(target=drive, args=(number, lane), daemon=True).start()
    try:
        while not stop.is_set():
            activities = [(case, *pool.lanes[number].progress()) for number, case in current.copy().items()]
            with reporting:
                on_tick(activities)
            if all_done.wait(_TICK):
                break
    finally:
        queue.close()
        for lane in pool.lanes:
            lane.abort()
        all_done.wait()
    if errors:
        raise errors[0]
