"""Compile the twin of `scan.count_up(rule.measure(…))`: one fused, vectorised pass at the speed of memory."""

import contextlib
import functools
import hashlib
import inspect
import platform
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, register_jitable

from orchestrator.checks.comparators.elementwise.rule import TINY, Formula, Rule, have_exact_distance, within_sum
from orchestrator.checks.numerics.chunks import slice_flat
from orchestrator.checks.numerics.threaded_chunks import Scratch, share_out
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType

inlined = functools.cache(register_jitable(error_model="numpy", forceinline=True))
_COLUMNS = 6
_VALUES_PER_CALL, _COPIED_PER_CALL = 1 << 21, 1 << 19
_JUST_OVER_1 = 1 + 2.0**-51  # Rounding must not make a new maximum of a tie.
_INFINITY_BITS = int(np.float64(np.inf).view(np.int64))


class _OptionalCache(FunctionCache):  # type: ignore[misc]
    """A cache only saves time, so one that is damaged or has no room must not stop a comparison."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with contextlib.suppress(Exception):  # A damaged file raises errors of many kinds.
            return super().load_overload(sig, target_context)
        with contextlib.suppress(OSError):
            self.flush()
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(sig, data)


def compile_function(function: Callable[..., None]) -> Any:
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # There may be nowhere to write.
        dispatcher._cache = _OptionalCache(function)
    return dispatcher


def _bit_cast(source: Any, target: Any) -> Any:
    def build(_context: Any, _value: Any) -> Any:
        return target(source), lambda context, builder, _, args: builder.bitcast(
            args[0], context.get_value_type(target)
        )

    return intrinsic(build)


# Non-negative floats order as their bits do, with NaN above all. An integer maximum vectorises; a float one doesn't.
bits_of = _bit_cast(numba.float64, numba.int64)
float_of = _bit_cast(numba.int64, numba.float64)
_float32_of = _bit_cast(numba.uint32, numba.float32)


def _widen_half(_context: Any, _bits: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.fpext(builder.bitcast(args[0], ir.HalfType()), ir.FloatType())

    return numba.float32(numba.uint16), build


_float32_of_half = intrinsic(_widen_half)


@inlined
def _read_plain(value: Any) -> Any:
    return np.float64(value)


@inlined
def _read_bfloat16(bits: Any) -> Any:
    return np.float64(_float32_of(np.uint32(bits << 16)))


@inlined
def _read_float16(bits: Any) -> Any:
    return np.float64(_float32_of_half(bits))


def _has_float16_instructions() -> bool:
    """Without them LLVM calls a library function, which numba doesn't link."""
    if numba.config.CPU_NAME or numba.config.CPU_FEATURES is not None or not numba.config.ENABLE_AVX:
        return False
    return platform.machine() in ("arm64", "aarch64") or bool(binding.get_host_cpu_features().get("f16c"))


# These take a value's bits. Other types that numba lacks are looked up in a table.
_READERS = {"bfloat16": _read_bfloat16} | ({"float16": _read_float16} if _has_float16_instructions() else {})


def choose_reader(dtype: DType) -> Any:
    """Return the function that makes a float64 of an item from `make_readable`."""
    return _READERS.get(dtypes.name_of(dtype), _read_plain)


def _is_looked_up(dtype: DType) -> bool:
    return dtypes.name_of(dtype) not in _READERS and (dtype == np.float16 or dtypes.is_narrow(dtype))


def is_read_in_place(array: Array) -> bool:
    return array.flags.c_contiguous and array.flags.aligned and not _is_looked_up(array.dtype)


def make_readable(chunk: Array, scratch: Scratch, name: str) -> Array:
    if dtypes.name_of(chunk.dtype) in _READERS:
        return view_for_kernel(chunk, np.uint16)
    if _is_looked_up(chunk.dtype):
        wide = scratch.like(name, chunk, np.float32)
        _look_up(view_for_kernel(chunk, f"u{chunk.itemsize}"), _tabulate_values(chunk.dtype), wide)
        return view_for_kernel(wide, np.float32)
    return view_for_kernel(chunk, chunk.dtype)


def view_for_kernel(chunk: Array, dtype: Any) -> Array:
    """View a chunk as the one kind of array that the kernel is compiled for: contiguous, aligned and read-only."""
    view: Array = (chunk if chunk.flags.c_contiguous and chunk.flags.aligned else chunk.copy()).view(dtype)
    view.flags.writeable = False
    return view


@compile_function
def _look_up(codes: Array, table: Array, out: Array) -> None:
    for i in range(len(codes)):
        out[i] = table[codes[i]]


@functools.cache
def _tabulate_values(dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype).astype(np.float32)


