"""A CPU computes a float16 graph in float32, and so never rounds or overflows between nodes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.tensors.plain.onnx_values import has_pattern

_FLOAT16 = 10  # This is its number in TensorProto.DataType.
# Protobuf writes these for `Cast<to=10>`, and for a float16 weight's type and name. To parse a large model doubles its
# memory, and most hold neither.
_MARKS = (rb"\x0a\x02to\x18\x0a", rb"\x10\x0aB(?:[\x06-\x7f][\w./:-]{6}|[\x01-\x05][\w.]{1,5}J)")
PEAK = "::peak"  # It ends the names of the outputs that `watch_peaks` adds.
_ONLY_CONVERT = ("Cast", "CastLike", "Identity", "Constant")


def may_hold_float16(model: Path) -> bool:
    """Tell whether a tensor other than the model's inputs and outputs may be float16."""
    return has_pattern(model, *_MARKS)


def computes_in_float16(model: Any) -> bool:
    """Tell whether the model computes in float16, as opposed to storing weights in it."""
    halves: set[str] = set()
    for body in walk_bodies(model):
        halves.update(x.name for x in getattr(body, "initializer", ()) if x.data_type == _FLOAT16)
        halves.update(x.name for x in body.input if not isinstance(x, str) and _get_element_type(x) == _FLOAT16)
        for node in body.node:
            settings = {each.name: each for each in node.attribute}
            if node.op_type not in _ONLY_CONVERT and halves.intersection(node.input):
                return True
            if (
                ("to" in settings and settings["to"].i == _FLOAT16)
                or ("value" in settings and settings["value"].t.data_type == _FLOAT16)
                or (node.op_type in ("Identity", "CastLike") and node.input[-1] in halves)
            ):
                halves.update(node.output)
    return False


def keep_rounding(model: Any) -> None:
    """Put two `Identity` nodes after each tensor, so that ONNX Runtime, unoptimised, stores it as float16."""
    import onnx

    types = _infer_element_types(model)
    for body in reversed(list(walk_bodies(model))):  # The innermost first, since nodes are copied with their bodies.
        nodes = []
        for node in body.node:
            nodes.append(node)
            for i, name in enumerate(node.output):
                if name and node.op_type != "Constant" and types.get(name, _FLOAT16) == _FLOAT16:
                    node.output[i], between = f"{name}::unrounded", f"{name}::rounding"
                    nodes.append(onnx.helper.make_node("Identity", [node.output[i]], [between]))
                    nodes.append(onnx.helper.make_node("Identity", [between], [name]))
        copies = [onnx.NodeProto.FromString(node.SerializeToString()) for node in nodes]
        del body.node[:]
        body.node.extend(copies)


def watch_peaks(model: Any) -> None:
    """Give out the largest magnitude in each float16 tensor that the main graph computes."""
    import onnx

    if not any(each.domain in ("", "ai.onnx") for each in model.opset_import):
        return
    types, make_node = _infer_element_types(model), onnx.helper.make_node
    for name in [name for node in model.graph.node if node.op_type != "Constant" for name in node.output]:
        if types.get(name) == _FLOAT16:
            wide, size, peak = f"{name}::wide", f"{name}::size", name + PEAK
            model.graph.node.append(make_node("Cast", [name], [wide], to=onnx.TensorProto.FLOAT))
            model.graph.node.append(make_node("Abs", [wide], [size]))
            model.graph.node.append(make_node("ReduceMax", [size], [peak], keepdims=0))
            model.graph.output.append(onnx.helper.make_tensor_value_info(peak, onnx.TensorProto.FLOAT, []))


def hides_tensors(model: Any) -> bool:
    """Tell whether `watch_peaks` may miss some: within a branch, a loop or a function, or of an unknown type."""
    types = _infer_element_types(model)
    is_unknown = (name and name not in types for node in model.graph.node for name in node.output)
    return len(list(walk_bodies(model))) > 1 or any(is_unknown)


def _infer_element_types(model: Any) -> dict[str, int]:
    """Return each value's element type, or 0 for a sequence or a map. A tensor of unknown type is absent."""
    import onnx

    types: dict[str, int] = {}
    for body in walk_bodies(onnx.shape_inference.infer_shapes(model)):
        for value in (*body.value_info, *body.output) if isinstance(body, onnx.GraphProto) else ():
            is_known = _get_element_type(value) or value.type.WhichOneof("value") not in ("tensor_type", None)
            if is_known and types.get(value.name) != _FLOAT16:  # Two branches may use one name.
                types[value.name] = _get_element_type(value)
    return types


def _get_element_type(value: Any) -> int:
    return int(value.type.tensor_type.elem_type)


def walk_bodies(model: Any) -> Iterator[Any]:
    """Yield the graph and the functions, each before the branches and loops within it."""
    pending = [model.graph, *model.functions]
    while pending:
        yield (body := pending.pop(0))
        for node in body.node:
            for attribute in node.attribute:
                pending += [*attribute.graphs, *([attribute.g] if attribute.HasField("g") else [])]
