"""Each shared tensor's error: all of it, and the part that its own nodes add."""

import math
from collections.abc import Iterator

import numpy as np

from orchestrator.analysis.locate.graph import module_of
from orchestrator.analysis.locate.probe import Probe, spread_between
from orchestrator.common import dtypes
from orchestrator.records.analyses import Layer

WINDOW_BYTES = 128 * 2**20  # Of tensors exposed at once; three such sets are in memory.


def measure_layers(model: Probe, reference: Probe) -> list[Layer]:
    theirs = set(reference.graph.activations())
    names = [name for name in model.graph.activations() if name in theirs]
    dtype_of: dict[str, dtypes.DType] = {}  # Of the tensors found to mean the same on both sides.
    layers: list[Layer] = []
    for window in windows(names, reference):
        actual, expected = model.tensors(window), reference.tensors(window)
        window = [name for name in window if _mean_the_same(name, actual[name], expected[name], model, reference)]
        dtype_of |= {name: actual[name].dtype for name in window}
        totals = {name: spread_between(actual[name], expected[name]).relative for name in window}
        del actual
        read = [name for name in model.graph.nodes_for(window, dtype_of)[1] if name in dtype_of]
        expected |= reference.tensors([name for name in read if name not in expected])
        own = model.tensors(
            window, {name: expected[name].astype(dtype_of[name], copy=False) for name in {*read, *window}}
        )
        for name in window:
            node, spread = model.graph.producer(name), spread_between(own[name], expected[name])
            layer = Layer(
                node=node.name or name,
                op_type=node.op_type,
                tensor=name,
                module=module_of(node) or module_of(reference.graph.producer(name)),
                depth=len(layers),
                error=totals[name],
                own_error=spread.relative,
                max_abs_error=spread.max_abs_error,
            )
            layers.append(layer)
    return layers


def windows(names: list[str], side: Probe) -> Iterator[list[str]]:
    shapes = side.run(side.graph.shapes_of(names), {})
    window: list[str] = []
    size = 0
    for name in names:
        own = 4 * math.prod(shapes[name].tolist())
        if window and size + own > WINDOW_BYTES:
            yield window
            window, size = [], 0
        window.append(name)
        size += own
    if window:
        yield window


def _mean_the_same(name: str, actual: object, expected: object, model: Probe, reference: Probe) -> bool:
    """Two exports may give one name to unrelated tensors. Another shape from the same operator is a fault, though."""
    if not (isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)):
        return False
    same_operator = model.graph.producer(name).op_type == reference.graph.producer(name).op_type
    alike = dtypes.kind_of(actual.dtype) == dtypes.kind_of(expected.dtype)
    return alike and (actual.shape == expected.shape or same_operator)
