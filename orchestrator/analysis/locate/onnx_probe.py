"""The probe for ONNX cuts one side's graph into parts, and runs those on that side's runtime."""

import ast
import contextlib
import functools
import math
import tempfile
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from orchestrator.analysis.locate.probe import Exported, Point, Trace
from orchestrator.common.dtypes import Array, Values
from orchestrator.execution.sides.side import Side
from orchestrator.runtimes.onnx.float16 import computes_in_float16, walk_bodies
from orchestrator.runtimes.onnx.graphs import copy_if_linked
from orchestrator.tensors.plain.signature import copy_value

OWN = "::own"  # This marks a tensor that is made in a part which also takes one of that name.
_MAKE_CONTAINERS = {"SplitToSequence", "ZipMap", "Optional"} | {
    f"Sequence{verb}" for verb in ("Construct", "Empty", "Erase", "Insert", "Map")
}
_LARGEST_PROTOBUF = 1_800_000_000


class OnnxProbe:
    def __init__(self, side: Side, inputs: Values, renamed: Mapping[str, str]) -> None:
        """Load the side's graph. `inputs` may override weights, and `renamed` outputs take the other side's names."""
        self.side, self.inputs, self._renamed = side, inputs, renamed
        proto = onnx.load(copy_if_linked(side.runtime.request.model))
        self.computes_in_float16 = computes_in_float16(proto)
        # onnx-ir has no type for a map. So it sees no types, and a part's inputs get theirs back when it is saved.
        self._types = {x.name: onnx.TypeProto.FromString(x.type.SerializeToString()) for x in proto.graph.input}
        for declared in (*proto.graph.input, *proto.graph.output, *proto.graph.value_info):
            declared.ClearField("type")
        _make_constants_dense(proto)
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
        self._input_names = self._types.keys() - self._weights.keys()
        self._reads = {node: list(dict.fromkeys(_list_reads(node))) for node in graph}
        self._producers = {name: node for node in graph for name in _list_names(node.outputs)}
        self.outputs = _list_names(graph.outputs)
        self.points: Mapping[str, Point] = dict(self._find_points())

    def run_whole(self) -> Values:
        outputs = self.side.runtime.infer(copy_value(self.inputs))
        return {self._renamed.get(name, name): value for name, value in outputs.items()}

    def capture(self, names: Collection[str]) -> Values:
        return self.replay(names, {})

    def replay(self, names: Collection[str], given: Mapping[str, Array]) -> Values:
        return self._run(self.build_part(names, given), given) if names else {}

    def count_elements(self, names: Collection[str]) -> dict[str, int]:
        part = self.build_part(names, {})
        for i, value in enumerate(list(part.outputs)):
            part.append(node := ir.node("Shape", [value], outputs=[ir.Value(name=f"{value.name}{OWN}")]))
            part.outputs[i] = node.outputs[0]
        return {name: math.prod(shape.tolist()) for name, shape in self._run(part, {}).items()}

    def export(
        self, path: Path, name: str, value: Array, given: Mapping[str, Array], input_names: Mapping[str, str]
    ) -> Exported:
        part = self.build_part([name], given)
        _declare_tensor(part.outputs[0], value)
        inputs = {each.name: each for each in part.inputs if each.name and each.name in given}
        for key in filter(input_names.__contains__, inputs):
            inputs[key].name = input_names[key]  # The old name stays too, for the branches that read it.
            part.insert_before(part[0], ir.node("Identity", [inputs[key]], outputs=[ir.Value(name=key)]))
        self.save(part, path)
        return Exported(list(inputs), len(part))

    def _run(self, part: ir.Graph, given: Mapping[str, Array]) -> Values:
        self.side.enter("probing", "run")
        wanted = {value.name for value in part.inputs}
        inputs = {name: copy_value(value) for name, value in {**self.inputs, **given}.items() if name in wanted}
        with tempfile.TemporaryDirectory() as folder:
            self._save_in_pieces(part, path := Path(folder, "part.onnx"))
            runtime = self.side.loaded.load_another(path)
            return {name.removesuffix(OWN): value for name, value in runtime.infer(inputs).items()}

    def _find_points(self) -> Iterator[tuple[str, Point]]:
        varying = set(self._input_names)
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
            read=[name for name in reads if name in given or name in self._input_names],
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
        weights = {name: self._weights[name] for name in trace.weights}
        weights |= {name: ir.tensor(given[name], name=name) for name in shapes}
        for name, weight in weights.items():
            get_value(name).const_value = weight
        inputs = [name for name in trace.read if name not in shapes]
        for name in filter(given.__contains__, inputs):
            _declare_tensor(get_value(name), given[name])
        return ir.Graph(
            list(map(get_value, inputs)),
            list(map(get_made, outputs)),
            nodes=nodes,
            initializers=list(map(get_value, weights)),
            opset_imports=self._model.opset_imports,
            name=self._model.graph.name or "part",
        )

    def save(self, part: ir.Graph, path: Path) -> None:
        functions = list(self._model.functions.values())
        proto = ir.to_proto(ir.Model(part, ir_version=max(self._model.ir_version, 4), functions=functions))
        for declared in (each for each in proto.graph.input if not each.HasField("type")):
            declared.type.CopyFrom(self._types[declared.name])
        onnx.save(proto, path, save_as_external_data=_is_large(part), location=f"{path.name}.data")

    def _save_in_pieces(self, part: ir.Graph, path: Path) -> None:
        """Save a part without holding a copy of all its weights. Protobuf reads appended messages as one."""
        weights = [] if _is_large(part) else [part.initializers.pop(name) for name in list(part.initializers)]
        self.save(part, path)
        with path.open("ab") as file:
            for weight in (value.const_value for value in weights if value.const_value is not None):
                piece = onnx.ModelProto()
                ir.serde.serialize_tensor_into(piece.graph.initializer.add(), weight)
                file.write(piece.SerializeToString())


def _make_constants_dense(model: onnx.ModelProto) -> None:
    """onnx-ir can't read a sparse attribute, which only a `Constant` has."""
    for attribute in (each for body in walk_bodies(model) for node in body.node for each in node.attribute):
        if attribute.HasField("sparse_tensor"):
            sparse = attribute.sparse_tensor
            values, places = map(onnx.numpy_helper.to_array, (sparse.values, sparse.indices))
            dense = np.zeros(tuple(sparse.dims), values.dtype)
            dense.put(places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), dense.shape), values)
            attribute.CopyFrom(onnx.helper.make_attribute("value", onnx.numpy_helper.from_array(dense)))


def _is_large(part: ir.Graph) -> bool:
    weights = (value.const_value for value in part.initializers.values())
    return sum(weight.nbytes for weight in weights if weight is not None) > _LARGEST_PROTOBUF


def _declare_tensor(value: ir.Value, array: Array) -> None:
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
