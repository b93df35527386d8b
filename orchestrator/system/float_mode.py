"""The processor's floating-point mode says whether a thread flushes denormals to zero, and how it rounds.

Frameworks change it for the calling thread. Left so, it would change our comparisons, and other models' results.
"""

import contextlib
import ctypes
import functools
import platform
import sys
from collections.abc import Iterator

_ROOM = 128  # More than any platform's `fenv_t` takes.
_MXCSR_OFFSET, _FLUSH_BITS = 28, 0x8040  # On Linux x86-64, these bits flush results and inputs to zero.
# These are variables, so that Python can't work the probes out when it compiles them.
_DENORMAL, _ONE, _SPECK = 5e-324, 1.0, 1e-20


@functools.cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def is_standard() -> bool:
    return _DENORMAL * _ONE != 0 and _ONE + _SPECK == _ONE == _ONE - _SPECK


def take() -> bytes | None:
    """Return this thread's mode, or None for the standard one, and go back to that."""
    if is_standard():
        return None
    library, mode = _load_libc(), ctypes.create_string_buffer(_ROOM)
    library.fegetenv(mode)
    is_a_symbol = sys.platform == "darwin"  # `FE_DFL_ENV` is a macro, which Linux defines as -1.
    library.fesetenv(ctypes.byref(ctypes.c_char.in_dll(library, "_FE_DFL_ENV")) if is_a_symbol else ctypes.c_void_p(-1))
    return mode.raw


def restore(mode: bytes | None) -> None:
    """Give this thread a mode that `take` returned."""
    if mode is not None:
        _load_libc().fesetenv(mode)


@functools.cache
def make_flushing_mode() -> bytes | None:
    """Return the mode in which denormals count as zero, or None where it isn't known how to make that."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        return None
    with use_standard():
        _load_libc().fegetenv(mode := ctypes.create_string_buffer(_ROOM))
    ctypes.c_uint32.from_buffer(mode, _MXCSR_OFFSET).value |= _FLUSH_BITS
    return mode.raw


@contextlib.contextmanager
def use_standard() -> Iterator[None]:
    """Start the block in the standard mode, and end it in the mode of before."""
    mode = take()
    try:
        yield
    finally:
        take()
        restore(mode)
