"""Provide the kernel's parts, which read a value of any dtype and count the steps between two."""

import contextlib
import functools
import platform
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.extending import intrinsic, register_jitable

from orchestrator.checks.numerics.threaded_chunks import Scratch
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType

inlined = functools.cache(register_jitable(error_model="numpy", forceinline=True))


def compile_function(function: Callable[..., None]) -> Any:
    dispatcher = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # There may be nowhere to write.
        dispatcher.enable_caching()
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
def round_up(steps: Any) -> Any:
    """Do what `distance.round_up` does."""
    nearest = np.float64(steps)
    is_short = np.uint64(min(nearest, 2.0**64 - 2048)) < steps and nearest < 2.0**64
    return float_of(bits_of(nearest) + is_short)
