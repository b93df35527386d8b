"""List the source's nodes that a quantiser must leave alone, to make a model like the mended one."""

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from orchestrator.analysis.graphs.anchors import CLIPPING
from orchestrator.analysis.graphs.units import Region
from orchestrator.analysis.graphs.walking import find_varying

_ONNX_RUNTIME = "onnx.quantize"  # Its quantiser signs a model so.


def list_exclusions(regions: Iterable[Region], low: ir.Model, source: ir.Model) -> list[str]:
    varying, nodes, renamed = find_varying(source.graph), set[ir.Node](), dict[ir.Node, str]()
    for region in regions:
        nodes.update(node for node in region.source if node.outputs[0] in varying)
        has_pairs = any(node.op_type == "QuantizeLinear" for node in region.low)
        if has_pairs and low.producer_name == _ONNX_RUNTIME:
            nodes.update(_list_neighbours(region, varying))
        for node in (each for each in region.source if each.op_type == "Gemm"):
            # `quantize_dynamic` splits a Gemm, and reads the list only afterwards.
            if any((each.name or "").startswith(f"{node.name}_MatMul") for each in region.low):
                renamed[node] = f"{node.name}_MatMul"
    names = (name for node in source.graph.all_nodes() if node in nodes for name in (node.name, renamed.get(node)))
    return list(dict.fromkeys(name for name in names if name))


def _list_neighbours(region: Region, varying: set[ir.Value]) -> Iterator[ir.Node]:
    """ONNX Runtime puts a pair on a tensor if any node that makes or reads it is quantised."""
    for value in (x for node in region.source for x in node.inputs if x is not None and x in varying):
        if value.dtype is None or value.dtype.is_floating_point():
            yield from value.consumers()
            yield from filter(None, [value.producer()])
    yield from (node for node in region.anchor.source.consumers() if node.op_type in CLIPPING)
