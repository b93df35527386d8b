"""Follow a graph's edges, into and out of its branches and loops."""

from collections.abc import Container, Iterable, Iterator

import onnx_ir as ir

# These move values about, and compute none.
LAYOUT_OPERATORS = {"Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Expand", "Slice", "Split"}


def list_names(values: Iterable[ir.Value | None]) -> list[str]:
    return [value.name for value in values if value is not None and value.name]


def list_bodies(node: ir.Node) -> list[ir.Graph]:
    attributes = [node.attributes[name] for name in sorted(node.attributes)]
    single = [each.as_graph() for each in attributes if each.type == ir.AttributeType.GRAPH]
    return single + [x for each in attributes if each.type == ir.AttributeType.GRAPHS for x in each.value]


def list_reads(node: ir.Node) -> Iterator[ir.Value]:
    """Yield what a node reads, with what its branches and loop bodies take from outside."""
    yield from (value for value in node.inputs if value is not None and value.name)
    for body in list_bodies(node):
        own = {*body.initializers.values(), *body.inputs, *(x for inner in body for x in inner.outputs)}
        read = [*(value for inner in body for value in list_reads(inner)), *body.outputs]
        yield from (value for value in read if value not in own)


def list_fed_inputs(graph: ir.Graph) -> list[ir.Value]:
    return [value for value in graph.inputs if not value.is_initializer()]


def find_varying(graph: ir.Graph, outer: Iterable[ir.Value] = ()) -> set[ir.Value]:
    """Return the tensors that depend on the inputs, within bodies too. The nodes must be in order."""
    varying = {*outer, *list_fed_inputs(graph)}
    for node in graph:
        if not varying.isdisjoint(list_reads(node)):
            varying.update(node.outputs)
        for body in list_bodies(node):
            varying |= find_varying(body, varying)
    return varying


def find_region(value: ir.Value, ends: Container[ir.Value]) -> list[ir.Node]:
    """Return the nodes that make a tensor from those `ends` and the weights, each after those that it reads."""
    region: dict[ir.Node, None] = {}
    pending = [node for node in [value.producer()] if node]
    while pending:
        makers = (each.producer() for each in list_reads(pending[-1]) if each not in ends)
        if missing := [node for node in makers if node and node not in region]:
            pending += missing
        else:
            region[pending.pop()] = None
    return list(region)


def list_weights(nodes: Iterable[ir.Node]) -> list[ir.Value]:
    """Return the initializers and constants that these nodes read."""
    reads = dict.fromkeys(value for node in nodes for value in list_reads(node))
    return [value for value in reads if ir.convenience.get_const_tensor(value) is not None]


def count_bytes(weights: Iterable[ir.Value]) -> int:
    return sum(tensor.nbytes for tensor in map(ir.convenience.get_const_tensor, weights) if tensor is not None)


def find_free_name(name: str, taken: Container[str], suffix: str) -> str:
    while name in taken:
        name += suffix
    return name
