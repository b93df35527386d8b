"""Describe what a model takes, and tell whether given inputs fit it."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Optional, TypeVar, Union

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.disk_arrays import is_on_disk, join_on_disk
from orchestrator.common.dtypes import DType, PerSample, Value, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape

Shape = tuple[Union[int, str, None], ...]  # An open dimension is its name, or None.
Size = TypeVar("Size")


@dataclass(frozen=True)
class TensorInfo:
    """This is what is known of a value before it is read. None stands for anything."""

    name: str = ""
    dtype: DType | None = None
    shape: Shape | None = None
    container: Literal["tensor", "sequence", "map"] | None = None
    required: bool = True
    also_takes: DType | None = None  # The stored type of a quantised input.
    floats_as: DType | None = None  # Where any dtype will do, the one for bare fractions.
    aliases: tuple[str, ...] = ()  # Other names by which a viewer may show it.
    as_typed: bool = False  # Bare numbers that a narrow `dtype` would round are to keep their digits.

    @classmethod
    def of(cls, value: Value, name: str = "", *, as_typed: bool = False) -> "TensorInfo":
        if isinstance(value, np.ndarray):
            return cls(name, value.dtype, value.shape, "tensor", as_typed=as_typed)
        if value is None:
            return cls(name, required=False)
        first = next(iter(value.values() if isinstance(value, dict) else value), None)
        return cls(name, cls.of(first).dtype, None, "map" if isinstance(value, dict) else "sequence", as_typed=as_typed)

    def __str__(self) -> str:
        return f"{self.name}: {self.type_text}"

    @property
    def type_text(self) -> str:
        parts = [
            "optional" if not self.required else "",
            f"{self.container} of" if self.container in ("sequence", "map") else "",
            dtypes.name_of(self.dtype) if self.dtype is not None else "any dtype",
            format_shape(self.shape) if self.shape is not None else "",
        ]
        return " ".join(filter(None, parts))

    def replace_length(self, length: int | None) -> "TensorInfo":
        """Return a copy with another size for its first axis."""
        return dataclasses.replace(self, shape=(length, *self.shape[1:])) if self.shape else self

    def accepts(self, value: Value) -> bool:
        if value is None:
            return not self.required or self.container is None
        given = TensorInfo.of(value)
        if self.container not in (None, given.container):
            return False
        return (given.dtype is None or self.takes_dtype(given.dtype)) and shapes_agree(self.shape, given.shape)

    def takes_dtype(self, dtype: DType) -> bool:
        return self.dtype is None or dtype in [each for each in (self.dtype, self.also_takes) if each is not None]


def shapes_agree(first: Shape | None, second: Shape | None) -> bool:
    if first is None or second is None:
        return True
    return len(first) == len(second) and all(
        size == other or not (isinstance(size, int) and isinstance(other, int)) for size, other in zip(first, second)
    )


def undo_transpose(shape: Sequence[Size], order: Sequence[int]) -> tuple[Size, ...]:
    return tuple(shape[order.index(axis)] for axis in range(len(order)))


UNKNOWN = TensorInfo()
Signature = Optional[Sequence[TensorInfo]]  # None if the model doesn't say.


def find_info(name: str, signature: Signature) -> TensorInfo:
    return next((info for info in signature or () if info.name == name), TensorInfo(name))


def index_by_name(signature: Signature) -> dict[str, TensorInfo]:
    """Index the inputs by name. Of two with one name, the first counts."""
    return {info.name: info for info in reversed(signature or ())}


def list_main_inputs(signature: Signature) -> list[TensorInfo]:
    """Return where unnamed data goes: the required inputs, or the first if all are optional, as in transformers."""
    declared = list(signature or ())
    return [info for info in declared if info.required] or declared[:1]


def name_by_position(names: Sequence[str], signature: Signature) -> list[str]:
    """Return the model's names for data whose own names it doesn't know."""
    main = [info.name for info in list_main_inputs(signature)]
    known = set(names) <= {info.name for info in signature or ()}
    return list(names) if known or len(main) != len(names) else main


def describe_values(inputs: Values) -> list[TensorInfo]:
    return [TensorInfo.of(value, name) for name, value in inputs.items()]


def build_misfit_error(
    given: Sequence[object], signature: Signature, why: str = "", more: Mapping[str, str] | None = None
) -> DataError:
    takes, got = (
        "; ".join(map(str, each)) or "nothing" for each in (["any inputs"] if signature is None else signature, given)
    )
    lines = {"it takes": takes, "it got": got, **(more or {})}
    width = max(map(len, lines))
    table = "".join(f"\n  {title:{width}}  {text}" for title, text in lines.items())
    return DataError(f"the inputs don't fit the model{why and ': '}{why}{table}")


def copy_value(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        if is_on_disk(value):
            return join_on_disk([value], value.shape, value.dtype)
        return np.array(value, order="C", subok=False)
    if isinstance(value, dict):
        return {key: copy_value(item) for key, item in value.items()}
    if isinstance(value, PerSample):
        return PerSample(map(copy_value, value))
    return [copy_value(item) for item in value] if isinstance(value, list) else value
