"""Values are carried in and out of ONNX Runtime here, including the dtypes that its `run` refuses or mislabels."""

import ctypes
import functools
import math
import re
from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType
from orchestrator.runtimes.onnx import graphs
from orchestrator.tensors.plain import packing
from orchestrator.tensors.plain.signature import TensorInfo

_DTYPE_NAMES = {
    "float": "float32",
    "double": "float64",
    "string": "str",
    "float8e8m0": "float8_e8m0fnu",
    "float4e2m1": "float4_e2m1fn",
    "float6e2m3": "float6_e2m3fn",
    "float6e3m2": "float6_e3m2fn",
    **{name.replace("_", ""): name for name in dtypes.NAMES},
}


@functools.cache
def parse_element_dtype(type_text: str) -> DType | None:
    """Return the dtype in a type as ONNX Runtime writes it, such as `seq(tensor(float))`."""
    name = _DTYPE_NAMES.get(re.findall(r"\w+", type_text)[-1].lower())
    return None if name is None else dtypes.parse(name)


def is_narrow(type_text: str) -> bool:
    dtype = parse_element_dtype(type_text)
    return dtype is not None and dtypes.is_narrow(dtype)


def is_plain_tensor(type_text: str) -> bool:
    return type_text.startswith("tensor") and type_text != "tensor(string)" and not is_narrow(type_text)


def describe_input(argument: Any, *, required: bool = True) -> TensorInfo:
    inner = argument.type.removeprefix("optional(")
    dtype, required = parse_element_dtype(inner), required and inner == argument.type
    if inner.startswith("tensor"):
        # An empty shape may be a scalar's, or unknown.
        return TensorInfo(argument.name, dtype, tuple(argument.shape or ()) or None, "tensor", required)
    return TensorInfo(argument.name, dtype, None, "map" if inner.startswith("map") else "sequence", required)


def to_feed(ort: Any, value: Any, type_text: str, *, wrap: bool) -> Any:
    """Convert an input for ONNX Runtime. `wrap` asks for an OrtValue even where an array would do."""
    if isinstance(value, dict):
        key_type = int if "map(int64" in type_text else str
        return {key_type(key): item.item() for key, item in value.items()}
    if not isinstance(value, np.ndarray):
        return value
    if dtypes.is_narrow(value.dtype):
        element_type = graphs.get_element_type(dtypes.name_of(value.dtype))
        wrapped = ort.OrtValue.ortvalue_from_shape_and_type(value.shape, element_type)
        raw = packing.to_bytes(value)
        if raw.size:
            ctypes.memmove(wrapped.data_ptr(), raw.ctypes.data, min(raw.size, wrapped.tensor_size_in_bytes()))
        return wrapped
    return ort.OrtValue.ortvalue_from_numpy(value) if wrap else value


def from_maps(value: Any, type_text: str) -> Any:
    """Give maps' values their dtype back, since they come as Python's own numbers."""
    if isinstance(value, list):
        return [from_maps(item, type_text) for item in value]
    return value and {key: np.array(item, parse_element_dtype(type_text)) for key, item in value.items()}


def from_ort_value(value: Any) -> Array:
    dtype = parse_element_dtype(value.data_type())
    if dtype is None or not dtypes.is_narrow(dtype):
        return np.array(value.numpy())
    shape = tuple(value.shape())
    size = packing.count_bytes(dtype, math.prod(shape))
    raw = ctypes.string_at(value.data_ptr(), min(size, value.tensor_size_in_bytes())) if size else b""
    return packing.from_bytes(np.frombuffer(raw, np.uint8), dtype, shape)
