"""Calls a model on inputs that lie in given layouts and, in a sweep, between guard zones.

Until here, a batch holds plain arrays and only names its layouts, so that a far end can lay them out in the same way.
"""

import ctypes
import functools
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType, Values
from orchestrator.common.layouts import Layout, Strides, plan_strides
from orchestrator.common.marked_nan import GUARD_BITS
from orchestrator.common.wording import format_shape, plural
from orchestrator.runtimes.base import Runtime
from orchestrator.user_code.unwritten_memory import UNWRITTEN

# A sum shows a stray NaN, but a maximum or a minimum may pass over it, so some trials have extreme numbers instead.
Filling = Literal["nan", "highest", "lowest"]
_ALIGNMENT = 64
_NARROWEST_ZONE, _WIDEST_ZONE = 1024, 2**20
_MOST_GUARDED_ARRAYS = 32  # They all stay in memory until the call has ended.
_HIGHEST_BITS = {"float16": 0x7BFF, "bfloat16": 0x7F7F, "float32": 0x7F7FFFFF, "float64": 0x7FEFFFFFFFFFFFFF}
_OTHER_BYTES = {"nan": 0x55, "highest": 0x7F, "lowest": 0x8F}


class Guarding(NamedTuple):
    filling: Filling
    in_place: tuple[str, ...]  # The model may change these inputs.


class Damage(NamedTuple):
    """The model wrote where it must not."""

    input: str | None  # It is None for an array that the model made itself.
    text: str


class GuardedCall(NamedTuple):
    outputs: Values
    damage: list[Damage]
    changed: list[str]  # Of the inputs that are `in_place`, these have new values.
    unreturned: list[str]  # What is in these of them afterwards is not among the outputs.


@functools.cache
def _choose_pattern(dtype: DType, filling: Filling, variant: int) -> Array:
    """Return what fills a zone. Each `variant` differs, so that a copy from one zone to another shows."""
    name = {"complex64": "float32", "complex128": "float64"}.get(dtypes.name_of(dtype), dtypes.name_of(dtype))
    if name not in GUARD_BITS:
        return np.array(_OTHER_BYTES[filling] - variant, np.uint8)
    width = int(name[-2:])
    bits = GUARD_BITS[name] if filling == "nan" else _HIGHEST_BITS[name] | (filling == "lowest") << width - 1
    return np.array(bits - variant, f"u{width // 8}")


class _Plot(NamedTuple):
    """This says where a tensor lies in a buffer that starts at an aligned address. It counts in bytes."""

    size: int
    start: int
    end: int
    first: int
    strides: tuple[int, ...]


@functools.lru_cache(maxsize=2**13)
def _plan_plot(layout: Layout, shape: tuple[int, ...], itemsize: int) -> _Plot:
    strides = layout if isinstance(layout, Strides) else plan_strides(layout, shape)
    in_bytes, (first, span) = tuple([step * itemsize for step in strides.steps]), strides.measure_reach()
    # A zone holds a whole row, since a loop over rows may go one too far.
    zone = _round_up(min(max([_NARROWEST_ZONE, *map(abs, in_bytes)]), _WIDEST_ZONE))
    start = zone + strides.skew * itemsize
    end = start + span * itemsize
    return _Plot(_round_up(end) + zone, start, end, start + first * itemsize, in_bytes)


