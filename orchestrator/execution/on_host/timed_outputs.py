"""Keeps what calls give while others are in flight. This runs where the model does."""

import functools
import time
from collections.abc import Sequence

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values
from orchestrator.execution.on_host.timing import Call
from orchestrator.runtimes.base import Runtime

_FEWEST_CALLS = 100
_MOST_OF_THE_TIME = 0.02  # Past those, so that reading outputs hardly lowers the load.


class TimedOutputs:
    """Most models give the same bits each time, so only outputs that differ are kept."""

    def __init__(self, runtime: Runtime, calls: Sequence[Call], warmup: int) -> None:
        self._runtime, self._calls, self._fewest = runtime, calls, _FEWEST_CALLS + warmup * len(calls)
        self._kept: list[Values] = []
        self._read = self._timed_ns = self._reading_ns = 0
        for call in calls:
            call.watch = functools.partial(self._watch, call)

    def _watch(self, call: Call, returned: object, nanoseconds: int) -> None:
        self._timed_ns += nanoseconds
        is_affordable = self._reading_ns <= _MOST_OF_THE_TIME * self._timed_ns and len(self._kept) < self._fewest
        if self._read >= self._fewest and not is_affordable:
            return
        started = time.thread_time_ns()
        outputs = call.read_outputs(self._runtime, returned)
        if not any(dtypes.are_identical(outputs, each) for each in self._kept[:1] + self._kept[1:][-1:]):
            self._kept.append(outputs)
        self._read += 1
        self._reading_ns += time.thread_time_ns() - started

    def finish(self) -> list[Values]:
        """Make one more call, alone. Return its outputs, and then those that differ from them."""
        kept, self._kept, self._read = self._kept, [], 0
        self._calls[0]()
        for call in self._calls:
            call.watch = None
        return self._kept + [each for each in kept if not dtypes.are_identical(each, self._kept[0])]
