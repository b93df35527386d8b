"""Load an ONNX file without its weights, which stay on disk until a graph that needs them is saved."""

import mmap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from orchestrator.common.dtypes import Array
from orchestrator.runtimes.onnx.float16 import walk_bodies

LARGEST_PROTOBUF = 1_800_000_000
_SMALLEST_WEIGHT = 1024  # A smaller tensor may be a shape, which runtimes must find in the graph itself.
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # These are fields of a model, of a graph and of a tensor.
_MAP_TYPE = "orchestrator.type"  # onnx-ir has no type for a map, so this metadata carries it.


def load_graph(path: Path) -> ir.Model:
    proto = _parse_without_weights(path)
    for tensor in onnx.external_data_helper._get_all_tensors(proto):
        for entry in (each for each in tensor.external_data if each.key == "location"):
            entry.value = str(path.absolute().parent / entry.value)
    return from_proto(proto)


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    _make_constants_dense(proto)
    for declared in _list_declared(proto):
        if not declared.type.HasField("tensor_type") and "map_type" in str(declared.type):
            declared.metadata_props.add(key=_MAP_TYPE, value=declared.type.SerializeToString().hex())
            declared.ClearField("type")
    model = ir.from_proto(proto)
    model.ir_version = max(model.ir_version, 4)  # Before that, each weight had to be an input too.
    model.graph.sort()
    return model


def to_proto(model: ir.Model) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    for declared in _list_declared(proto):
        for entry in [each for each in declared.metadata_props if each.key == _MAP_TYPE]:
            declared.type.ParseFromString(bytes.fromhex(entry.value))
            declared.metadata_props.remove(entry)
    return proto


def holds_a_map(value: ir.Value) -> bool:
    return _MAP_TYPE in value.metadata_props


def count_weight_bytes(model: ir.Model) -> int:
    weights = (value.const_value for graph in model.graphs() for value in graph.initializers.values())
    return sum(weight.nbytes for weight in weights if weight is not None)


def save_graph(model: ir.Model, path: Path, *, weights_beside: bool) -> list[Path]:
    """Return the files written. Weights that go beside the graph are copied from file to file, and never held."""
    data = path.with_name(f"{path.name}.data")
    values = [value for graph in model.graphs() for value in graph.initializers.values()]
    originals = [value.const_value for value in values]
    try:
        if weights_beside or count_weight_bytes(model) > LARGEST_PROTOBUF:
            ir.external_data.unload_from_model(
                model, path.parent, data.name, size_threshold_bytes=_SMALLEST_WEIGHT, alignment=4096, align_threshold=0
            )
        else:
            for value, tensor in zip(values, originals, strict=True):
                if isinstance(tensor, ir.ExternalTensor):
                    value.const_value = ir.Tensor(read_weight(value), tensor.dtype)
        path.write_bytes(to_proto(model).SerializeToString())
    finally:
        for value, original in zip(values, originals, strict=True):
            value.const_value = original
    if data.exists() and not data.stat().st_size:
        data.unlink()
    return [path, data] if data.exists() else [path]


def read_weight(value: ir.Value) -> Array:
    """Return a copy, since the pages of a mapped file would count as memory for as long as the graph lasts."""
    tensor = ir.convenience.get_const_tensor(value)
    assert tensor is not None
    values = np.array(tensor.numpy())
    if isinstance(tensor, ir.ExternalTensor):
        tensor.release()
    return values


def _list_declared(proto: onnx.ModelProto) -> Iterator[onnx.ValueInfoProto]:
    for body in (each for each in walk_bodies(proto) if isinstance(each, onnx.GraphProto)):
        yield from (*body.input, *body.output, *body.value_info)


def _parse_without_weights(path: Path) -> onnx.ModelProto:
    """Make the file itself the external data of its large weights. Protobuf would hold two copies of them."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def parse(message: Any, span: range, field: int, take: Callable[[Any, range], None]) -> None:
            """Parse a message, but hand each large value of one field to `take`."""
            for number, whole, content in _split_fields(data, span):
                if number == field and len(content) >= _SMALLEST_WEIGHT:
                    take(message, content)
                else:
                    message.MergeFromString(data[whole.start : whole.stop])

        def take_graph(model: Any, span: range) -> None:
            parse(model.graph, span, _INITIALIZER, take_tensor)

        def take_tensor(graph: Any, span: range) -> None:
            parse(graph.initializer.add(), span, _RAW_DATA, point_at)

        def point_at(tensor: Any, span: range) -> None:
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": path.name, "offset": span.start, "length": len(span)}.items():
                tensor.external_data.add(key=key, value=str(value))

        parse(proto := onnx.ModelProto(), range(len(data)), _GRAPH, take_graph)
    return proto


def _split_fields(data: mmap.mmap, span: range) -> Iterator[tuple[int, range, range]]:
    """Yield the number of each field of a protobuf message, where the field lies, and where its content does."""
    start = span.start
    while start < span.stop:
        key, content = _read_varint(data, start)
        if key & 7 == 2:
            length, content = _read_varint(data, content)
        else:
            length = {1: 8, 5: 4}.get(key & 7) or _read_varint(data, content)[1] - content
        yield key >> 3, range(start, content + length), range(content, content + length)
        start = content + length


def _read_varint(data: mmap.mmap, start: int) -> tuple[int, int]:
    end = next(at for at in range(start, start + 10) if data[at] < 128) + 1
    return sum((byte & 127) << 7 * i for i, byte in enumerate(data[start:end])), end


def _make_constants_dense(model: onnx.ModelProto) -> None:
    """onnx-ir can't read a sparse attribute, which only a `Constant` has."""
    for attribute in (each for body in walk_bodies(model) for node in body.node for each in node.attribute):
        if attribute.HasField("sparse_tensor"):
            sparse = attribute.sparse_tensor
            values, places = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
            dense = np.zeros(tuple(sparse.dims), values.dtype)
            dense.put(places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape), values)
            attribute.CopyFrom(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(dense)))
