"""Read ONNX's own description of types, and its `.pb` files."""

import os
import re
from pathlib import Path
from typing import Any

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Value
from orchestrator.common.errors import DataError
from orchestrator.tensors.plain.signature import TensorInfo

_CHUNK_BYTES = 2**20
_LONGEST_MATCH = 16


def list_graph_inputs(graph: Any) -> list[TensorInfo]:
    """List a graph's inputs, without the weights that old models list among them."""
    weights = {tensor.name for tensor in graph.initializer}
    return [read_type_info(value.name, value.type) for value in graph.input if value.name not in weights]


def read_type_info(name: str, proto: Any) -> TensorInfo:
    import onnx

    kind = proto.WhichOneof("value")
    if kind == "optional_type":
        inner = read_type_info(name, proto.optional_type.elem_type)
        return TensorInfo(name, inner.dtype, inner.shape, inner.container, required=False)
    if kind == "sequence_type":
        return TensorInfo(name, read_type_info(name, proto.sequence_type.elem_type).dtype, container="sequence")
    if kind == "map_type":
        return TensorInfo(name, read_type_info(name, proto.map_type.value_type).dtype, container="map")
    if kind != "tensor_type" or not proto.tensor_type.elem_type:
        return TensorInfo(name)
    tensor = proto.tensor_type
    sizes = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return TensorInfo(name, dtype, sizes if tensor.HasField("shape") else None, "tensor")


def read_pb(path: Path, kind: str = "tensor_type") -> tuple[str, Value]:
    """Return a file's name and value. The file doesn't say what `kind` of message it holds; the model does."""
    import onnx

    helper, data = onnx.numpy_helper, path.read_bytes()
    containers: dict[str, Any] = {
        "sequence_type": (onnx.SequenceProto, helper.to_list),
        "optional_type": (onnx.OptionalProto, helper.to_optional),
        "map_type": (onnx.MapProto, helper.to_dict),
    }
    if kind in containers:
        message, unpack = containers[kind]
        proto = message.FromString(data)
        return proto.name, as_value(unpack(proto))
    proto = onnx.TensorProto.FromString(data)
    if not proto.data_type:
        raise DataError(f"{path} holds no ONNX tensor")
    return proto.name, dtypes.to_native(helper.to_array(proto, str(path.parent)))


def as_value(value: Any) -> Value:
    """Make every leaf of what an ONNX runtime gave an array."""
    if isinstance(value, list):
        return [as_value(item) for item in value]
    if isinstance(value, dict):
        return {key: as_value(item) for key, item in value.items()}
    return None if value is None else dtypes.to_numpy(value)


def list_weight_files(model: Path) -> list[Path]:
    """List the files beside a model in which it keeps its weights."""
    if model.suffix.lower() != ".onnx":
        return []
    if not has_pattern(model, b"location"):  # Most have none, and this is much quicker than to parse them.
        return []
    import onnx

    proto = onnx.load(model, load_external_data=False)
    locations = {
        entry.value
        for tensor in onnx.external_data_helper._get_all_tensors(proto)
        for entry in tensor.external_data
        if entry.key == "location"
    }
    return [model.parent / location for location in sorted(locations)]


def has_pattern(path: Path, *patterns: bytes) -> bool:
    """Tell whether a file matches one of these regular expressions, which must match only a few bytes."""
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            if any(re.search(pattern, chunk) for pattern in patterns):
                return True
            if len(chunk) == _CHUNK_BYTES:
                file.seek(-_LONGEST_MATCH, os.SEEK_CUR)
    return False
