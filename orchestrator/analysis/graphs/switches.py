"""Build one graph in which an input for each unit says whether it is computed as in the model or as in its source."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from orchestrator.analysis.graphs.anchors import Anchors
from orchestrator.analysis.graphs.parts import copy_node
from orchestrator.analysis.graphs.units import Region, Unit
from orchestrator.analysis.graphs.walking import list_fed_inputs, list_names, list_reads

_LOW = "low::"  # The model's tensors get this before their names.


def name_switch(unit: Unit) -> str:
    """A true `all` leaves the unit as it is in the model. A true `activations` then drops its pairs."""
    return f"switch::{unit.scope}::{unit.tensor}"


def build_switched(low: ir.Model, source: ir.Model, anchors: Anchors, regions: Sequence[Region]) -> ir.Model:
    """The source's graph is the frame, with an `If` for each of the regions. Both models are changed."""
    for value in (*low.graph.inputs, *low.graph.initializers.values(), *(x for n in low.graph for x in n.outputs)):
        if value.name and not value.name.startswith(_LOW):
            value.name = _LOW + value.name
    builder = _Builder(anchors)
    by_maker = {region.anchor.source: region for region in regions}
    nodes: list[ir.Node] = []
    for node in source.graph:
        switched = [by_maker[value] for value in node.outputs if value in by_maker]
        unswitched = {region.tensor: f"{region.tensor}::unswitched" for region in switched}
        nodes.append(_copy(node, made=unswitched))
        nodes += [builder.build_choice(region) for region in switched]
    nodes = _list_needed(nodes, list_names(source.graph.outputs))
    read = {name for node in nodes for name in _list_all_reads(node)}
    weights = [value for model in (low, source) for value in model.graph.initializers.values() if value.name in read]
    graph = ir.Graph(
        [*map(_declare, list_fed_inputs(source.graph)), *builder.switches.values()],
        list(map(_declare, source.graph.outputs)),
        nodes=nodes,
        initializers=[ir.Value(name=value.name, const_value=value.const_value) for value in weights],
        opset_imports=source.opset_imports | low.opset_imports,
        name="switched",
    )
    functions = list((source.functions | low.functions).values())
    return ir.Model(graph, ir_version=max(low.ir_version, source.ir_version), functions=functions)


class _Builder:
    """Tensors are joined by their names, once the graph is saved."""

    def __init__(self, anchors: Anchors) -> None:
        self._anchors, self._sources = anchors, {each.low: each.source for each in anchors.all}
        self.switches: dict[Unit, ir.Value] = {}

    def build_choice(self, region: Region) -> ir.Node:
        tensor, lossy = region.tensor, self._list_low_nodes(region, {})
        if region.can_keep_weights_small(self._anchors.varying):
            pairs = region.list_pairs(self._anchors.varying)
            bypassed = {rounded: self._anchors.clipped.get(plain, plain) for rounded, plain in pairs}
            unit = Unit(region.unit, "activations")
            lossy = [self._choose(unit, f"{tensor}::lossy", self._list_low_nodes(region, bypassed), lossy)]
        maker = region.source[-1]
        exact = _copy(maker, made={name: f"{name}::exact" for name in list_names(maker.outputs)})
        return self._choose(
            Unit(region.unit), tensor, lossy, [exact, _convert(f"{tensor}::exact", f"{tensor}::result")]
        )

    def _list_low_nodes(self, region: Region, bypassed: Mapping[ir.Value, ir.Value]) -> list[ir.Node]:
        ends = dict.fromkeys(x for node in region.low for x in list_reads(node) if x in self._sources)
        nodes = [_convert(str(self._sources[x].name), str(x.name), self._sources[x], x) for x in ends]
        for node in region.low:
            plain = bypassed.get(node.outputs[0])
            nodes.append(_convert(str(plain.name), str(node.outputs[0].name)) if plain else _copy(node))
        result = _convert(
            str(region.anchor.low.name), f"{region.tensor}::result", region.anchor.low, region.anchor.source
        )
        return _list_needed([*nodes, result], list_names(result.outputs))

    def _choose(self, unit: Unit, output: str, if_on: list[ir.Node], if_off: list[ir.Node]) -> ir.Node:
        switch = self.switches.setdefault(unit, ir.val(name_switch(unit), ir.DataType.BOOL, []))
        branches = {
            key: ir.Graph([], [nodes[-1].outputs[0]], nodes=nodes, name=key)
            for key, nodes in (("then_branch", if_on), ("else_branch", if_off))
        }
        return ir.node("If", [switch], branches, outputs=[ir.Value(name=output)])


def _copy(node: ir.Node, made: Mapping[str, str] | None = None) -> ir.Node:
    copy = copy_node(node, lambda name: ir.Value(name=name), lambda name: ir.Value(name=(made or {}).get(name, name)))
    copy.name = None
    return copy


def _convert(read: str, made: str, old: ir.Value | None = None, new: ir.Value | None = None) -> ir.Node:
    """Return a node that gives a tensor another name, and the type of `new` if `old` has another."""
    inputs, outputs = [ir.Value(name=read)], [ir.Value(name=made)]
    if old is not None and new is not None and old.dtype and new.dtype and old.dtype != new.dtype:
        return ir.node("Cast", inputs, {"to": new.dtype.value}, outputs=outputs)
    return ir.node("Identity", inputs, outputs=outputs)


def _declare(like: ir.Value) -> ir.Value:
    return ir.Value(name=like.name, type=like.type, shape=like.shape, metadata_props=like.metadata_props)


def _list_all_reads(node: ir.Node) -> list[str]:
    return list_names(list_reads(node))


def _list_needed(nodes: list[ir.Node], outputs: list[str]) -> list[ir.Node]:
    wanted, needed = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(list_names(node.outputs)):
            wanted.update(_list_all_reads(node))
            needed.append(node)
    return needed[::-1]
