"""A decoder's limits, from the tables in which its graph looks up tokens and positions.

Past a table's end, ONNX Runtime fails with a node's name, and OpenVINO reads zeros in silence.
"""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.runtimes.decoder import Limits

CONFIG = "config.json"
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions")
# Indices that have been through these are as large as they were, or larger.
_KEEP_INDICES = frozenset({"Identity", "Cast", "Convert", "Reshape", "Squeeze", "Unsqueeze", "Expand", "Broadcast"})


class Node(NamedTuple):
    """Of a graph of any format, in an order in which it can run."""

    operator: str
    inputs: list[str]
    outputs: list[str]
    table_rows: int | None = None  # If it gathers rows of its first input, and that is a matrix of weights.


def limits_of(model: str, nodes: Iterable[Node]) -> Limits:
    """Rotary positions have no table. For those, Optimum saves the configuration beside its export."""
    holds = {"input_ids": "vocabulary", "position_ids": "context"}
    found: dict[str, int] = {}
    for node in nodes:
        if node.operator == "Range":  # A graph with no `position_ids` counts them itself.
            holds |= dict.fromkeys(node.outputs, "context")
        elif node.operator in _KEEP_INDICES and node.inputs[0] in holds:
            holds |= dict.fromkeys(node.outputs, holds[node.inputs[0]])
        elif node.table_rows and (limit := holds.get(node.inputs[1])):
            found[limit] = max(node.table_rows, found.get(limit, 0))
    return Limits(found.get("context") or _context_in(Path(model).with_name(CONFIG)), found.get("vocabulary"))


def onnx_nodes(graph: Any, outer: dict[str, list[int]] | None = None) -> Iterator[Node]:
    """With those in branches, where a merged graph has them all."""
    weights = (outer or {}) | {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for node in graph.node:
        shape = weights.get(node.input[0], []) if node.input else []
        if shape and node.op_type in ("DequantizeLinear", "Cast", "Identity"):
            weights[node.output[0]] = shape
        axis = next((each.i for each in node.attribute if each.name in ("axis", "gather_axis")), 0)
        gathers_rows = node.op_type in ("Gather", "GatherBlockQuantized") and axis == 0 and len(shape) == 2
        yield Node(node.op_type, list(node.input), list(node.output), shape[0] if gathers_rows else None)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from onnx_nodes(attribute.g, weights)


def _context_in(config: Path) -> int | None:
    try:
        stated = json.loads(config.read_bytes())
        return next((stated[key] for key in _CONTEXT_KEYS if type(stated.get(key)) is int), None)
    except (OSError, ValueError, AttributeError):  # It may be absent, or something else's.
        return None
