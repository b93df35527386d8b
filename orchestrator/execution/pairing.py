"""Which output is compared with which, and what a stored one learns from the other side."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from orchestrator.data.datasets.base import DataBatch
from orchestrator.data.signature import UNKNOWN, TensorInfo
from orchestrator.data.sources import Extent, Source, Unread
from orchestrator.dtypes import DType, Value, Values
from orchestrator.errors import DataError
from orchestrator.notices import Code, Notice
from orchestrator.plan.plans import Plan
from orchestrator.wording import shape_text, suggest


@dataclass(slots=True)
class Pairing:
    """One batch's outputs, ready to be checked. The two sides go by the same names, and `unchecked` ones are gone."""

    batch: DataBatch
    actual: Values
    expected: Values | None
    missing: Sequence[str] = ()  # Expected, and not among the actual outputs.
    aliases: dict[str, str] = field(default_factory=dict)  # An output's name on the other side, or before `rename`.
    as_typed: set[str] = field(default_factory=set)  # Outputs of which one side came without a dtype.
    notices: list[Notice] = field(default_factory=list)
    also: "Pairing | None" = None  # With the dataset's own expected outputs, where the case has others too.

    def names_of(self, output: str) -> tuple[str, str]:
        return output, self.aliases.get(output, output)


def pair(batch: DataBatch, actual: Values, expected: Values | None, plan: Plan, also: Values | None = None) -> Pairing:
    """Each output is a value, or a source that is still to be read."""
    pairing = Pairing(batch, {}, None if expected is None else {})
    if plan.rename:
        actual = _renamed(actual, plan.rename)
        pairing.aliases = {new: old for old, new in plan.rename.items()}
    if expected is not None and len(actual) == len(expected) == 1 and actual.keys() != expected.keys():
        (own, value), (other, wanted) = next(iter(actual.items())), next(iter(expected.items()))
        # `output` is only what a function's bare array is called.
        name, alias = (other, own) if own == "output" else (own, other)
        actual, expected, pairing.aliases = {name: value}, {name: wanted}, {name: alias}
    if plan.unchecked:
        unchecked = {name for name in (*actual, *(expected or ())) if plan.leaves_unchecked(*pairing.names_of(name))}
        actual = {name: value for name, value in actual.items() if name not in unchecked}
        expected = expected and {name: value for name, value in expected.items() if name not in unchecked}
    for name, value in actual.items():
        if expected is not None and pairing.expected is not None and name in expected:
            pairing.actual[name], pairing.expected[name] = _read_both(name, value, expected[name], pairing)
        else:
            pairing.actual[name] = _read_alone(value, pairing)
    pairing.missing = [name for name in expected or () if name not in actual]
    if also is not None:
        pairing.also = pair(batch, pairing.actual, also, Plan(unchecked=plan.unchecked))
    return pairing


def _renamed(actual: Values, rename: Mapping[str, str]) -> Values:
    for old in rename.keys() - actual.keys():
        raise DataError(f"`rename` names {old!r}, which is not an output; {suggest(old, actual)}")
    renamed = {rename.get(name, name): value for name, value in actual.items()}
    if len(renamed) < len(actual):
        raise DataError("`rename` gives an output the name of another")
    return renamed


def _as_unread(output: Any) -> Unread | None:
    return output if isinstance(output, Unread) else Unread.whole(output) if isinstance(output, Source) else None


def _read_alone(output: Any, pairing: Pairing) -> Any:
    if (unread := _as_unread(output)) is None:
        return output
    if pairing.batch.labels is None:
        pairing.notices += unread.source.titles_left_out()
    return unread.read(UNKNOWN)


def _read_both(name: str, actual: Any, expected: Any, pairing: Pairing) -> tuple[Value, Value]:
    """The side that knows more of its shape leads, and the other takes what it lacks from that one."""
    own, other = _as_unread(actual), _as_unread(expected)
    if own and other:
        leader = own if own.source.extent > other.source.extent else other
        dtype = _dtype_for(own.source, other.source)
        led = leader.read(TensorInfo(dtype=dtype, as_typed=True))
        like = dataclasses.replace(TensorInfo.of(led, as_typed=True), dtype=dtype)
        actual, expected = (led, other.read(like)) if leader is own else (own.read(like), led)
        pairing.notices += same_file_warnings(name, own.source, other.source)
        if other.source.extent == Extent.NOTHING:
            pairing.notices += own.source.titles_left_out()
    elif own:
        actual = own.read(TensorInfo.of(expected, as_typed=True))
    elif other:
        expected = other.read(TensorInfo.of(actual, as_typed=True))
    sources = [unread.source for unread in (own, other) if unread]
    if any(source.own_dtype is None for source in sources):
        pairing.as_typed.add(name)
    if isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray) and not (actual.size or expected.size):
        _require_emptiness_stated(name, actual.shape, [source.extent for source in sources])
    return actual, expected


def _dtype_for(actual: Source, expected: Source) -> DType | None:
    """For whichever of two stored sides states none. None if nothing tells, as between raw bytes and bare numbers."""
    for source in (actual, expected):
        if source.own_dtype is not None:
            return source.own_dtype
    own, other = actual.natural_dtype, expected.natural_dtype
    if own is None or other is None:
        return None
    return other if own in (np.int64, np.bool_) else own  # Whole numbers fit whatever the other side is.


def same_file_warnings(name: str, actual: Source, expected: Source) -> list[Notice]:
    if not actual.origin or actual.origin != expected.origin:
        return []
    text = f"{name!r} is compared with itself: `actual` and `expected` are both {actual.label}"
    return [Notice(text, Code.SAME_FILE)]


def _require_emptiness_stated(name: str, shape: tuple[int, ...], extents: list[Extent]) -> None:
    """Otherwise a dump of 0 bytes would match a constant, or another such dump."""
    if Extent.NOTHING in extents or extents == [Extent.SIZE, Extent.SIZE]:
        raise DataError(
            f"output {name!r} is empty, {shape_text(shape)}, so nothing would be compared; "
            "if that is meant, state the expected shape, with its 0"
        )