@inlined
def count_integer_steps(x: Any, y: Any, _mask: Any) -> Any:
    return np.uint64(max(x, y)) - np.uint64(min(x, y))


@inlined
def count_float_steps(x: Any, y: Any, mask: Any) -> Any:
    """Count the steps between two floats, given their bits as signed integers. `mask` leaves out the sign."""
    return count_integer_steps(-(x & mask) if x < 0 else x, -(y & mask) if y < 0 else y, mask)


@inlined
def count_no_steps(_x: Any, _y: Any, _mask: Any) -> Any:
    return np.uint64(0)


@inlined
def _round_steps_up(steps: Any) -> Any:
    """Do what `rule.round_up` does."""
    nearest = np.float64(steps)
    is_short = np.uint64(min(nearest, 2.0**64 - 2048)) < steps and nearest < 2.0**64
    return float_of(bits_of(nearest) + is_short)


@inlined
def _measure_bytes(a: Any, e: Any) -> Any:
    """Return the widest gap, and the smallest expected magnitude among the pairs that differ."""
    widest, smallest = np.uint8(0), np.uint8(255)
    for i in range(len(a)):
        widest = max(widest, np.uint8(max(a[i], e[i]) - min(a[i], e[i])))
        smallest = min(smallest, np.uint8(np.uint8(abs(e[i])) | np.uint8(255 * (a[i] == e[i]))))
    return widest, smallest


@functools.cache
def _build_kernel(
    formula: Formula, read_a: Any, read_e: Any, steps_of: Any, has_one_bound: bool, has_bytes: bool
) -> Any:
    """Build a kernel. With `has_one_bound`, a block's figures follow from its steps, without the formula.

    With `has_bytes`, a block is first screened in bytes: its widest gap must fit the bound of its smallest value.
    """
    inlined(formula)
    # numba's cache watches this file only, and the closure: this ties it to the formula too.
    version = int.from_bytes(hashlib.sha256(inspect.getsource(formula).encode()).digest()[:7])
    counts_steps, are_integers = steps_of is not count_no_steps, steps_of is count_integer_steps

    def kernel(sides: Any, block: int, limits: Any, policy: Any, out: Array, farthest: Array) -> None:
        _ = version
        (constants, steps_allowed, mask), (match_inf, match_nan) = limits, policy

        def is_unremarkable(row: int, largest: float, score: float, most_steps: Any) -> bool:
            """Tell that a block has no mismatch and beats no earlier one, far quicker than its figures would."""
            part = slice(row * block, (row + 1) * block)
            a, e, codes_a, codes_e = sides[0][part], sides[1][part], sides[2][part], sides[3][part]
            if are_integers and has_one_bound:
                narrow = type(steps_allowed)  # A vector holds more of those.
                most = narrow(0)
                for i in range(len(a)):
                    most = max(most, narrow(steps_of(codes_a[i], codes_e[i], mask)))
                return bool(most <= min(most_steps, steps_allowed))
            if counts_steps:
                return False
            share, within = min(score * _JUST_OVER_1, 1.0), 0
            if has_bytes:
                widest, smallest = _measure_bytes(a, e)
                if widest <= min(largest, share * (constants[0] + constants[1] * smallest)):
                    return True
            for i in range(len(a)):
                x, y = read_a(a[i]), read_e(e[i])
                error, bound = formula(abs(x - y), abs(x), abs(y), constants)
                within += (error <= share * bound) & (abs(x - y) <= largest)
            return within == len(a)

        def summarise(row: int, with_care: bool) -> bool:
            part = slice(row * block, (row + 1) * block)
            a, e, codes_a, codes_e = sides[0][part], sides[1][part], sides[2][part], sides[3][part]
            count = unmatched = largest = score = excess = mismatch_error = 0
            most_steps = np.uint64(0)
            for i in range(len(a)):
                x, y, steps = read_a(a[i]), read_e(e[i]), steps_of(codes_a[i], codes_e[i], mask)
                if with_care:
                    finite = (abs(x) < np.inf) & (abs(y) < np.inf)
                    unmatched += not (finite | (match_inf & (x == y)) | (match_nan & (x != x) & (y != y)))
                    x, y, steps = (x, y, steps) if finite else (np.float64(0), np.float64(0), np.uint64(0))
                d, most_steps = abs(x - y), max(most_steps, steps)
                largest = 0 if are_integers else max(largest, bits_of(d))
                if has_one_bound:
                    count += steps > steps_allowed
                    continue
                error, bound = formula(_round_steps_up(steps) if counts_steps else d, abs(x), abs(y), constants)
                count += error > bound
                score = max(score, bits_of(error / (bound if bound > TINY else TINY)))
                excess = max(excess, bits_of(error - bound))
                mismatch_error = max(mismatch_error, bits_of(error) if error > bound else 0)
            if has_one_bound:
                error, bound = _round_steps_up(most_steps), constants[0]
                score, excess = bits_of(error / max(bound, TINY)), max(bits_of(error - bound), 0)
                mismatch_error = bits_of(error) if count else 0
            out[row, 0], out[row, 1], farthest[row] = count + unmatched, unmatched, most_steps
            out[row, 2] = _round_steps_up(most_steps) if are_integers else float_of(largest)
            out[row, 3], out[row, 4], out[row, 5] = float_of(score), float_of(excess), float_of(mismatch_error)
            return largest < _INFINITY_BITS

        largest_yet, score_yet, steps_yet, follows_a_mismatch = 0.0, 0.0, np.uint64(0), False
        for row in range(len(out)):
            if not follows_a_mismatch and is_unremarkable(row, largest_yet, score_yet, steps_yet):
                continue
            if not summarise(row, False):  # Rare, so NaN and infinity get a pass of their own.
                summarise(row, True)
            largest_yet, score_yet = max(largest_yet, out[row, 2]), max(score_yet, out[row, 3])
            steps_yet, follows_a_mismatch = max(steps_yet, farthest[row]), out[row, 0] > 0

    # The name picks the cache's files. Kernels that shared them could be swapped when two processes write at once.
    parts = [each.__name__.strip("_") for each in (formula, read_a, read_e, steps_of)]
    kernel.__qualname__ = ".".join([*parts, str(has_one_bound), str(has_bytes)])
    return compile_function(kernel)


