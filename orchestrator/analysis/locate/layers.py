"""Each shared tensor's error is measured twice: all of it, and the part that its own nodes add."""

from collections.abc import Iterator

import numpy as np

from orchestrator.analysis.locate.probe import Probe
from orchestrator.analysis.spread import measure_spread
from orchestrator.common import dtypes
from orchestrator.records.analyses import Layer

WINDOW_BYTES = 128 * 2**20  # So much is captured at once, and three such windows are in memory.


def measure_layers(model: Probe, reference: Probe) -> list[Layer]:
    names = [name for name in model.points if name in reference.points]
    dtype_of: dict[str, dtypes.DType] = {}  # It has the tensors found to mean the same on both sides.
    layers: list[Layer] = []
    for window in split_into_windows(names, reference):
        actual, expected = model.capture(window), reference.capture(window)
        window = [name for name in window if _is_same_tensor(name, actual[name], expected[name], model, reference)]
        dtype_of |= {name: actual[name].dtype for name in window}
        totals = {name: measure_spread(actual[name], expected[name]).relative for name in window}
        del actual
        read = [name for name in model.trace(window, dtype_of).read if name in dtype_of]
        expected |= reference.capture([name for name in read if name not in expected])
        own = model.replay(
            window, {name: expected[name].astype(dtype_of[name], copy=False) for name in {*read, *window}}
        )
        for name in window:
            point, spread = model.points[name], measure_spread(own[name], expected[name])
            layer = Layer(
                node=point.node,
                op_type=point.op_type,
                tensor=name,
                module=point.module or reference.points[name].module,
                depth=len(layers),
                error=totals[name],
                own_error=spread.relative,
                max_abs_error=spread.max_abs_error,
            )
            layers.append(layer)
    return layers


def split_into_windows(names: list[str], probe: Probe) -> Iterator[list[str]]:
    elements = probe.count_elements(names)
    window: list[str] = []
    size = 0
    for name in names:
        own = 4 * elements[name]
        if window and size + own > WINDOW_BYTES:
            yield window
            window, size = [], 0
        window.append(name)
        size += own
    if window:
        yield window


def _is_same_tensor(name: str, actual: object, expected: object, model: Probe, reference: Probe) -> bool:
    """Two exports may give one name to unrelated tensors. Another shape from the same operator is a fault, though."""
    if not (isinstance(actual, np.ndarray) and isinstance(expected, np.ndarray)):
        return False
    same_operator = model.points[name].op_type == reference.points[name].op_type
    alike = dtypes.kind_of(actual.dtype) == dtypes.kind_of(expected.dtype)
    return alike and (actual.shape == expected.shape or same_operator)
