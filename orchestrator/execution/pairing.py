"""Which output is compared with which, and what each side learns from the other."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from orchestrator.data.datasets.base import Feed, Reader
from orchestrator.data.signature import TensorInfo
from orchestrator.data.sources import Source, UnstatedError
from orchestrator.dtypes import Array, Value, Values
from orchestrator.errors import DataError
from orchestrator.wording import suggest


@dataclass(slots=True)
class Step:
    """One batch, ready to be judged. The two sides go by the same names."""

    feed: Feed
    actual: Values
    expected: Values | None
    missing: Sequence[str] = ()  # Expected, and not among the actual outputs.
    aliases: dict[str, str] = field(default_factory=dict)  # An output's name on the other side, or before `rename`.

    @property
    def labels(self) -> Array | None:
        return self.feed.labels


@dataclass(slots=True)
class Unread:
    """Stored outputs that may still need the other side's dtype or shape."""

    source: Source
    read: Reader
    shape: tuple[int, ...] | None = None  # Of what `read` will give, where that is known.


def pair(feed: Feed, actual: Values, expected: Mapping[str, Reader] | None, rename: Mapping[str, str] | None) -> Step:
    step = Step(feed, {}, None if expected is None else {})
    if rename:
        actual = _renamed(actual, rename)
        step.aliases = {new: old for old, new in rename.items()}
    if expected is not None and len(actual) == len(expected) == 1 and actual.keys() != expected.keys():
        (own, value), (other, reader) = next(iter(actual.items())), next(iter(expected.items()))
        # `output` is only what a function's bare array is called.
        name, alias = (other, own) if own == "output" else (own, other)
        actual, expected, step.aliases = {name: value}, {name: reader}, {name: alias}
    for name, value in actual.items():
        value = Unread(value, value.read, value.own_shape) if isinstance(value, Source) else value
        if expected is not None and step.expected is not None and name in expected:
            step.actual[name], step.expected[name] = _settle(value, expected[name])
        else:
            step.actual[name] = value.read(TensorInfo()) if isinstance(value, Unread) else value
    step.missing = [name for name in expected or () if name not in actual]
    return step


def _renamed(actual: Values, rename: Mapping[str, str]) -> Values:
    for old in rename.keys() - actual.keys():
        raise DataError(f"`rename` names {old!r}, which is not an output; {suggest(old, actual)}")
    renamed = {rename.get(name, name): value for name, value in actual.items()}
    if len(renamed) < len(actual):
        raise DataError("`rename` gives an output the name of another")
    return renamed


def _settle(actual: Any, read_expected: Reader) -> tuple[Value, Value]:
    bare: Literal["numbers", "bytes"] | None = None
    if isinstance(actual, Unread):
        source = actual.source
        if source.own_dtype is None:
            bare = "bytes" if source.natural_dtype is None else "numbers"
        if source.own_dtype is None or source.own_shape is None:
            # Whole numbers fit whatever the other side is, so they don't get to decide.
            natural = source.natural_dtype
            decides = source.own_dtype is not None or natural not in (np.int64, np.bool_)
            try:
                expected = read_expected(TensorInfo(dtype=natural if decides else None, shape=actual.shape, bare=bare))
            except UnstatedError:
                pass
            else:
                return actual.read(TensorInfo.of(expected)), expected
        actual = actual.read(TensorInfo())
    like = TensorInfo.of(actual)
    return actual, read_expected(dataclasses.replace(like, bare=bare) if bare else like)


def as_readers(outputs: Values) -> dict[str, Reader]:
    """A reference's outputs."""
    return {name: value.read if isinstance(value, Source) else _constant(value) for name, value in outputs.items()}


def _constant(value: Value) -> Reader:
    return lambda _: value
