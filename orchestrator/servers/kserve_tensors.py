"""Converts tensors to and from the Open Inference Protocol's two forms. What is malformed raises an error."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape, listing, plural, to_one_line
from orchestrator.tensors.plain import packing

_DTYPES = {
    "BOOL": "bool",
    **{f"{sign}INT{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "BF16": "bfloat16",
    "BYTES": dtypes.name_of(dtypes.TEXT),
}
_DATATYPES = {name: datatype for datatype, name in _DTYPES.items()}
_LENGTH_BYTES = 4
_NOT_FINITE = "nan", "inf", "-inf", "infinity", "-infinity"  # Some servers write these as text.


def name_dtype(name: str, value: Array) -> str:
    if (dtype := dtypes.name_of(value.dtype)) not in _DATATYPES:
        raise DataError(f"input {name!r} is {dtype}, which the protocol lacks; see `feed`")
    return _DATATYPES[dtype]


def find_dtype(datatype: str) -> DType | None:
    return dtypes.parse(_DTYPES[datatype]) if datatype in _DTYPES else None


def to_json(value: Array) -> list[Any]:
    return list(dtypes.widen(value).ravel().tolist())


def to_bytes(value: Array) -> bytes:
    if value.dtype != dtypes.TEXT:
        return packing.to_bytes(value).tobytes()
    items = (text.encode(errors="surrogateescape") for text in value.flat)
    return b"".join(len(item).to_bytes(_LENGTH_BYTES, "little") + item for item in items)


def from_json(data: Any, datatype: str, shape: list[int]) -> Array:
    dtype = _require_dtype(datatype)
    if data is None:
        raise ValueError("it has no `data`")
    items = np.array(data, object).ravel()
    _require_count(len(items), shape)
    kind, types = dtypes.kind_of(dtype), set(map(type, items))
    if kind == "float" and types - {int, float}:
        items = np.array([_read_float(item) for item in items], object)
    elif not types <= ({str} if kind == "str" else {bool, int, float}):
        raise ValueError(f"its `data` isn't all {datatype}")
    if kind == "float":
        with np.errstate(over="ignore"):
            return items.astype(np.float64).astype(dtype).reshape(shape)
    return dtypes.convert(items, dtype).reshape(shape)


def _read_float(item: Any) -> float:
    if item is None:  # JSON has no NaN.
        return math.nan
    if type(item) in (int, float) or (isinstance(item, str) and item.lower() in _NOT_FINITE):
        return float(item)
    raise ValueError(f"{to_one_line(repr(item), 40)} is no number")


def from_bytes(content: bytes, datatype: str, shape: list[int]) -> Array:
    dtype = _require_dtype(datatype)
    if dtype == dtypes.TEXT:
        items = np.array(list(_split_texts(content)), dtype)
    elif len(content) % dtype.itemsize:
        raise ValueError(f"its {plural(len(content), 'byte')} are no whole number of {datatype}")
    else:
        items = np.frombuffer(content, np.uint8) != 0 if datatype == "BOOL" else np.frombuffer(content, dtype).copy()
    _require_count(len(items), shape)
    return items.reshape(shape)


def _split_texts(content: bytes) -> Iterator[str]:
    end = 0
    while end < len(content):
        start = end + _LENGTH_BYTES
        if (end := start + int.from_bytes(content[end:start], "little")) > len(content):
            raise ValueError("an item is longer than the bytes that follow")
        yield content[start:end].decode(errors="backslashreplace")


def _require_dtype(datatype: str) -> DType:
    if (dtype := find_dtype(datatype)) is None:
        raise ValueError(f"its datatype {to_one_line(datatype, 40)!r} is none of {listing(_DTYPES, len(_DTYPES))}")
    return dtype


def _require_count(count: int, shape: list[int]) -> None:
    if count != math.prod(shape):
        raise ValueError(f"it has {plural(count, 'value')} for the shape {format_shape(shape)}")