def summarise_blocks(rule: Rule, actual: Array, expected: Array, block: int) -> tuple[Array, int]:
    """Return a row of figures per block, and the most steps between two values.

    A row has mismatches, unmatched, and the maxima of d, score, excess and a mismatch's error.
    A block with no mismatch and none of the whole's maxima may be left as zeros.
    The steps are exact for `ulp` and 64-bit integers.
    """
    has_one_bound = rule.formula is within_sum and not rule.relative
    steps_of, counted_in = _choose_counter(rule, actual, expected, has_one_bound)
    readers = choose_reader(actual.dtype), choose_reader(expected.dtype)
    has_bytes = rule.formula is within_sum and actual.dtype == expected.dtype in (np.int8, np.uint8)
    kernel = _build_kernel(rule.formula, *readers, steps_of, has_one_bound and counted_in is not None, has_bytes)
    out = np.zeros((-(-actual.size // block), _COLUMNS))
    farthest = np.zeros(len(out), np.uint64)
    unsigned = np.dtype(np.uint64 if counted_in is None else f"u{counted_in.itemsize}")
    steps_allowed = unsigned.type(int(min(rule.absolute, np.iinfo(unsigned).max)))
    limits = tuple(map(float, rule.constants)), steps_allowed, 2 ** (8 * actual.itemsize - 1) - 1
    needs_no_copy = actual.dtype == expected.dtype and all(map(is_read_in_place, (actual, expected)))
    step = _VALUES_PER_CALL if needs_no_copy else _COPIED_PER_CALL
    policy = rule.nonfinite != "reject", rule.nonfinite == "match_all"

    def work(scratch: Scratch, start: int) -> None:
        a, e = (slice_flat(side, start, start + step) for side in (actual, expected))
        values = make_readable(a, scratch, "actual"), make_readable(e, scratch, "expected")
        codes = values if counted_in is None else (_to_codes(a, counted_in), _to_codes(e, counted_in))
        rows = slice(start // block, (start + step) // block)
        kernel((*values, *codes), block, limits, policy, out[rows], farthest[rows])

    share_out(work, range(0, actual.size, step), actual.size)
    return out, int(farthest.max())


def _choose_counter(rule: Rule, actual: Array, expected: Array, has_one_bound: bool) -> tuple[Any, Any]:
    """Return the function that counts the steps between two values, and the dtype in which it does."""
    if rule.distance and dtypes.kind_of(actual.dtype) == "float":
        return count_float_steps, actual.dtype
    are_integers = actual.dtype.kind in "iu" and expected.dtype.kind in "iu"
    if have_exact_distance(actual, expected) or (are_integers and has_one_bound):
        return count_integer_steps, np.result_type(actual, expected)
    return count_no_steps, None


def _to_codes(chunk: Array, dtype: Any) -> Array:
    return view_for_kernel(chunk.astype(dtype, copy=False), dtype if dtype.kind in "iu" else f"i{dtype.itemsize}")
