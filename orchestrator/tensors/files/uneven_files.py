"""No tensor format holds samples of different sizes. So their values are stored end to end, beside their shapes."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType, PerSample, Value
from orchestrator.common.errors import DataError
from orchestrator.tensors.plain.packing import make_savable
from orchestrator.tensors.plain.signature import TensorInfo
from orchestrator.tensors.sources import Source, cut_rows

MARK = "#uneven:"  # A column is called MARK, its dtype or `shapes`, a colon, and its key in each sample's map if any.
_SHAPES, _NO_AXIS = "shapes", -1


class Uneven(list[Any]):
    """Each item is what a batch of that one sample would give: a tensor, or else the sample's map of tensors."""

    def list_tensors(self) -> list[Array]:
        return [tensor for item in self for tensor in (item.values() if isinstance(item, dict) else [item])]

    def to_columns(self) -> dict[str, Array]:
        columns = {}
        for key in self[0] if isinstance(self[0], dict) else [""]:
            tensors = [item[key] if key else item for item in self]
            rank = max(1, *(tensor.ndim for tensor in tensors))
            # An empty list may have come with any dtype.
            dtype = np.result_type(*({x.dtype for x in tensors if x.size} or [tensors[0].dtype]))
            values = np.concatenate([tensor.ravel().astype(dtype, copy=False) for tensor in tensors])
            columns[f"{MARK}{dtypes.name_of(dtype)}:{key}"] = values
            columns[f"{MARK}{_SHAPES}:{key}"] = np.array([x.shape + (_NO_AXIS,) * (rank - x.ndim) for x in tensors])
        return columns

    def to_record(self) -> Array:
        """Return the columns as the fields of one element, which a `.npy` file can hold."""
        columns = {name: make_savable(column) for name, column in self.to_columns().items()}
        if sum(column.nbytes for column in columns.values()) >= 2**31:
            raise DataError("samples of uneven size take up to 2 GiB in numpy's formats; use .safetensors")
        return np.array([tuple(columns.values())], [(name, x.dtype, x.shape) for name, x in columns.items()])


@dataclass(kw_only=True)
class UnevenSource(Source):
    columns: Mapping[str, Any]

    def __post_init__(self) -> None:
        self._parts = dict(self._list_parts())
        if len({len(shapes) for _, _, shapes, _ in self._parts.values()}) != 1:
            raise DataError("its uneven samples lack their values or their shapes")

    def _list_parts(self) -> Iterator[tuple[str, tuple[Array, DType, Array, Array]]]:
        for name, column in self.columns.items():
            kind, _, key = name.removeprefix(MARK).partition(":")
            if kind != _SHAPES:
                dtype, shapes = dtypes.parse(kind), np.asarray(self.columns[f"{MARK}{_SHAPES}:{key}"], np.int64)
                values = column if isinstance(column, np.ndarray) else dtypes.convert(np.array(column, object), dtype)
                ends = np.cumsum(np.abs(shapes).prod(axis=1))
                if ends[-1] != len(values):
                    raise DataError("its uneven samples' shapes don't match their values")
                yield key, (values, dtype, shapes, ends)

    @property
    def own_dtype(self) -> DType | None:
        return next(iter(self._parts.values()))[1] if self.dtype is None else self.dtype

    def _find_shape(self, like: TensorInfo) -> tuple[int, ...]:
        return (len(next(iter(self._parts.values()))[2]),)

    def read_samples(self, rows: slice | None = None) -> Uneven:
        items = []
        for row in range(self._find_shape(TensorInfo())[0])[rows or slice(None)]:
            tensors = {key: self._read_tensor(key, row) for key in self._parts}
            items.append(tensors.get("", tensors))
        return Uneven(items)

    def _read_tensor(self, key: str, row: int) -> Array:
        values, dtype, shapes, ends = self._parts[key]
        shape = [size for size in shapes[row].tolist() if size != _NO_AXIS]
        own = np.array(cut_rows(values, slice(ends[row] - math.prod(shape), ends[row]))).reshape(shape)
        own = own.view(dtype) if own.dtype.type is np.void else dtypes.to_native(own)
        return own if self.dtype is None or key else dtypes.convert(own, self.dtype)

    def _read(self, like: TensorInfo, rows: slice | None) -> Value:
        items = self.read_samples(rows)
        if "" not in self._parts:
            return PerSample(items)
        if like.container != "sequence" and len(items) == 1:
            return items[0]  # type: ignore[no-any-return]
        has_rows = all(item.shape[:1] == (1,) for item in items)
        if like.container != "sequence" and has_rows and len({item.shape for item in items}) == 1:
            return np.concatenate(items)
        if like.container == "tensor" or not has_rows:
            advice = "use the `batch` that it was recorded with, or record it again"
            raise DataError(f"the samples of this batch were recorded in different shapes; {advice}")
        return PerSample(item[0, ...] for item in items)


def regroup(tensors: Mapping[str, Array]) -> dict[str, Array | dict[str, Array]]:
    """Put together the columns of each output, in a file that has them as tensors of their own."""
    grouped: dict[str, Any] = {}
    for name, tensor in tensors.items():
        output, mark, rest = name.partition(MARK)
        grouped[output] = {**grouped.get(output, {}), mark + rest: tensor} if mark else tensor
    return grouped


def are_columns(names: object) -> bool:
    return isinstance(names, dict | tuple) and bool(names) and all(str(name).startswith(MARK) for name in names)
