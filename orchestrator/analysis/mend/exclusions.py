"""Say what a quantiser must leave alone, to make a model like the mended one."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import onnx_ir as ir

from orchestrator.analysis.graphs.anchors import CLIPPING, may_be_float
from orchestrator.analysis.graphs.units import Region
from orchestrator.analysis.graphs.walking import find_varying
from orchestrator.runtimes.onnx.quantisation import PRODUCT

_ONNX_RUNTIME = "onnx.quantize"  # Its quantiser signs a model so.


class Exclusions(NamedTuple):
    nodes: list[str]
    extra_options: dict[str, Any]  # These are for ONNX Runtime's `quantize_static`.


def list_exclusions(regions: Iterable[Region], low: ir.Model, source: ir.Model) -> Exclusions:
    varying, renamed = find_varying(source.graph), dict[ir.Node, str]()
    nodes, makers, readers = set[ir.Node](), set[ir.Node](), set[ir.Node]()
    for region in regions:
        nodes.update(node for node in region.source if node.outputs[0] in varying)
        # ONNX Runtime puts a pair on a tensor if any node that makes or reads it is quantised.
        if low.producer_name == _ONNX_RUNTIME and any(node.op_type == "QuantizeLinear" for node in region.low):
            nodes.update(node for node in region.anchor.source.consumers() if node.op_type in CLIPPING)
            for value in _list_float_inputs(region, varying):
                makers.update(filter(None, [value.producer()]))
                readers.update(value.consumers())
        for node in (each for each in region.source if each.op_type == "Gemm"):
            # `quantize_dynamic` splits a Gemm, and reads the list only afterwards.
            if any((each.name or "").startswith(f"{node.name}_MatMul") for each in region.low):
                renamed[node] = f"{node.name}_MatMul"
    # To leave out a product or a table for the sake of its neighbour would put its weights back in float.
    costly = {x for x in (makers | readers) - nodes if PRODUCT.search(x.op_type) or x.op_type == "Gather"}
    options = {
        "OpTypesToExcludeOutputQuantization": sorted({node.op_type for node in makers & costly}),
        "DedicatedQDQPair": bool(readers & costly),
    }
    nodes |= (makers | readers) - costly
    names = (name for node in source.graph.all_nodes() if node in nodes for name in (node.name, renamed.get(node)))
    listed = list(dict.fromkeys(filter(None, names)))
    return Exclusions(listed, {key: x for key, x in options.items() if x and listed})


def _list_float_inputs(region: Region, varying: set[ir.Value]) -> Iterator[ir.Value]:
    inputs = (value for node in region.source for value in node.inputs if value is not None and value in varying)
    return filter(may_be_float, inputs)
