"""A source is a tensor that is read only once it is known what the model, or the other side, expects."""

import contextlib
import dataclasses
import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType, PerSample, Value
from orchestrator.common.errors import DataError
from orchestrator.common.layouts import LayoutName
from orchestrator.common.mapped_files import is_mapped, release_pages
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import format_shape, listing, plural
from orchestrator.tensors import typed_numbers
from orchestrator.tensors.plain import packing
from orchestrator.tensors.plain.signature import UNKNOWN, Shape, TensorInfo

_MOST_AXES = 32  # numpy walks through no more.
_NOT_ELEMENTS = frozenset({list, dict, type(None)})


class Extent(IntEnum):
    """This says how much a source knows of its own shape."""

    NOTHING = 0  # A constant, which fills any shape.
    SIZE = 1  # Raw bytes, or a table's only line.
    SHAPE = 2


@dataclass(kw_only=True)
class Source(ABC):
    label: str  # This names it in messages.
    dtype: DType | None = None  # The dtype and the shape are as the suite states them.
    shape: tuple[int, ...] | None = None
    layout: LayoutName | None = None
    origin: tuple[int, int, str] | None = None  # Its file's device and inode, and its key there.
    titles: Sequence[str] = ()  # The lines of its table that were left out.

    def read(self, like: TensorInfo = UNKNOWN, rows: slice | None = None) -> Value:
        """Read all, or some `rows` of the first axis, asked for in order. `like` fills in what isn't stated."""
        try:
            return self._read(like, rows)
        except DataError as error:
            raise DataError(f"{self.label}: {error}") from None

    def count_rows(self, like: TensorInfo) -> int:
        try:
            if not (shape := self._find_shape(like)):
                raise DataError("a scalar has no first axis to cut")
        except DataError as error:
            raise DataError(f"{self.label}: {error}") from None
        return shape[0]

    def is_scalar(self, like: TensorInfo) -> bool:
        with contextlib.suppress(DataError):  # Whoever reads it will meet that again.
            return self._find_shape(like) == ()
        return False

    @abstractmethod
    def _read(self, like: TensorInfo, rows: slice | None) -> Value: ...

    @abstractmethod
    def _find_shape(self, like: TensorInfo) -> tuple[int, ...]: ...

    @property
    def own_dtype(self) -> DType | None:
        """Return the dtype that the suite or the file states."""
        return self.dtype

    @property
    def natural_dtype(self) -> DType | None:
        """Return the dtype that it takes with nothing to go by, if it can do without."""
        return self.own_dtype

    @property
    def extent(self) -> Extent:
        return Extent.SHAPE

    def holds_whole_numbers(self) -> bool:
        """Tell whether a source with no dtype of its own could be read as integers."""
        return False

    def doubt_titles(self) -> list[Notice]:
        """Doubt a table whose titles were left out: a title may be an error message in place of some rows."""
        if not self.titles:
            return []
        advice = "state its `shape`, to show that no rows are missing"
        text = f"{self.label}: left out as a title: {listing(map(repr, self.titles), 3)}; {advice}"
        return [] if self.shape and -1 not in self.shape else [Notice(text, Code.UNREAD_LINES)]

    def _choose_dtype(self, like: TensorInfo) -> DType:
        if (own := self.own_dtype) is not None:
            return own
        if like.dtype is not None:
            return like.dtype
        if (natural := self.natural_dtype) is None:
            raise DataError("its dtype is unknown; state it, as in {file: …, dtype: float32} or --dtype float32")
        return like.floats_as if like.floats_as is not None and natural == np.float64 else natural

    def _convert(self, numbers: Array, like: TensorInfo) -> Array:
        """Convert numbers that came without a dtype."""
        dtype = self._choose_dtype(like)
        if like.as_typed and self.dtype is None and dtypes.is_narrow_float(dtype):
            return typed_numbers.convert_without_rounding(numbers, dtype)
        return dtypes.convert(numbers, dtype)


class Unread(NamedTuple):
    """A source, or one batch's part of it, waits here to learn what the other side is like."""

    source: Source
    read: Callable[[TensorInfo], Value]

    @classmethod
    def whole(cls, source: Source) -> "Unread":
        return cls(source, source.read)