def _round_up(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


class _Placed:
    """It holds a copy of a tensor in a buffer, the rest of which is a pattern."""

    def __init__(self, value: Array, layout: Layout, pattern: Array) -> None:
        plot = self._plot = _plan_plot(layout, value.shape, value.itemsize)
        room = np.ndarray(((plot.size + _ALIGNMENT) // pattern.itemsize,), pattern.dtype)
        room.fill(pattern)
        self._room, self._shift = room, -ctypes.addressof(ctypes.c_char.from_buffer(room.data)) % _ALIGNMENT
        self.array: Array = np.ndarray(value.shape, value.dtype, room, self._shift + plot.first, plot.strides)
        self.array[...] = value
        self._shape, self._size = value.shape, value.itemsize  # The model may change the array's own.

    def remember(self) -> None:
        self._before = self._room.tobytes()

    def is_untouched(self) -> bool:
        return self._room.tobytes() == self._before

    def describe_damage(self, what: str, *, may_change: bool) -> str | None:
        after = self._room.tobytes()
        start, end = self._shift + self._plot.start, self._shift + self._plot.end
        is_dense = end - start == self.array.nbytes
        if may_change and is_dense and after[:start] == self._before[:start] and after[end:] == self._before[end:]:
            return None
        changed = np.frombuffer(after, np.uint8) != np.frombuffer(self._before, np.uint8)
        first, strides = self._shift + self._plot.first, (*self._plot.strides, 1)
        own: Array = np.ndarray((*self._shape, self._size), bool, changed, first, strides)
        inside = own.any(axis=-1)
        own[...] = False
        if (places := np.unique((np.flatnonzero(changed) - start) // self._size)).size:
            where = _describe_place(int(places[0]), (end - start) // self._size)
            return f"the model wrote outside {what}: {plural(places.size, 'element')}, from {where}"
        if may_change:
            return None
        return (
            f"the model changed {int(inside.sum()):,} of the {plural(inside.size, 'value')} of {what}, "
            f"first at {format_shape(np.argwhere(inside)[0].tolist())}; if that is meant, list it under `in_place`"
        )


def _describe_place(place: int, span: int) -> str:
    if place < 0:
        return f"{-place:,} before its start"
    if place < span:
        return "a gap between its elements"
    return f"{place - span + 1:,} past its last one"


def is_a_tensor(value: object) -> bool:
    return isinstance(value, np.ndarray) and not value.dtype.hasobject


def _place(value: Array, layout: Layout, filling: Filling, variant: int) -> _Placed:
    pattern = _choose_pattern(value.dtype, filling, variant % 16)
    placed = _Placed(value, layout, pattern)
    # A hook's elements may share their places, and its values may have been changed since.
    if isinstance(layout, Strides) and placed.array.tobytes() != value.tobytes():
        return _Placed(value, "c", pattern)
    return placed


def lay_out(inputs: Values, layouts: Mapping[str, Layout]) -> Values:
    wanted = (name for name in layouts if is_a_tensor(inputs[name]))
    return {**inputs, **{name: _place(inputs[name], layouts[name], "nan", 0).array for name in wanted}}


def call_laid_out(runtime: Runtime, inputs: Values, layouts: Mapping[str, Layout]) -> Values:
    inputs = lay_out(inputs, layouts)
    UNWRITTEN.begin_call(None)
    try:
        return runtime.infer(inputs)
    finally:
        UNWRITTEN.end_call()


def call_guarded(runtime: Runtime, inputs: Values, layouts: Mapping[str, Layout], guarding: Guarding) -> GuardedCall:
    """Run the model on copies of the tensors, and see what it writes to them and around them."""
    try:
        return _call_guarded(runtime, inputs, layouts, guarding, _MOST_GUARDED_ARRAYS)
    except (ValueError, RuntimeError) as error:
        if "resiz" not in str(error):
            raise
    return _call_guarded(runtime, inputs, layouts, guarding, 0)  # An array between zones can't be resized.


def _call_guarded(
    runtime: Runtime, inputs: Values, layouts: Mapping[str, Layout], guarding: Guarding, most_own: int
) -> GuardedCall:
    inputs = dict(inputs)
    watched: list[tuple[str | None, _Placed]] = []

    def watch(name: str | None, value: Array, layout: Layout) -> Array:
        placed = _place(value, layout, guarding.filling, len(watched))
        placed.remember()
        watched.append((name, placed))
        return placed.array

    def guard_own_array(made: Array) -> Array:
        if len(watched) >= len(inputs) + most_own or not made.flags.forc or made.dtype.names:
            return made
        if guarding.filling != "nan" and made.dtype.kind in "biu":  # All one bits may be the right answer.
            made.fill(0)
        return watch(None, made, "c" if made.flags.c_contiguous else "fortran")

    for name, value in inputs.items():
        if is_a_tensor(value):
            inputs[name] = watch(name, value, layouts.get(name, "c"))
    UNWRITTEN.begin_call(guard_own_array if most_own else None)
    try:
        outputs = runtime.infer(inputs)
    finally:
        UNWRITTEN.end_call()
    damage = []
    for owner, placed in watched:
        if placed.is_untouched():
            continue
        what = "this input" if owner else f"an array of {format_shape(placed.array.shape)} that it got from `empty`"
        if text := placed.describe_damage(what, may_change=owner is None or owner in guarding.in_place):
            damage.append(Damage(owner, text))
    if not (guarding.in_place and isinstance(outputs, dict)):
        return GuardedCall(outputs, damage, [], [])
    left = {name: x for name, x in watched if name and name in guarding.in_place and x.array.size}
    returned = [each.tobytes() for each in outputs.values() if is_a_tensor(each)]
    changed = [name for name, x in left.items() if not x.is_untouched()]
    return GuardedCall(
        outputs, damage, changed, [name for name, x in left.items() if x.array.tobytes() not in returned]
    )
