"""Find the float16 tensor at which a model first overflows."""

import numpy as np

from orchestrator.analysis.locate.comparison import Comparison

# These give for infinity what they would for a very large number, as when a mask's -inf goes into a softmax.
_SATURATING = {"softmax", "exp", "sigmoid", "tanh", "erf", "relu", "clip", "clamp", "scaled_dot_product_attention"}
_SATURATING |= {"max", "min", "reducemax", "reducemin", "where", "masked_fill"}


def find_first_overflow(comparison: Comparison) -> str | None:
    """Find the first float16 tensor that overflows, of those whose overflow does harm."""
    model, own = comparison.model, comparison.own
    if not any(entry.dtype == np.float16 for entry in own.entries.values()):
        return None
    origins: dict[str, set[str]] = {}  # A tensor that isn't finite → the overflows that made it so.
    harmful: set[str] = set()
    for name in (each for each in model.points if each in own and own.entries[each].dtype.kind == "f"):
        value, point = own[name], model.points[name]
        inherited = {each for read in point.reads for each in origins.get(read, ())}
        if np.isfinite(value).all():
            harmful |= set() if point.op_type.lower().lstrip("_") in _SATURATING else inherited
        elif inherited:
            origins[name] = inherited
        elif value.dtype == np.float16 and np.isinf(value).any() and not _is_infinite_too(name, comparison):
            origins[name] = {name}
    harmful |= {each for output in model.outputs.values() for each in origins.get(output, ())}
    return next((name for name in model.points if name in harmful), None)


def _is_infinite_too(name: str, comparison: Comparison) -> bool:
    if name not in comparison.pairs:
        return False
    value = comparison.theirs[comparison.pairs[name].name]
    return bool(value.dtype.kind == "f" and np.isinf(value).any())
