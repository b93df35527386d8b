"""An ONNX graph, and the parts of it that compute given tensors."""

import ast
import contextlib
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from orchestrator.common.dtypes import Array
from orchestrator.runtimes.onnx.linked_weights import copy_if_linked

OWN = "::own"  # Marks a tensor that was computed from the reference's inputs.
_NOT_TENSORS = (
    "SplitToSequence",
    "ZipMap",
    "Optional",
    *(f"Sequence{x}" for x in ("Construct", "Empty", "Erase", "Insert", "Map")),
)
_LARGEST_PROTOBUF = 1_800_000_000


class Graph:
    def __init__(self, path: str, inputs: Mapping[str, Any], renamed: Mapping[str, str]) -> None:
        """`inputs` may override weights. `renamed` outputs take the other side's names."""
        import onnx

        self.model = onnx.load(copy_if_linked(path))
        graph = self.model.graph
        for tensor in graph.initializer:
            if tensor.name in inputs:
                tensor.CopyFrom(onnx.numpy_helper.from_array(inputs[tensor.name], tensor.name))
        # A tensor that has one of the new names already makes way.
        names = {new: f"{new}::other" for new in renamed.values()} | dict(renamed)
        for node in graph.node if renamed else ():
            node.input[:], node.output[:] = ([names.get(x, x) for x in side] for side in (node.input, node.output))
        for value in graph.output:
            value.name = names.get(value.name, value.name)
        self.nodes = list(graph.node)
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = {value.name: value for value in graph.input if value.name not in self.weights}
        self.outputs = [value.name for value in graph.output]
        self._reads = [list(dict.fromkeys(_names_read(node))) for node in self.nodes]
        self._producer = {name: i for i, node in enumerate(self.nodes) for name in node.output if name}

    def producer(self, name: str) -> Any:
        return self.nodes[self._producer[name]]

    def reads_of(self, name: str) -> list[str]:
        """What the node that makes this tensor reads."""
        return self._reads[self._producer[name]]

    def activations(self) -> list[str]:
        """The tensors that depend on the inputs and reach an output, in the order they are made."""
        varying = set(self.inputs)
        found: list[str] = []
        containers = {name for name, value in self.inputs.items() if _is_container(value)}
        for i in self.nodes_for(self.outputs)[0]:
            node = self.nodes[i]
            if _may_make_container(node, containers):
                containers.update(node.output)
            if varying.intersection(self._reads[i]):
                varying.update(node.output)
                found += [name for name in node.output if name and name not in containers]
        read = {name for reads in self._reads for name in reads} | set(self.outputs)
        return [name for name in found if name in read]

    def nodes_for(self, outputs: Iterable[str], given: Container[str] = ()) -> tuple[list[int], list[str]]:
        """The nodes that make `outputs` from `given` tensors and the graph's inputs, and which of those they read."""
        kept: set[int] = set()
        read: dict[str, None] = {}
        pending = [self._producer[name] for name in outputs if name in self._producer]
        while pending:
            if (i := pending.pop()) in kept:
                continue
            kept.add(i)
            for name in self._reads[i]:
                if name in given or name in self.inputs:
                    read[name] = None
                elif name in self._producer:
                    pending.append(self._producer[name])
        return sorted(kept), list(read)

    def weights_read(self, nodes: Iterable[int]) -> list[str]:
        return list(dict.fromkeys(name for i in nodes for name in self._reads[i] if name in self.weights))

    def part(self, outputs: Collection[str], given: Mapping[str, Array] | None = None) -> Any:
        """A model of just `outputs`. A `given` tensor is read from outside; one that is made too is NAME::own."""
        import onnx

        given = given or {}
        kept, read = self.nodes_for(outputs, given)
        model = onnx.ModelProto(ir_version=max(self.model.ir_version, 4))
        model.opset_import.extend(self.model.opset_import)
        model.functions.extend(self.model.functions)
        graph = model.graph
        graph.name = self.model.graph.name or "part"
        graph.node.extend(self.nodes[i] for i in kept)
        graph.initializer.extend(self.weights[name] for name in self.weights_read(kept))
        for node in graph.node:
            node.output[:] = [name + OWN if name in given else name for name in node.output]
        for name in read:
            if name not in given:
                graph.input.append(self.inputs[name])
            elif is_shape_like(given[name]):  # Some runtimes can't compile a Reshape whose target is unknown.
                graph.initializer.append(onnx.numpy_helper.from_array(given[name], name))
            else:
                graph.input.append(value_info(name, given[name]))
        graph.output.extend(onnx.ValueInfoProto(name=name + OWN if name in given else name) for name in outputs)
        return model

    def shapes_of(self, names: Collection[str]) -> Any:
        """A model that gives only the shapes of these tensors, which takes no memory to speak of."""
        import onnx

        model = self.part(names)
        del model.graph.output[:]
        for name in names:
            model.graph.node.append(onnx.helper.make_node("Shape", [name], [name + OWN]))
            model.graph.output.append(onnx.ValueInfoProto(name=name + OWN))
        return model


def _is_container(value: Any) -> bool:
    return value.type.WhichOneof("value") not in ("tensor_type", None)


def _may_make_container(node: Any, containers: set[str]) -> bool:
    """A sequence, a map or an optional, none of which can be exposed as a tensor."""
    if node.op_type in ("Identity", "OptionalGetElement", "Loop") and containers.intersection(node.input):
        return True
    return node.op_type in _NOT_TENSORS or any(_is_container(x) for each in node.attribute for x in each.g.output)


def is_shape_like(array: Array) -> bool:
    return array.dtype == "int64" and array.ndim <= 1 and array.size <= 8


def value_info(name: str, array: Array) -> Any:
    import onnx

    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def save(model: Any, path: Path) -> None:
    import onnx

    is_large = sum(tensor.ByteSize() for tensor in model.graph.initializer) > _LARGEST_PROTOBUF
    onnx.save(model, path, save_as_external_data=is_large, location=f"{path.name}.data")


def module_of(node: Any) -> str | None:
    """Where PyTorch's exporters say that the node came from."""
    scopes = next((entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes"), None)
    if scopes:
        with contextlib.suppress(ValueError, SyntaxError, IndexError, TypeError):
            return str(ast.literal_eval(scopes)[-2]) or None
    return ".".join(node.name.strip("/").split("/")[:-1]) or None


def _names_read(node: Any) -> Iterator[str]:
    """With those that its branches and loop bodies take from outside."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for body in (*attribute.graphs, *([attribute.g] if attribute.HasField("g") else [])):
            own = {each.name for each in (*body.input, *body.initializer)} | {x for n in body.node for x in n.output}
            read = [*(name for inner in body.node for name in _names_read(inner)), *(each.name for each in body.output)]
            yield from (name for name in read if name not in own)
