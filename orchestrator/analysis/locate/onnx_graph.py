"""An ONNX graph is cut here into parts that compute given tensors."""

import ast
import contextlib
import functools
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from pathlib import Path

import onnx
import onnx_ir as ir

from orchestrator.analysis.locate.probe import Point, Trace
from orchestrator.common.dtypes import Array, Values
from orchestrator.runtimes.onnx.float16 import computes_in_float16
from orchestrator.runtimes.onnx.linked_weights import copy_if_linked

OWN = "::own"  # This marks a tensor that is made in a part which also takes one of that name.
_MAKE_CONTAINERS = {"SplitToSequence", "ZipMap", "Optional"} | {
    f"Sequence{verb}" for verb in ("Construct", "Empty", "Erase", "Insert", "Map")
}
_LARGEST_PROTOBUF = 1_800_000_000


class OnnxGraph:
    def __init__(self, path: str, inputs: Values, renamed: Mapping[str, str]) -> None:
        """Load a graph. `inputs` may override weights, and `renamed` outputs take the other side's names."""
        proto = onnx.load(copy_if_linked(path))
        self.computes_in_float16 = computes_in_float16(proto)
        # onnx-ir has no type for a map. So it sees no types, and a part's inputs get theirs back when it is saved.
        self._types = {
            value.name: onnx.TypeProto.FromString(value.type.SerializeToString()) for value in proto.graph.input
        }
        for declared in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info):
            declared.ClearField("type")
        self._model = ir.from_proto(proto)
        graph = self._model.graph
        # A tensor that has one of the new names already makes way.
        names = {new: f"{new}::other" for new in renamed.values()} | dict(renamed)
        for value in (value for node in graph for value in node.outputs if value.name in names):
            value.name = names[str(value.name)]
        self._weights = {
            name: ir.tensor(onnx.numpy_helper.from_array(inputs[name], name)) if name in inputs else value.const_value
            for name, value in graph.initializers.items()
        }
        self._inputs = self._types.keys() - self._weights.keys()
        self._reads = {node: list(dict.fromkeys(_list_reads(node))) for node in graph}
        self._producers = {name: node for node in graph for name in _list_names(node.outputs)}
        self.outputs = _list_names(graph.outputs)
        self.points: Mapping[str, Point] = dict(self._find_points())

    def _find_points(self) -> Iterator[tuple[str, Point]]:
        varying = set(self._inputs)
        containers = {name for name in varying if self._types[name].WhichOneof("value") not in ("tensor_type", None)}
        used = set(self.outputs).union(*self._reads.values())
        for node in self._find_nodes(self.outputs, ()):
            made, reads = _list_names(node.outputs), self._reads[node]
            if _may_make_container(node, containers):
                containers.update(made)
            if varying.intersection(reads):
                varying.update(made)
                for name in (name for name in made if name in used and name not in containers):
                    yield name, Point(node.name or name, node.op_type, _find_module(node), reads)

    def _find_nodes(self, names: Iterable[str], given: Container[str]) -> list[ir.Node]:
        kept: set[ir.Node] = set()
        pending = list(names)
        while pending:
            if (node := self._producers.get(pending.pop())) is not None and node not in kept:
                kept.add(node)
                pending += [name for name in self._reads[node] if name not in given]
        return [node for node in self._reads if node in kept]

    def trace(self, names: Iterable[str], given: Container[str] = ()) -> Trace:
        nodes = self._find_nodes(names, given)
        reads = dict.fromkeys(name for node in nodes for name in self._reads[node])
        return Trace(
            made={name for node in nodes for name in _list_names(node.outputs)},
            read=[name for name in reads if name in given or name in self._inputs],
            weights=[name for name in reads if name in self._weights],
        )

    def read_weight(self, name: str) -> Array | None:
        return None if (weight := self._weights.get(name)) is None else weight.numpy()

    def build_part(self, outputs: Collection[str], given: Mapping[str, Array]) -> ir.Graph:
        """Return a graph of just `outputs`, which reads each given tensor from outside."""
        # A branch or a loop's body is shared with the whole graph. Once saved, it finds its outer tensors by name.
        get_value = functools.cache(lambda name: ir.Value(name=name))

        def get_made(name: str | None) -> ir.Value:
            return get_value(f"{name}{OWN}" if name in given else name) if name else ir.Value(name="")

        nodes = [
            ir.Node(
                *(node.domain, node.op_type, [x and get_value(x.name) for x in node.inputs], node.attributes.values()),
                overload=node.overload,
                outputs=[get_made(value.name) for value in node.outputs],
                name=node.name,
                metadata_props=node.metadata_props,
            )
            for node in self._find_nodes(outputs, given)
        ]
        trace = self.trace(outputs, given)
        # Some runtimes can't compile a Reshape whose target is unknown.
        shapes = [name for name in trace.read if name in given and _is_shape(given[name])]
        weights = {name: self._weights[name] for name in trace.weights} | {
            x: ir.tensor(given[x], name=x) for x in shapes
        }
        for name, weight in weights.items():
            get_value(name).const_value = weight
        inputs = [name for name in trace.read if name not in shapes]
        for name in filter(given.__contains__, inputs):
            declare_tensor(get_value(name), given[name])
        return ir.Graph(
            list(map(get_value, inputs)),
            list(map(get_made, outputs)),
            nodes=nodes,
            initializers=list(map(get_value, weights)),
            opset_imports=self._model.opset_imports,
            name=self._model.graph.name or "part",
        )

    def save(self, part: ir.Graph, path: Path) -> None:
        model = ir.Model(
            part, ir_version=max(self._model.ir_version, 4), functions=list(self._model.functions.values())
        )
        proto = ir.to_proto(model)
        for declared in (each for each in proto.graph.input if not each.HasField("type")):
            declared.type.CopyFrom(self._types[declared.name])
        onnx.save(proto, path, save_as_external_data=_is_large(part), location=f"{path.name}.data")

    def save_in_pieces(self, part: ir.Graph, path: Path) -> None:
        """Save a part without holding a copy of all its weights. Protobuf reads appended messages as one."""
        weights = [] if _is_large(part) else [part.initializers.pop(name) for name in list(part.initializers)]
        self.save(part, path)
        with path.open("ab") as file:
            for weight in (value.const_value for value in weights if value.const_value is not None):
                piece = onnx.ModelProto()
                ir.serde.serialize_tensor_into(piece.graph.initializer.add(), weight)
                file.write(piece.SerializeToString())


