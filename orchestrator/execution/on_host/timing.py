"""Binds a benchmark's calls and times them: one after another, several at once, or two models in pairs."""

import contextlib
import functools
import gc
import itertools
import math
import random
import threading
import time
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.layouts import Layout
from orchestrator.execution.on_host.placed_call import lay_out
from orchestrator.execution.on_host.remembered_outputs import hash_inputs
from orchestrator.runtimes.base import ProfiledLayer, Runtime, SelfTimed
from orchestrator.system import memory
from orchestrator.tensors.plain.signature import copy_value
from orchestrator.user_code.unwritten_memory import UNWRITTEN

_SHORT_NANOSECONDS, _MOST_TO_WARM = 500_000, 5
_FEWEST_CALLS_READ = 100
_MOST_OF_THE_TIME = 0.02  # Past those calls, reading outputs may take this share, so that it hardly lowers the load.
Measure = Callable[[], int]  # It makes one call, and returns the nanoseconds that it took.


class Call:
    """It is a `Measure`. `before` runs each time, off the clock, and so does `watch`, with the result and its time."""

    watch: Callable[[object, int], None] | None = None

    def __init__(self, timed: Callable[[], object], before: Callable[[], object] | None = None) -> None:
        self._timed, self._before = timed, before
        self._self_timed = timed if isinstance(timed, SelfTimed) else None
        self.has_gaps = bool(before or self._self_timed)

    def __call__(self) -> int:
        if self._before:
            self._before()
        UNWRITTEN.timed_calls.add(self)
        try:
            if self._self_timed:
                nanoseconds, returned = self._self_timed(), self._self_timed.leaves
            else:
                timed, clock = self._timed, time.perf_counter_ns
                start = clock()
                returned = timed()
                nanoseconds = clock() - start
        finally:
            UNWRITTEN.timed_calls.discard(self)
        if self.watch:
            self.watch(returned, nanoseconds)
        return nanoseconds

    def read_outputs(self, runtime: Runtime, returned: Any) -> Values:
        return runtime.read_outputs(returned)


class Timed(NamedTuple):
    latencies: Array  # They are in milliseconds.
    duration_ms: float
    growth_mb: float | None = None


@dataclass(frozen=True)
class Length:
    """A benchmark makes so many calls, or makes calls for so long."""

    iterations: int | None
    seconds: float | None = None

    def make_counter(self) -> Callable[[], bool]:
        """Return a function that says whether to make another call. Threads may share it."""
        counter = itertools.count()
        if self.seconds is None:
            return lambda: next(counter) < (self.iterations or 0)
        end = time.perf_counter() + self.seconds
        return lambda: not next(counter) or time.perf_counter() < end


@contextlib.contextmanager
def keep_collections_short() -> Iterator[None]:
    gc.collect()
    gc.freeze()  # Collections stay possible for a model that makes garbage, but have little to look through.
    try:
        yield
    finally:
        gc.unfreeze()


def _call_repeatedly(call: Call, go_on: Callable[[], bool]) -> "array[int]":
    nanoseconds = array("q")
    while go_on():
        nanoseconds.append(call())
    return nanoseconds


def time_calls(calls: Sequence[Call], warmup: int, length: Length, watch_memory: bool = False) -> Timed:
    """Each of `calls` gets a thread."""
    with keep_collections_short(), ThreadPoolExecutor(len(calls)) as pool:
        started, go_on, in_use = 0.0, length.make_counter(), 0

        def start() -> None:
            nonlocal started, go_on, in_use
            in_use = memory.measure_bytes_in_use() if watch_memory else 0
            started, go_on = time.perf_counter(), length.make_counter()

        all_warm = threading.Barrier(len(calls), action=start)

        def work(call: Call) -> "array[int]":
            try:
                _call_repeatedly(call, Length(warmup).make_counter())
            except BaseException:
                all_warm.abort()
                raise
            with contextlib.suppress(threading.BrokenBarrierError):
                all_warm.wait()
                return _call_repeatedly(call, go_on)
            return array("q")

        others = [pool.submit(work, call) for call in calls[1:]]
        parts = [work(calls[0]), *(other.result() for other in others)]
        elapsed = time.perf_counter() - started
        our_own = sum(part.itemsize * len(part) for part in parts)
        growth_mb = max(memory.measure_bytes_in_use() - in_use - our_own, 0) / 2**20 if watch_memory else None
    if calls[0].has_gaps:
        elapsed = max(map(sum, parts)) / 1e9
    return Timed(np.concatenate(parts) / 1e6, 1000 * elapsed, growth_mb)