@dataclass(kw_only=True)
class Stored(Source):
    """The values have a shape. Unless `typed`, they are bare numbers; a `flexible` one is a table's only line."""

    array: Array
    typed: bool = True
    flexible: bool = False

    @property
    def own_dtype(self) -> DType | None:
        if self.dtype is not None or not self.typed or _is_void(self.array.dtype):
            return self.dtype
        return dtypes.TEXT if self.array.dtype.kind in "OUS" else self.array.dtype.newbyteorder("=")

    @property
    def natural_dtype(self) -> DType | None:
        if self.own_dtype is not None or self.typed:
            return self.own_dtype
        return dtypes.infer_dtype(self.array)

    def holds_whole_numbers(self) -> bool:
        return not self.typed and _are_whole(self.array)

    @property
    def extent(self) -> Extent:
        return Extent.SIZE if self.flexible and self.shape is None else Extent.SHAPE

    def _find_shape(self, like: TensorInfo) -> tuple[int, ...]:
        size = self.array.size
        if self.shape is not None:
            if (shape := _fit_shape(self.shape, size)) is None:
                raise DataError(f"its {plural(size, 'value')} don't fill the shape {format_shape(self.shape)}")
            return shape
        if not self.flexible:
            return self.array.shape
        if like.shape is not None and (shape := _fit_shape(like.shape, size)) is not None:
            return shape
        return self.array.shape if len(like.shape or ()) == 2 else (size,)

    def _read(self, like: TensorInfo, rows: slice | None) -> Value:
        dtype, shape = self._choose_dtype(like), self._find_shape(like)
        if shape != self.array.shape:  # Otherwise `reshape` may copy all of it for each batch.
            self.array = np.asarray(self.array, order="C")
        array = cut_rows(self.array.reshape(shape), rows)
        if _is_void(array.dtype):
            if not dtypes.is_narrow(dtype) or dtype.itemsize != array.itemsize:
                raise DataError(f"numpy saved it without its dtype, which isn't {dtypes.name_of(dtype)}; state `dtype`")
            return array.view(dtype)
        if not self.typed:
            return self._convert(array, like)
        array = dtypes.to_native(array)
        holds_bits = array.dtype.kind == "u" and dtypes.is_narrow(dtype) and dtypes.kind_of(dtype) == "float"
        if holds_bits and array.itemsize == dtype.itemsize:
            raise DataError(f"its {array.dtype} may be values or the bits of {dtype}; save bits as a raw .bin file")
        return dtypes.convert(array, dtype)


@dataclass(kw_only=True)
class Raw(Source):
    """The bytes are in this machine's order, with no header."""

    raw: Array

    @property
    def extent(self) -> Extent:
        is_open = self.shape is None or (-1 in self.shape and not len(self.raw))  # -1 doesn't say that it is empty.
        return Extent.SIZE if is_open else Extent.SHAPE

    def _find_shape(self, like: TensorInfo) -> tuple[int, ...]:
        dtype, wanted = self._choose_dtype(like), like.shape if self.shape is None else self.shape
        name = dtypes.name_of(dtype)
        if dtype == dtypes.TEXT or len(self.raw) % dtype.itemsize:
            raise DataError(f"its {plural(len(self.raw), 'byte')} are not a whole number of {name} values")
        size = len(self.raw) // dtype.itemsize * packing.count_per_byte(dtype)
        for padding in range(packing.count_per_byte(dtype)):
            if (shape := _fit_shape((-1,) if wanted is None else wanted, size - padding)) is not None:
                return shape
        raise DataError(f"its {plural(size, f'{name} value')} don't settle the shape {format_shape(wanted or ())}")

    def _read(self, like: TensorInfo, rows: slice | None) -> Value:
        dtype, shape = self._choose_dtype(like), self._find_shape(like)
        if rows is None or (per_byte := packing.count_per_byte(dtype)) == 1:
            return cut_rows(packing.from_bytes(self.raw, dtype, shape), rows)
        wanted, width = range(shape[0])[rows], math.prod(shape[1:])
        first_byte, skipped = divmod(wanted.start * width, per_byte)
        count = skipped + len(wanted) * width
        raw = cut_rows(self.raw, slice(first_byte, first_byte + packing.count_bytes(dtype, count)))
        return packing.from_bytes(raw, dtype, (count,))[skipped:].reshape(len(wanted), *shape[1:])


