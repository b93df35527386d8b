"""A decoder's limits are read from the tables in which its graph looks up tokens and positions.

Past a table's end, ONNX Runtime fails with a node's name, and OpenVINO reads zeros in silence.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from orchestrator.runtimes.decoding.decoder import Limits
from orchestrator.tensors.plain.token_inputs import IDS, MASK, POSITIONS

GROUPED_ATTENTION = "GroupQueryAttention"
_KEEP_INDICES = frozenset({"Identity", "Cast", "Convert", "Reshape", "Squeeze", "Unsqueeze", "Expand", "Broadcast"})


class Node(NamedTuple):
    """A node belongs to a graph of any format. Nodes come in an order in which they can run."""

    operator: str
    inputs: list[str]
    outputs: list[str]
    table_rows: int | None = None  # It is set if the node gathers rows of its first input, a matrix of weights.
    number: int | None = None  # It is set if the node is a constant of one whole number.


def find_token_limits(nodes: Iterable[Node]) -> Limits:
    """Find the limits. Rotary positions have no table, and so show no context."""
    origins: dict[str, tuple[str, int]] = {}  # A tensor → the one whose values it holds, and what was added to them.
    numbers: dict[str, int] = {}
    found: dict[str, int] = {}
    uses_of_mask: set[str] = set()
    groups_attention = False
    for node in nodes:
        read = [origins.get(name, (name, 0)) for name in node.inputs]
        groups_attention |= node.operator == GROUPED_ATTENTION
        if (MASK, 0) in read:
            uses_of_mask.add(node.operator)
        if node.number is not None:
            numbers[node.outputs[0]] = node.number
        elif node.operator == "Range":  # A graph with no `position_ids` counts them itself.
            origins[node.outputs[0]] = POSITIONS, 0
        elif node.operator in _KEEP_INDICES:
            origins[node.outputs[0]] = read[0]
        elif node.operator == "Add" and read[1][0] in numbers:  # OPT's positions start at 2.
            origins[node.outputs[0]] = read[0][0], read[0][1] + numbers[read[1][0]]
        elif node.table_rows:
            origin, added = read[1]
            found[origin] = max(node.table_rows - added, found.get(origin, 0))
    counts_tokens = groups_attention or uses_of_mask - _KEEP_INDICES - {"Shape", "ShapeOf"} == {"ReduceSum"}
    return Limits(found.get(POSITIONS), found.get(IDS), found, counts_tokens)


def list_onnx_nodes(graph: Any, outer: dict[str, list[int]] | None = None) -> Iterator[Node]:
    """Yield a graph's nodes, and those in its branches, where a merged graph has them all."""
    weights = (outer or {}) | {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for tensor in graph.initializer:
        yield Node("Constant", [], [tensor.name], number=_read_number(tensor))
    for node in graph.node:
        shape = weights.get(node.input[0], []) if node.input else []
        if shape and node.op_type in ("DequantizeLinear", "Cast", "Identity"):
            weights[node.output[0]] = shape
        axis = next((each.i for each in node.attribute if each.name in ("axis", "gather_axis")), 0)
        gathers_rows = node.op_type in ("Gather", "GatherBlockQuantized") and axis == 0 and len(shape) == 2
        number = _read_number(node.attribute[0].t) if node.op_type == "Constant" else None
        yield Node(node.op_type, list(node.input), list(node.output), shape[0] if gathers_rows else None, number)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from list_onnx_nodes(attribute.g, weights)


def _read_number(tensor: Any) -> int | None:
    import onnx

    is_whole = tensor.data_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
    if not is_whole or any(size != 1 for size in tensor.dims) or tensor.external_data:
        return None
    return int(onnx.numpy_helper.to_array(tensor).item())