def add_warm_up(call: Measure) -> Measure:
    """A process that has just woken is slower for a few microseconds. So of short calls, only the last counts."""

    def measure() -> int:
        for _ in range(_MOST_TO_WARM):
            if (nanoseconds := call()) > _SHORT_NANOSECONDS:
                break
        return nanoseconds

    return measure


def time_pairs(first: Measure, second: Measure, warmup: int, length: Length) -> tuple[Array, Array]:
    """Time them close together, to meet the same noise, and in random order, so that neither is always colder."""
    calls, shuffler = (first, second), random.Random()
    nanoseconds = array("q"), array("q")
    with keep_collections_short():
        for call in calls * warmup:
            call()
        go_on, orders = length.make_counter(), [(0, 1), (1, 0)]
        for turn in itertools.count():
            if not go_on():
                break
            if turn % 2 == 0:  # Each order comes equally often.
                shuffler.shuffle(orders)
            for side in orders[turn % 2]:
                nanoseconds[side].append(calls[side]())
    return np.array(nanoseconds[0]) / 1e6, np.array(nanoseconds[1]) / 1e6


def measure_overhead_us() -> float:
    return float(np.median(_call_repeatedly(Call(lambda: None), Length(1000).make_counter()))) / 1000


def pick_percentile(ordered: Array, percentile: float) -> float:
    return float(ordered[math.ceil(Fraction(str(percentile)) * len(ordered) / 100) - 1])


def estimate_median(values: Array) -> tuple[float, float, float]:
    """Return the median and its 95% interval from order statistics, which assumes nothing about the noise."""
    from scipy.special import bdtr

    ordered, count = np.sort(values), len(values)
    outside = int(np.searchsorted(bdtr(np.arange(count // 2 + 1), count, 0.5), 0.025, side="right"))
    if not outside:  # There are fewer than six values.
        return float(np.median(ordered)), 0.0, math.inf
    return float(np.median(ordered)), float(ordered[outside - 1]), float(ordered[-outside])


def time_first_inference(runtime: Runtime, inputs: Values, layouts: Mapping[str, Layout]) -> tuple[int, bool]:
    """Return its nanoseconds, and whether it wrote into its inputs."""
    before, inputs = hash_inputs(inputs), lay_out(inputs, layouts)
    return Call(runtime.bind(inputs))(), hash_inputs(inputs) != before


def profile(runtime: Runtime, inputs: Values, runs: int) -> list[list[ProfiledLayer]] | None:
    UNWRITTEN.timed_calls.add(runtime)
    try:
        return runtime.profile(inputs, runs)
    finally:
        UNWRITTEN.timed_calls.discard(runtime)


def bind_call(runtime: Runtime, inputs: Values, layouts: Mapping[str, Layout], resets: bool, restores: bool) -> Call:
    """Before each call, it `resets` the state off the clock, and `restores` the inputs on it."""
    originals, inputs = copy_value(inputs) if restores else {}, lay_out(inputs, layouts)
    call, reset = runtime.bind_with_reset(inputs) if resets else (runtime.bind(inputs), None)

    def restore_and_call() -> object:
        for name, original in originals.items():
            np.copyto(inputs[name], original)
        return call()

    return Call(restore_and_call if restores else call, reset)


class TimedOutputs:
    """Most models give the same bits each time, so only outputs that differ are kept."""

    def __init__(self, runtime: Runtime, calls: Sequence[Call], warmup: int) -> None:
        self._runtime, self._calls, self._fewest = runtime, calls, _FEWEST_CALLS_READ + warmup * len(calls)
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