@dataclass(kw_only=True)
class Ready(Source):
    """This holds a sequence, a map, an absent optional or an item for each sample, read already."""

    value: Value
    is_typed: bool = False  # Its numbers came without a dtype.

    @property
    def own_dtype(self) -> DType | None:
        return None if self.is_typed else self.natural_dtype

    @property
    def natural_dtype(self) -> DType | None:
        return TensorInfo.of(self.value).dtype

    def _find_shape(self, like: TensorInfo) -> tuple[int, ...]:
        if isinstance(self.value, PerSample):
            return (len(self.value),)
        raise DataError("only a tensor can be cut into batches")

    def _read(self, like: TensorInfo, rows: slice | None) -> Value:
        if not isinstance(self.value, PerSample):
            return self.value
        items = self.value[rows or slice(None)]
        if self.is_typed and like.dtype is not None and dtypes.kind_of(like.dtype) == "float":
            are_numbers = (isinstance(item, np.ndarray) and item.dtype.kind in "if" for item in items)
            items = [self._convert(item, like) for item in items] if all(are_numbers) else items
        return PerSample(items)


@dataclass(kw_only=True)
class Inline(Source):
    """Nested lists, as typed in a suite or a JSON file, are a tensor unless a sequence is expected."""

    values: Any

    def __post_init__(self) -> None:
        self._array = np.array(self.values, dtypes.TEXT)
        if self._array.ndim > _MOST_AXES:
            raise DataError(f"{self.label} has {self._array.ndim} axes, and a tensor may have {_MOST_AXES}")

    @functools.cached_property
    def _is_a_tensor(self) -> bool:
        return _NOT_ELEMENTS.isdisjoint(map(type, self._array.flat))

    def _to_stored(self) -> Stored:
        if not self._is_a_tensor:
            raise DataError("its rows differ in length, or it has a gap")
        return Stored(label=self.label, dtype=self.dtype, shape=self.shape, array=self._array, typed=False)

    @functools.cached_property
    def _dtype_of_values(self) -> DType:
        return dtypes.infer_dtype(self._array)

    @property
    def natural_dtype(self) -> DType | None:
        return self._dtype_of_values if self.dtype is None else self.dtype

    def holds_whole_numbers(self) -> bool:
        return _are_whole(self._array)

    def _find_shape(self, like: TensorInfo) -> tuple[int, ...]:
        return self._to_stored()._find_shape(like)

    def _read(self, like: TensorInfo, rows: slice | None) -> Value:
        return None if self.values is None else self._read_item(self.values, like, rows)

    def _read_item(self, values: Any, like: TensorInfo, rows: slice | None = None) -> Value:
        element = TensorInfo(dtype=like.dtype, as_typed=like.as_typed)
        if isinstance(values, dict):
            return {key: self._read_item(item, element) for key, item in values.items()}
        if like.container == "sequence" and isinstance(values, list):
            return [self._read_item(item, element) for item in values[rows or slice(None)]]
        part = self if values is self.values else Inline(label=self.label, dtype=self.dtype, values=values)
        stored = part._to_stored()
        if like.dtype is None:
            like = dataclasses.replace(like, dtype=part._choose_dtype(like))
        return stored._read(like, rows)


def _fit_shape(wanted: Shape, size: int) -> tuple[int, ...] | None:
    """Fill in the one open dimension of `wanted`, if that can make `size` elements."""
    fixed = [each if isinstance(each, int) else -1 for each in wanted]
    known = math.prod(each for each in fixed if each >= 0)
    if -1 not in fixed:
        return tuple(fixed) if known == size else None
    if fixed.count(-1) > 1 or not known or size % known:
        return None
    return tuple(size // known if each < 0 else each for each in fixed)


def _are_whole(numbers: Array) -> bool:
    with contextlib.suppress(DataError):
        dtypes.convert(numbers, np.dtype(np.int64))
        return True
    return False


def _is_void(dtype: DType) -> bool:
    return dtype.type is np.void


def cut_rows(array: Array, rows: slice | None) -> Array:
    if rows is None:
        return array
    if not is_mapped(array):
        return array[rows]
    if abs(array.strides[0]) == max(map(abs, array.strides)):
        batch = np.array(array[rows])
    else:  # Fortran order: a batch is strewn over the whole file, so give pages back along the way.
        batch = np.empty_like(array[rows], order="C")
        step = max(1, 2**23 // array.strides[-1])
        for start in range(0, array.shape[-1], step):
            batch[..., start : start + step] = array[rows, ..., start : start + step]
            release_pages(array)
    release_pages(array)
    return batch
