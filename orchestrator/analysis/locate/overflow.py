"""The first float16 tensor that overflows, of those whose overflow does harm."""

import math

import numpy as np

from orchestrator.analysis.locate.graph import module_of
from orchestrator.analysis.locate.layers import windows
from orchestrator.analysis.locate.probe import Probe
from orchestrator.records.analyses import Layer
from orchestrator.runtimes.onnx.float16 import computes_in_float16

# These give for infinity what they would for a very large number, as when a mask's -inf goes into a softmax.
_SATURATING = (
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
)


def first_overflow(model: Probe, reference: Probe) -> str | None:
    if not computes_in_float16(model.graph.model):
        return None
    names, theirs = model.graph.activations(), set(reference.graph.activations())
    origins: dict[str, set[str]] = {}  # A tensor that isn't finite → the overflows that made it so.
    harmful: set[str] = set()
    for window in windows(names, model):
        for name, value in _in_order(model, window):
            inherited = {each for read in model.graph.reads_of(name) for each in origins.get(read, ())}
            if value.dtype.kind != "f":
                continue
            if np.isfinite(value).all():
                harmful |= set() if model.graph.producer(name).op_type in _SATURATING else inherited
            elif inherited:
                origins[name] = inherited
            elif value.dtype == np.float16 and np.isinf(value).any() and not _is_meant(name, reference, theirs):
                origins[name] = {name}
    harmful |= {each for output in model.graph.outputs for each in origins.get(output, ())}
    return next((name for name in names if name in harmful), None)


def _in_order(model: Probe, names: list[str]) -> list[tuple[str, np.ndarray]]:
    tensors = model.tensors(names)
    return [(name, tensors[name]) for name in names if isinstance(tensors[name], np.ndarray)]


def _is_meant(name: str, reference: Probe, theirs: set[str]) -> bool:
    """The reference is infinite there too."""
    if name not in theirs:
        return False
    value = reference.tensors([name])[name]
    return bool(value.dtype.kind == "f" and np.isinf(value).any())


def as_layer(tensor: str, model: Probe, layers: list[Layer]) -> Layer:
    """The reference may have no tensor of that name."""
    node = model.graph.producer(tensor)
    unshared = Layer(
        node=node.name or tensor,
        op_type=node.op_type,
        tensor=tensor,
        module=module_of(node),
        depth=0,
        error=math.inf,
        own_error=math.inf,
        max_abs_error=math.inf,
    )
    return next((layer for layer in layers if layer.tensor == tensor), unshared)
