"""Find the first float16 tensor that overflows, of those whose overflow does harm."""

import math

import numpy as np

from orchestrator.analysis.locate.layers import split_into_windows
from orchestrator.analysis.locate.probe import Probe
from orchestrator.records.analyses import Layer

# These give for infinity what they would for a very large number, as when a mask's -inf goes into a softmax.
_SATURATING = {
    "Softmax",
    "Exp",
    "Sigmoid",
    "Tanh",
    "Erf",
    "Relu",
    "Clip",
    "Max",
    "Min",
    "ReduceMax",
    "ReduceMin",
    "Where",
}


def find_first_overflow(model: Probe, reference: Probe) -> str | None:
    if not model.computes_in_float16:
        return None
    names = list(model.points)
    origins: dict[str, set[str]] = {}  # A tensor that isn't finite → the overflows that made it so.
    harmful: set[str] = set()
    for window in split_into_windows(names, model):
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


def find_layer(tensor: str, model: Probe, layers: list[Layer]) -> Layer:
    """Return the tensor's layer, or a new one if the reference has no tensor of that name."""
    point = model.points[tensor]
    unshared = Layer(
        node=point.node,
        op_type=point.op_type,
        tensor=tensor,
        module=point.module,
        depth=0,
        error=math.inf,
        own_error=math.inf,
        max_abs_error=math.inf,
    )
    return next((layer for layer in layers if layer.tensor == tensor), unshared)
