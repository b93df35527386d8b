"""Cut a side's graph into parts, and run those on that side's runtime."""

import functools
import tempfile
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from pathlib import Path

import onnx
import onnx_ir as ir

from orchestrator.analysis.graphs.files import load_graph, save_graph
from orchestrator.analysis.graphs.walking import find_free_name, list_fed_inputs, list_names, list_reads
from orchestrator.common.dtypes import Array, Values
from orchestrator.execution.sides.side import Side
from orchestrator.tensors.plain.signature import copy_value

OWN = "::own"  # This marks a tensor that is made in a part which also takes one of that name.
Given = Mapping[str, Array]


class GraphParts:
    """Its `model` is the graph as it runs on these inputs: each `If` has given way to the branch that they take."""

    def __init__(self, side: Side, inputs: Values) -> None:
        """`inputs` may override weights."""
        self.side, self.inputs = side, inputs
        self.model = load_graph(Path(side.runtime.request.model))
        graph = self.model.graph
        for name in inputs.keys() & graph.initializers.keys():
            graph.initializers[name].const_value = ir.tensor(onnx.numpy_helper.from_array(inputs[name], name))
        self.taken: list[bool] = []  # It says which way each `If` went.
        self._index()
        while choices := [node for node in self.find_nodes(list_names(graph.outputs)) if node.op_type == "If"]:
            self._take_branches(choices)

    def _index(self) -> None:
        graph = self.model.graph
        self.reads = {node: list(dict.fromkeys(list_names(list_reads(node)))) for node in graph}
        self.producers = {name: node for node in graph for name in list_names(node.outputs)}
        self.fed = {str(value.name): value for value in list_fed_inputs(graph)}

    def _take_branches(self, choices: list[ir.Node]) -> None:
        conditions = {node: list_names(node.inputs)[0] for node in choices}
        known = self.run(self._wrap_outputs(set(conditions.values()), {}, "Identity"), {})
        for node, condition in conditions.items():
            self.taken.append(bool(known[condition].item()))
            _inline(node, node.attributes["then_branch" if self.taken[-1] else "else_branch"].as_graph())
        self._index()

    def find_nodes(self, names: Iterable[str], given: Container[str] = ()) -> list[ir.Node]:
        """Return the nodes that make these tensors from the given ones and the inputs."""
        kept: set[ir.Node] = set()
        pending = list(names)
        while pending:
            if (node := self.producers.get(pending.pop())) is not None and node not in kept:
                kept.add(node)
                pending += [name for name in self.reads[node] if name not in given]
        return [node for node in self.reads if node in kept]

    def measure_shapes(self, names: Collection[str], given: Given) -> dict[str, list[int]]:
        """Return the shapes of these tensors, without holding them in memory."""
        shapes = self.run(self._wrap_outputs(names, given, "Shape"), given) if names else {}
        return {name: shape.tolist() for name, shape in shapes.items()}

    def _wrap_outputs(self, names: Collection[str], given: Given, operator: str) -> ir.Graph:
        part = self.build_part(names, given)
        for i, (name, value) in enumerate(zip(names, list(part.outputs), strict=True)):
            part.append(node := ir.node(operator, [value], outputs=[ir.Value(name=f"{name}{OWN}{OWN}")]))
            part.outputs[i] = node.outputs[0]
        return part

    def build_part(self, outputs: Collection[str], given: Given) -> ir.Graph:
        """Return a graph of just `outputs`, which reads each given tensor from outside."""
        get_value, initializers = functools.cache(lambda name: ir.Value(name=name)), self.model.graph.initializers

        def get_made(name: str) -> ir.Value:
            return get_value(f"{name}{OWN}" if name in given and name in self.producers else name)

        nodes = self.find_nodes(outputs, given)
        read = dict.fromkeys([*(name for node in nodes for name in self.reads[node])])
        read |= dict.fromkeys(name for name in outputs if name not in self.producers)
        weights = {name: initializers[name].const_value for name in read if name in initializers}
        inputs = []
        for name in (name for name in read if name not in weights and (name in given or name in self.fed)):
            if name not in given:
                get_value(name).type, get_value(name).shape = self.fed[name].type, self.fed[name].shape
                get_value(name).metadata_props.update(self.fed[name].metadata_props)
            elif _is_shape(value := given[name]):  # Some runtimes can't compile a Reshape whose target is unknown.
                weights[name] = ir.tensor(value, name=name)
                continue
            else:
                declare_tensor(get_value(name), value)
            inputs.append(get_value(name))
        for name, weight in weights.items():
            get_value(name).const_value = weight
        return ir.Graph(
            inputs,
            list(map(get_made, outputs)),
            nodes=[copy_node(node, get_value, get_made) for node in nodes],
            initializers=list(map(get_value, weights)),
            opset_imports=self.model.opset_imports,
            name="part",
        )

    def save(self, part: ir.Graph, path: Path, *, weights_beside: bool = False) -> None:
        model = ir.Model(part, ir_version=self.model.ir_version, functions=list(self.model.functions.values()))
        save_graph(model, path, weights_beside=weights_beside)

    def run(self, part: ir.Graph, given: Given) -> Values:
        self.side.enter("probing", "run")
        inputs = {x: copy_value(given[x] if x in given else self.inputs[x]) for x in list_names(part.inputs)}
        with tempfile.TemporaryDirectory() as folder:
            self.save(part, path := Path(folder, "part.onnx"), weights_beside=True)
            outputs = self.side.loaded.load_another(path).infer(inputs)
        return {name.partition(OWN)[0]: value for name, value in outputs.items()}


def copy_node(node: ir.Node, get_read: Callable[[str], ir.Value], get_made: Callable[[str], ir.Value]) -> ir.Node:
    """A loop's body is shared with the original. Once saved, it finds its outer tensors by name."""
    return ir.Node(
        node.domain,
        node.op_type,
        [get_read(value.name) if value is not None and value.name else None for value in node.inputs],
        node.attributes.values(),
        overload=node.overload,
        outputs=[get_made(value.name) if value.name else ir.Value(name="") for value in node.outputs],
        name=node.name,
        metadata_props=node.metadata_props,
    )


def declare_tensor(value: ir.Value, array: Array) -> None:
    value.dtype = ir.DataType(onnx.helper.np_dtype_to_tensor_dtype(array.dtype))
    value.shape = ir.Shape(array.shape)


def _is_shape(array: Array) -> bool:
    return array.dtype == "int64" and array.ndim <= 1 and array.size <= 8


def _inline(choice: ir.Node, branch: ir.Graph) -> None:
    """Put a branch's nodes in the place of its `If`. Their names stay, unless those are taken."""
    graph = choice.graph
    assert graph is not None
    results, nodes, weights = list(branch.outputs), list(branch), list(branch.initializers.values())
    branch.outputs.clear()
    branch.remove(nodes)
    branch.initializers.clear()
    taken = {*graph.initializers, *list_names(graph.inputs), *list_names(x for node in graph for x in node.outputs)}
    for value in (*weights, *(value for node in nodes for value in node.outputs if value.name)):
        value.name = find_free_name(str(value.name), taken, "::inner")
    for weight in weights:
        graph.register_initializer(weight)
    copies = [
        ir.node("Identity", [result], name=choice.name and f"{choice.name}::{i}") for i, result in enumerate(results)
    ]
    graph.insert_before(choice, [*nodes, *copies])
    for old, copy in zip(choice.outputs, copies, strict=True):
        copy.outputs[0].name, copy.outputs[0].type = old.name, old.type
        old.replace_all_uses_with(copy.outputs[0], replace_graph_outputs=True)
    graph.remove(choice)
