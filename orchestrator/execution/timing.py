"""Times calls: one after another, several at once, or two models in pairs."""

import contextlib
import gc
import itertools
import math
import random
import threading
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from orchestrator.dtypes import Array


class Call(NamedTuple):
    timed: Callable[[], object]
    before: Callable[[], object] | None = None  # Each time, off the clock.


@dataclass(frozen=True)
class Length:
    """So many calls, or calls for so long."""

    iterations: int | None
    seconds: float | None = None

    def tickets(self) -> Callable[[], bool]:
        """A function that says whether to make another call. Threads may share it."""
        counter = itertools.count()
        if self.seconds is None:
            return lambda: next(counter) < (self.iterations or 0)
        end = time.perf_counter() + self.seconds
        return lambda: not next(counter) or time.perf_counter() < end


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    gc.collect()
    gc.freeze()  # Collections stay possible for a model that makes garbage, but have little to look through.
    try:
        yield
    finally:
        gc.unfreeze()


def _loop(call: Call, go_on: Callable[[], bool]) -> "array[int]":
    nanoseconds, clock = array("q"), time.perf_counter_ns
    timed, before = call
    while go_on():
        if before:
            before()
        start = clock()
        timed()
        nanoseconds.append(clock() - start)
    return nanoseconds


def time_calls(calls: Sequence[Call], warmup: int, length: Length) -> tuple[Array, float]:
    """Each latency, and the time that they all took, in milliseconds. Each of `calls` gets a thread."""
    with _undisturbed(), ThreadPoolExecutor(len(calls)) as pool:
        started, go_on = 0.0, length.tickets()

        def start() -> None:
            nonlocal started, go_on
            started, go_on = time.perf_counter(), length.tickets()

        all_warm = threading.Barrier(len(calls), action=start)

        def work(call: Call) -> "array[int]":
            try:
                _loop(call, Length(warmup).tickets())
            except BaseException:
                all_warm.abort()
                raise
            with contextlib.suppress(threading.BrokenBarrierError):
                all_warm.wait()
                return _loop(call, go_on)
            return array("q")

        others = [pool.submit(work, call) for call in calls[1:]]
        parts = [work(calls[0]), *(other.result() for other in others)]
        elapsed = time.perf_counter() - started
    if calls[0].before:
        elapsed = max(map(sum, parts)) / 1e9
    return np.concatenate(parts) / 1e6, 1000 * elapsed


def time_pairs(first: Call, second: Call, warmup: int, length: Length) -> tuple[Array, Array]:
    """Close together, so that both meet the same noise; in random order, so that neither is always the colder."""
    calls, clock, shuffler = (first, second), time.perf_counter_ns, random.Random()
    nanoseconds = array("q"), array("q")
    with _undisturbed():
        for call in calls * warmup:
            _loop(call, Length(1).tickets())
        go_on, orders = length.tickets(), [(0, 1), (1, 0)]
        for turn in itertools.count():
            if not go_on():
                break
            if turn % 2 == 0:  # Each order comes equally often.
                shuffler.shuffle(orders)
            for side in orders[turn % 2]:
                timed, before = calls[side]
                if before:
                    before()
                start = clock()
                timed()
                nanoseconds[side].append(clock() - start)
    return np.array(nanoseconds[0]) / 1e6, np.array(nanoseconds[1]) / 1e6


def overhead_us() -> float:
    return float(np.median(_loop(Call(lambda: None), Length(1000).tickets()))) / 1000


def nearest_rank(ordered: Array, percentile: float) -> float:
    return float(ordered[math.ceil(Fraction(str(percentile)) * len(ordered) / 100) - 1])


def median_with_interval(values: Array) -> tuple[float, float, float]:
    """The median and its 95% interval from order statistics, which assumes nothing about the noise."""
    from scipy.special import bdtr

    ordered, count = np.sort(values), len(values)
    outside = int(np.searchsorted(bdtr(np.arange(count // 2 + 1), count, 0.5), 0.025, side="right"))
    if not outside:  # Fewer than six values.
        return float(np.median(ordered)), 0.0, math.inf
    return float(np.median(ordered)), float(ordered[outside - 1]), float(ordered[-outside])