def _is_large(part: ir.Graph) -> bool:
    return (
        sum(x.const_value.nbytes for x in part.initializers.values() if x.const_value is not None) > _LARGEST_PROTOBUF
    )


def declare_tensor(value: ir.Value, array: Array) -> None:
    value.dtype = ir.DataType(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
    value.shape = ir.Shape(array.shape)


def _is_shape(array: Array) -> bool:
    return array.dtype == "int64" and array.ndim <= 1 and array.size <= 8


def _list_names(values: Iterable[ir.Value | None]) -> list[str]:
    return [value.name for value in values if value is not None and value.name]


def _list_bodies(node: ir.Node) -> list[ir.Graph]:
    single = [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]
    return single + [x for each in node.attributes.values() if each.type == ir.AttributeType.GRAPHS for x in each.value]


def _list_reads(node: ir.Node) -> Iterator[str]:
    """Yield what a node reads, with what its branches and loop bodies take from outside."""
    yield from _list_names(node.inputs)
    for body in _list_bodies(node):
        own = {*body.initializers, *_list_names(body.inputs), *_list_names(x for inner in body for x in inner.outputs)}
        read = [*(name for inner in body for name in _list_reads(inner)), *_list_names(body.outputs)]
        yield from (name for name in read if name not in own)


def _may_make_container(node: ir.Node, containers: set[str]) -> bool:
    """Tell whether it may give a sequence, a map or an optional, none of which can be exposed as a tensor."""
    if node.op_type in ("Identity", "OptionalGetElement", "Loop") and containers.intersection(_list_names(node.inputs)):
        return True
    given_by_bodies = (value.type for body in _list_bodies(node) for value in body.outputs)
    return node.op_type in _MAKE_CONTAINERS or any(not isinstance(x, ir.TensorType | None) for x in given_by_bodies)


def _find_module(node: ir.Node) -> str | None:
    """Return where PyTorch's exporters say that the node came from."""
    if scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
        with contextlib.suppress(ValueError, SyntaxError, IndexError, TypeError):
            return str(ast.literal_eval(scopes)[-2]) or None
    return ".".join((node.name or "").strip("/").split("/")[:-1]) or None
