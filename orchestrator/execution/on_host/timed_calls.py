"""Makes the calls that a benchmark times, and keeps what they give while others are in flight."""

import functools
import time
from collections.abc import Sequence

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values
from orchestrator.execution.on_host.remembered_outputs import hash_inputs
from orchestrator.execution.on_host.timing import Call
from orchestrator.runtimes.base import Runtime
from orchestrator.tensors.plain.signature import copy_value


def time_first_inference(runtime: Runtime, inputs: Values) -> tuple[int, bool]:
    """Return its nanoseconds, and whether it wrote into its inputs."""
    before = hash_inputs(inputs)
    return Call(runtime.bind(inputs))(), hash_inputs(inputs) != before


def bind_call(runtime: Runtime, inputs: Values, resets: bool, restores: bool) -> Call:
    """Before each call, it `resets` the state off the clock, and `restores` the inputs on it."""
    originals = copy_value(inputs) if restores else {}
    call, reset = runtime.bind_with_reset(inputs) if resets else (runtime.bind(inputs), None)

    def restore_and_call() -> object:
        for name, original in originals.items():
            np.copyto(inputs[name], original)
        return call()

    return Call(restore_and_call if restores else call, reset)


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
