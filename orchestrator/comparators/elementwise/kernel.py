"""The compiled twin of `scan.tally_of(rule.measure(…))`: one fused, vectorised pass at the speed of memory."""

import contextlib
import functools
import hashlib
import marshal
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic, register_jitable

from orchestrator import dtypes
from orchestrator.comparators.chunks import flat_slice
from orchestrator.comparators.elementwise.rule import TINY, Formula, Rule
from orchestrator.dtypes import Array, DType

_COLUMNS = 6
_BLOCKS_PER_CALL = 64
_MOST_THREADS = 4  # A few threads saturate the memory bus.
_INFINITY_BITS = int(np.float64(np.inf).view(np.int64))


def _bit_cast(source: Any, target: Any) -> Any:
    def typed(_context: Any, _value: Any) -> Any:
        return target(source), lambda context, builder, _, args: builder.bitcast(
            args[0], context.get_value_type(target)
        )

    return intrinsic(typed)


# Non-negative floats order as their bits do, with NaN above all. An integer maximum vectorises; a float one doesn't.
_bits = _bit_cast(numba.float64, numba.int64)
_float = _bit_cast(numba.int64, numba.float64)


def _compile(function: Callable[..., None]) -> Any:
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # There may be nowhere to write.
        compiled.enable_caching()
    return compiled


@functools.cache
def _kernel_for(formula: Formula) -> Any:
    register_jitable(error_model="numpy", inline="always")(formula)
    # numba's cache watches this file only, and the closure: this ties it to the formula's code too.
    fingerprint = hashlib.sha256(marshal.dumps((formula.__code__.co_code, formula.__code__.co_consts), 2)).digest()[0:7]
    version = int.from_bytes(fingerprint)

    def kernel(
        actual: Array, expected: Array, block: int, constants: Any, match_inf: bool, match_nan: bool, out: Array
    ) -> None:
        _ = version
        for row in range(len(out)):
            a, e = actual[row * block : (row + 1) * block], expected[row * block : (row + 1) * block]
            count = unmatched = largest = score = excess = mismatch_error = 0
            for i in range(len(a)):
                x, y = np.float64(a[i]), np.float64(e[i])
                d = abs(x - y)
                error, bound = formula(d, abs(x), abs(y), constants)
                count += error > bound
                largest = max(largest, _bits(d))
                score = max(score, _bits(error / (bound if bound > TINY else TINY)))
                excess = max(excess, _bits(error - bound))
                mismatch_error = max(mismatch_error, _bits(error) if error > bound else 0)
            if largest >= _INFINITY_BITS:  # Rare, so NaN and infinity get a loop of their own.
                count = largest = score = excess = mismatch_error = 0
                for i in range(len(a)):
                    x, y = np.float64(a[i]), np.float64(e[i])
                    finite = (abs(x) < np.inf) & (abs(y) < np.inf)
                    unmatched += not (finite | (match_inf & (x == y)) | (match_nan & (x != x) & (y != y)))
                    x, y = (x, y) if finite else (np.float64(0), np.float64(0))
                    d = abs(x - y)
                    error, bound = formula(d, abs(x), abs(y), constants)
                    count += error > bound
                    largest = max(largest, _bits(d))
                    score = max(score, _bits(error / (bound if bound > TINY else TINY)))
                    excess = max(excess, _bits(error - bound))
                    mismatch_error = max(mismatch_error, _bits(error) if error > bound else 0)
            out[row, 0], out[row, 1], out[row, 2] = count + unmatched, unmatched, _float(largest)
            out[row, 3], out[row, 4], out[row, 5] = _float(score), _float(excess), _float(mismatch_error)

    return _compile(kernel)


@_compile
def _look_up(codes: Array, table: Array, out: Array) -> None:
    for i in range(len(codes)):
        out[i] = table[codes[i]]


@functools.cache
def _value_table(dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype).astype(np.float32)


def _needs_table(array: Array) -> bool:
    return array.dtype == np.float16 or dtypes.is_narrow(array.dtype)


def _readable(chunk: Array, scratch: Array) -> Array:
    """As the one kind of array that the kernel is compiled for: contiguous, read-only, of a type numba knows."""
    if not (chunk.flags.c_contiguous and chunk.flags.aligned):
        chunk = chunk.copy()
    if _needs_table(chunk):
        _look_up(chunk.view(f"u{chunk.itemsize}"), _value_table(chunk.dtype), scratch)
        chunk = scratch[: len(chunk)]
    chunk = chunk.view()
    chunk.flags.writeable = False
    return chunk


def summarise_blocks(rule: Rule, actual: Array, expected: Array, block: int) -> Array:
    """A row per block: mismatches, unmatched, and the maxima of d, score, excess and a mismatch's error."""
    kernel = _kernel_for(rule.formula)
    out = np.zeros((-(-actual.size // block), _COLUMNS))
    policy = rule.nonfinite != "reject", rule.nonfinite == "match_all"
    constants = tuple(map(float, rule.constants))
    firsts = iter(range(0, len(out), _BLOCKS_PER_CALL))  # Shared: a thread that is held up takes fewer.

    def work() -> None:
        scratch = [np.empty(_BLOCKS_PER_CALL * block * _needs_table(side), np.float32) for side in (actual, expected)]
        for first in firsts:
            start, stop = first * block, (first + _BLOCKS_PER_CALL) * block
            a = _readable(flat_slice(actual, start, stop), scratch[0])
            e = _readable(flat_slice(expected, start, stop), scratch[1])
            kernel(a, e, block, constants, *policy, out[first : first + _BLOCKS_PER_CALL])

    helpers = min(os.cpu_count() or 1, _MOST_THREADS, len(out) // _BLOCKS_PER_CALL) - 1
    with ThreadPoolExecutor(max(helpers, 1)) as pool:
        running = [pool.submit(work) for _ in range(helpers)]
        work()
        for helper in running:
            helper.result()
    return out
