"""Decide which task a lane gets next."""

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from orchestrator.execution.task import Task

# An idle lane joins another's model only if that is likely to repay loading it again.
_JOIN_AFTER_SECONDS = 0.5
_JOIN_AT_ONCE_FROM = 64
_SHARES_OF_A_LANE = 4


@dataclass(eq=False)
class _Group:
    """A group holds tasks that share a model and devices."""

    devices: tuple[str, ...]
    waiting: deque[int] = field(default_factory=deque)


class TaskQueue:
    def __init__(self, tasks: Sequence[Task], lanes: int, count_slots: Callable[[str], float]) -> None:
        self.tasks, self.lanes, self._count_slots = tasks, lanes, count_slots
        self._changed = threading.Condition()
        self._in_use: Counter[str] = Counter()
        self._running = 0
        self._closed = False
        self._held: dict[int, _Group] = {}
        self._unclaimed: dict[tuple[str, ...], deque[_Group]] = {}
        self._shared: list[_Group] = []
        self._left = 0
        # These run one at a time: with one lane all of them, in order; else those that must be alone, last.
        # Those with servers come at the very end, by server, and go to the first lane, whose worker keeps the server.
        self._in_turn: deque[int] = deque()
        groups: dict[tuple[object, ...], _Group] = {}
        for index, task in enumerate(tasks):
            if lanes == 1 or task.alone:
                self._in_turn.append(index)
                continue
            devices = tuple(task.devices)
            if (key := (task.model_key, devices)) not in groups:
                groups[key] = _Group(devices)
                self._unclaimed.setdefault(devices, deque()).append(groups[key])
            groups[key].waiting.append(index)
            self._left += 1
        if servers := dict.fromkeys(server for task in tasks for server in task.servers):
            ranks = {server: rank for rank, server in enumerate(servers)}
            self._in_turn = deque(
                sorted(self._in_turn, key=lambda index: sorted(map(ranks.__getitem__, tasks[index].servers)))
            )

    def take(self, lane: int) -> int | None:
        """Wait for a task that may start. Return None when there will be no more."""
        idle_since = time.monotonic()
        with self._changed:
            while not self._closed and (self._left or self._in_turn):
                index = self._pick(lane, time.monotonic() - idle_since)
                if index is not None:
                    self._start(index)
                    return index
                self._changed.wait(_JOIN_AFTER_SECONDS / 4)
            return None

    def take_followers(self, lane: int, first: int, most: int) -> list[int]:
        """Take tasks that may queue up in a worker behind the one that the lane has just taken.

        They are a small share of those that wait, lest they turn out slow and the other lanes run dry.
        """
        taken: list[int] = []
        model_key = self.tasks[first].model_key
        if most and self._may_queue_up(first, model_key):
            with self._changed:
                waiting = self._held[lane].waiting if self.lanes > 1 else self._in_turn
                most = min(most, len(waiting) // (_SHARES_OF_A_LANE * self.lanes))
                while len(taken) < most and self._may_queue_up(waiting[0], model_key):
                    taken.append(waiting.popleft())
                    self._start(taken[-1])
                self._left -= len(taken) if self.lanes > 1 else 0
        return taken

    def _may_queue_up(self, index: int, model_key: str) -> bool:
        task = self.tasks[index]
        if task.model_key != model_key or task.work or task.alone or task.retries or task.memory:
            return False
        return all(self._count_slots(device) == math.inf for device in task.devices)

    def _start(self, index: int) -> None:
        self._running += 1
        for device in self.tasks[index].devices:
            self._in_use[device] += 1

    def finish(self, *indices: int) -> None:
        with self._changed:
            self._running -= len(indices)
            self._in_use.subtract(device for index in indices for device in self.tasks[index].devices)
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _is_free(self, devices: tuple[str, ...]) -> bool:
        return all(self._in_use[device] < self._count_slots(device) for device in devices)

    def _pick(self, lane: int, idle_seconds: float) -> int | None:
        if not self._left:
            must_wait = self._running or (lane and self.tasks[self._in_turn[0]].servers)
            return None if must_wait else self._in_turn.popleft()
        group = self._held.get(lane)
        if not (group and group.waiting and self._is_free(group.devices)):
            group = self._claim() or self._join(idle_seconds)
            if group is None:
                return None
            self._held[lane] = group
        self._left -= 1
        return group.waiting.popleft()

    def _claim(self) -> _Group | None:
        ready = [groups for devices, groups in self._unclaimed.items() if groups and self._is_free(devices)]
        if not ready:
            return None
        group = min(ready, key=lambda groups: groups[0].waiting[0]).popleft()
        self._shared = [each for each in self._shared if each.waiting] + [group]
        return group

    def _join(self, idle_seconds: float) -> _Group | None:
        ready = [group for group in self._shared if group.waiting and self._is_free(group.devices)]
        group = max(ready, key=lambda each: len(each.waiting), default=None)
        worthwhile = group and (len(group.waiting) >= _JOIN_AT_ONCE_FROM or idle_seconds >= _JOIN_AFTER_SECONDS)
        return group if worthwhile else None
