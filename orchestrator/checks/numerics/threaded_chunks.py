"""Work through large tensors at the speed of memory: in chunks that stay in the cache, shared out among threads."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from orchestrator.checks.numerics.chunks import measure_rows, slice_flat
from orchestrator.common import dtypes
from orchestrator.common.disk_arrays import is_on_disk
from orchestrator.common.dtypes import Array
from orchestrator.system.machine import count_usable_cores

Result = TypeVar("Result")

CHUNK = 1 << 18
_MOST_ROWS = 1 << 14  # Each row of a chunk has temporaries of its own, however narrow it is.
_THREADS_PAY_FROM = 1 << 21
_VALUES_PER_THREAD = 12_000_000  # This keeps the scratch of many threads under a tenth of a float32 array.
_MOST_THREADS = 8
_LONGEST_DOT = 1 << 13  # For longer ones BLAS starts threads of its own, which spin in the way of ours.


class Scratch:
    """These are one thread's buffers. Fresh ones for each chunk would cost more in page faults than the sums do."""

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

    def like(self, name: str, values: Array, dtype: Any = np.float64) -> Array:
        buffer = self._buffers.get(name)
        if buffer is None or buffer.size < values.size or buffer.dtype != dtype:
            buffer = self._buffers[name] = np.empty(values.size, dtype)
        return buffer[: values.size].reshape(values.shape)

    def copy(self, name: str, values: Array, dtype: Any = np.float64) -> Array:
        buffer = self.like(name, values, dtype)
        np.copyto(buffer, values, casting="unsafe")
        return buffer


def share_out(work: Callable[[Scratch, int], Result], starts: Sequence[int], size: int) -> list[Result]:
    """Return the result for each start, in order, of work on `size` values in all. numpy's warnings are off."""
    results: list[Any] = [None] * len(starts)
    waiting = enumerate(starts)  # Shared: a thread that is held up takes fewer.

    def take_turns() -> None:
        scratch = Scratch()
        with np.errstate(all="ignore"):
            for i, start in waiting:
                results[i] = work(scratch, start)

    if size < _THREADS_PAY_FROM:
        take_turns()
        return results
    threads = min(count_usable_cores(), _MOST_THREADS, max(2, size // _VALUES_PER_THREAD))
    with ThreadPoolExecutor(threads) as pool:
        for thread in [pool.submit(take_turns) for _ in range(threads)]:
            thread.result()
    return results


def map_chunks(function: Callable[..., Result], *arrays: Array) -> list[Result]:
    """Call `function(scratch, *chunks)` for each flat chunk."""

    def work(scratch: Scratch, start: int) -> Result:
        return function(scratch, *(slice_flat(array, start, start + CHUNK) for array in arrays))

    return share_out(work, range(0, arrays[0].size, CHUNK), arrays[0].size)


def map_rows(function: Callable[..., Sequence[Array]], *arrays: Array, chunk: int = CHUNK) -> Sequence[Array]:
    """Return figures for each row, which `function(scratch, *matrices)` works out for a chunk of rows at a time.

    The first array decides what a row is; another may have a single value for each.
    """
    rows, width = measure_rows(arrays[0])
    chunk = min(chunk, CHUNK) if is_on_disk(arrays[0]) else chunk
    step = max(1, min(chunk // max(width, 1), _MOST_ROWS))

    def work(scratch: Scratch, start: int) -> Sequence[Array]:
        return function(scratch, *(take_rows(array, array.size // rows, start, start + step) for array in arrays))

    parts = share_out(work, range(0, rows, step), arrays[0].size)
    return parts[0] if len(parts) == 1 else [np.concatenate(figure) for figure in zip(*parts, strict=True)]


def take_rows(array: Array, width: int, start: int, stop: int) -> Array:
    return dtypes.widen(slice_flat(array, start * width, stop * width)).reshape(-1, width)


def dot_rows(x: Array, y: Array) -> Array:
    """Return each row's dot product in float64. A long row is summed in pieces, each in its own precision."""
    if x.shape[1] <= _LONGEST_DOT:
        return np.asarray(np.vecdot(x, y), np.float64)
    whole = x.shape[1] // _LONGEST_DOT * _LONGEST_DOT
    pieces = (each[:, :whole].reshape(len(x), -1, _LONGEST_DOT) for each in (x, y))
    return np.asarray(np.vecdot(*pieces).sum(axis=1, dtype=np.float64) + np.vecdot(x[:, whole:], y[:, whole:]))


def count_in_rows(flags: Array) -> Array:
    """Do what `count_nonzero(flags, axis=1)` does, several times faster."""
    return np.asarray(np.bitwise_count(np.packbits(flags, axis=1)).sum(axis=1, dtype=np.int64))
