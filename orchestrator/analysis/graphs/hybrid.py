"""Build a model that is the quantised or float16 one, but for some units that come from its source."""

from collections.abc import Collection

import onnx_ir as ir

from orchestrator.analysis.graphs.anchors import Anchors
from orchestrator.analysis.graphs.units import Region, Unit, list_regions
from orchestrator.analysis.graphs.walking import find_free_name, list_bodies, list_names, list_reads


def build_hybrid(low: ir.Model, source: ir.Model, kept: Collection[Unit]) -> ir.Model:
    """Both models must be aligned. All nodes of both go into one graph, and those that nothing reads are dropped."""
    model, source = low.clone(), source.clone()
    anchors, outputs = Anchors(model, source), list_names(model.graph.outputs)
    own = {*model.graph.all_nodes(), *_list_values(model)}
    restored = {unit.tensor for unit in kept if unit.scope == "all"}
    unpaired = {unit.tensor for unit in kept} - restored
    for region in [each for each in list_regions(anchors) if each.unit in unpaired]:
        _bypass_pairs(region, anchors)
    for target, origin in anchors.scopes:
        _move_contents(origin, target)
    for anchor in anchors.all:
        if anchor.unit in restored:
            _substitute(anchor.low, anchor.source)
        else:
            _substitute(anchor.source, anchor.low)
    _drop_unused(model.graph)
    model.graph.sort()
    _settle_names(model, own, outputs)
    model.opset_imports.update(source.opset_imports | model.opset_imports)
    model.functions.update(source.functions | model.functions)
    model.ir_version = max(model.ir_version, source.ir_version)
    return model


def _bypass_pairs(region: Region, anchors: Anchors) -> None:
    """Other nodes may read the same pair, so only this region's are rewired."""
    for rounded, plain in list(region.list_pairs(anchors.varying)):
        if rounded is region.anchor.low and (last := rounded.producer()):
            last.op_type, last.domain = "Identity", ""
            last.attributes.clear()
            last.resize_inputs(1)
            last.replace_input_with(0, plain)
            continue
        for node, index in [use for use in rounded.uses() if use.node in region.low]:
            node.replace_input_with(index, anchors.clipped.get(plain, plain))


def _move_contents(origin: ir.Graph, target: ir.Graph) -> None:
    nodes, weights = list(origin), list(origin.initializers.values())
    origin.outputs.clear()
    origin.inputs.clear()
    origin.remove(nodes)
    origin.initializers.clear()
    for weight in weights:
        weight.meta["name"], weight.name = weight.name, f"{weight.name}::source"
        target.register_initializer(weight)
    target.extend(nodes)


def _substitute(old: ir.Value, new: ir.Value) -> None:
    """Have all that read `old` read `new`, in the type that they expect."""
    if old.dtype and new.dtype and old.dtype != new.dtype and new.graph is not None:
        new.graph.append(cast := ir.node("Cast", [new], {"to": old.dtype.value}, name=f"{new.name}_cast"))
        cast.outputs[0].name, new = f"{new.name}_{old.dtype.name.lower()}", cast.outputs[0]
    if old.is_graph_output():
        new.type, new.shape = old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)


def _drop_unused(graph: ir.Graph) -> None:
    """onnx-ir's own pass counts the uses within a branch that it has dropped, and keeps weights that are inputs."""
    pending, live = list(graph.outputs), set[ir.Value]()
    while pending:
        if (value := pending.pop()) not in live:
            live.add(value)
            if (node := value.producer()) is not None and node.graph is graph:
                for body in list_bodies(node):
                    _drop_unused(body)
                pending += list_reads(node)
    graph.remove([node for node in graph if live.isdisjoint(node.outputs)])
    for weight in [value for value in graph.initializers.values() if value not in live]:
        if weight.is_graph_input():
            graph.inputs.remove(weight)
        del graph.initializers[str(weight.name)]


def _list_values(model: ir.Model) -> list[ir.Value]:
    made = (value for node in model.graph.all_nodes() for value in node.outputs if value.name)
    return [*(value for graph in model.graphs() for value in (*graph.inputs, *graph.initializers.values())), *made]


def _settle_names(model: ir.Model, own: Collection[object], outputs: list[str]) -> None:
    """What came from the source keeps its name, unless the model still uses that."""
    values, nodes = _list_values(model), list(model.graph.all_nodes())
    taken = {*outputs, *list_names(value for value in values if value in own)}
    for value in (each for each in values if each not in own):
        value.name = find_free_name(value.meta.get("name") or str(value.name), taken, "_float")
        taken.add(value.name)
    for value, name in zip(model.graph.outputs, outputs, strict=True):
        value.name = name
    taken = {node.name for node in nodes if node in own and node.name}
    for node in nodes:
        if node.name and node not in own:
            node.name = find_free_name(node.name, taken, "_float")
            taken.add(node.name)
