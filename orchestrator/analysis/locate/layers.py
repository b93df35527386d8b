"""Measure the tensors that two probes share, and search them for a bad fusion or an overflow."""

import math
from collections.abc import Iterator

import numpy as np

from orchestrator.analysis.locate.probe import Probe
from orchestrator.analysis.spread import measure_spread
from orchestrator.common import dtypes
from orchestrator.records.analyses import Layer

WINDOW_BYTES = 128 * 2**20  # So much is captured at once, and three such windows are in memory.
# These give for infinity what they would for a very large number, as when a mask's -inf goes into a softmax.
_SATURATING = {"Softmax", "Exp", "Sigmoid", "Tanh", "Erf", "Relu", "Clip"}
_SATURATING |= {"Max", "Min", "ReduceMax", "ReduceMin", "Where"}


def measure_layers(model: Probe, reference: Probe) -> list[Layer]:
    """Measure each shared tensor's whole error, and the part that its own nodes add."""
    names = [name for name in model.points if name in reference.points]
    dtype_of: dict[str, dtypes.DType] = {}  # It has the tensors found to mean the same on both sides.
    layers: list[Layer] = []
    for window in _split_into_windows(names, reference):
        actual, expected = model.capture(window), reference.capture(window)
        window = [name for name in window if _is_same_tensor(name, actual[name], expected[name], model, reference)]
        dtype_of |= {name: actual[name].dtype for name in window}
        totals = {name: measure_spread(actual[name], expected[name]).relative for name in window}
        del actual
        read = [name for name in model.trace(window, dtype_of).read if name in dtype_of]
        expected |= reference.capture([name for name in read if name not in expected])
        own = model.replay(window, {x: expected[x].astype(dtype_of[x], copy=False) for x in {*read, *window}})
        for name in window:
            spread, layer = measure_spread(own[name], expected[name]), start_layer(name, model, len(layers))
            layer.error, layer.own_error, layer.max_abs_error = totals[name], spread.relative, spread.max_abs_error
            layer.module = layer.module or reference.points[name].module
            layers.append(layer)
    return layers


def start_layer(tensor: str, model: Probe, depth: int = 0) -> Layer:
    """Return a layer whose errors are infinite until they are measured."""
    point, errors = model.points[tensor], dict.fromkeys(("error", "own_error", "max_abs_error"), math.inf)
    return Layer(node=point.node, op_type=point.op_type, tensor=tensor, module=point.module, depth=depth, **errors)


def _split_into_windows(names: list[str], probe: Probe) -> Iterator[list[str]]:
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


def find_first_bad_layer(model: Probe, reference: Probe, layers: list[Layer], output: str, failure: float) -> Layer:
    """Find a tensor that is off while all that it is made from are right. `failure` is the error of `output`.

    Tensors are exposed one at a time, which keeps the fusions before each.
    """
    by_tensor = {layer.tensor: layer for layer in layers}
    bad = by_tensor[output].model_copy(update={"error": failure, "own_error": failure})
    above = model.trace([output]).made - {output}
    suspects = [name for name in by_tensor if name in above]
    while suspects:
        name = suspects[len(suspects) // 2]
        spread = measure_spread(model.capture([name])[name], reference.capture([name])[name])
        above = model.trace([name]).made
        if spread.relative > max(10 * by_tensor[name].error, failure / 1000):
            errors = {"error": spread.relative, "own_error": spread.relative, "max_abs_error": spread.max_abs_error}
            bad = by_tensor[name].model_copy(update=errors)
            suspects = [each for each in suspects if each in above and each != name]
        else:
            suspects = [each for each in suspects if each not in above]
    return bad


def find_first_overflow(model: Probe, reference: Probe) -> str | None:
    """Find the first float16 tensor that overflows, of those whose overflow does harm."""
    if not model.computes_in_float16:
        return None
    names = list(model.points)
    origins: dict[str, set[str]] = {}  # A tensor that isn't finite → the overflows that made it so.
    harmful: set[str] = set()
    for window in _split_into_windows(names, model):
        tensors = model.capture(window)
        for name in window:
            value, point = tensors.pop(name), model.points[name]
            inherited = {each for read in point.reads for each in origins.get(read, ())}
            if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
                continue
            if np.isfinite(value).all():
                harmful |= set() if point.op_type in _SATURATING else inherited
            elif inherited:
                origins[name] = inherited
            elif value.dtype == np.float16 and np.isinf(value).any() and not _is_infinite_too(name, reference):
                origins[name] = {name}
    harmful |= {each for output in model.outputs for each in origins.get(output, ())}
    return next((name for name in names if name in harmful), None)


def _is_infinite_too(name: str, reference: Probe) -> bool:
    if name not in reference.points:
        return False
    value = reference.capture([name])[name]
    return bool(value.dtype.kind == "f" and np.isinf(value).any())
