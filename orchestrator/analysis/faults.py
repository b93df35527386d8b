"""The faults that `audit` plants. Each returns a changed copy of an output, or None where it makes no sense."""

from collections.abc import Callable

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.execution.checking.trial import make_zeros

Fault = Callable[[Array, np.random.Generator], Array | None]
GROSS = ("zeros", "constant", "shuffled", "nan")


def _is_float(x: Array) -> bool:
    return dtypes.kind_of(x.dtype) in ("float", "complex")


def _constant(x: Array, _: np.random.Generator) -> Array:
    """A typical value everywhere: the constant that is hardest to catch."""
    ordered = np.sort(dtypes.widen(x), axis=None)
    return np.full(x.shape, ordered[len(ordered) // 2]).astype(x.dtype)


def _shuffled(x: Array, random: np.random.Generator) -> Array:
    """One cycle through all elements, so that none stays in its place."""
    order, flat = random.permutation(x.size), x.flatten()
    flat[order] = flat[np.roll(order, 1)]
    return flat.reshape(x.shape)


def _nan(x: Array, _: np.random.Generator) -> Array | None:
    """Everywhere, so that a `region` doesn't hide it by chance."""
    return np.full(x.shape, np.nan).astype(x.dtype) if _is_float(x) else None


def _scaled(x: Array, _: np.random.Generator) -> Array | None:
    return np.asarray(dtypes.widen(x) * 1.01).astype(x.dtype) if _is_float(x) else None


def _one_element(x: Array, random: np.random.Generator) -> Array:
    """One element takes the value that is farthest from its own."""
    flat, at = x.flatten(), random.integers(x.size)
    if x.dtype == dtypes.TEXT:
        flat[at] += "?"
    else:
        wide = dtypes.widen(flat).astype(np.complex128 if x.dtype.kind == "c" else np.float64)
        flat[at] = flat[np.nan_to_num(np.abs(wide - wide[at])).argmax()]
    return flat.reshape(x.shape)


def _shifted_row(x: Array, random: np.random.Generator) -> Array | None:
    if not x.ndim:
        return None
    rows = x.reshape(-1, x.shape[-1]).copy()
    at = random.integers(len(rows))
    rows[at] = np.roll(rows[at], 1)
    return rows.reshape(x.shape)


def _half_precision(x: Array, _: np.random.Generator) -> Array | None:
    return x.astype(np.float16).astype(x.dtype) if x.dtype in (np.float32, np.float64) else None


FAULTS: dict[str, Fault] = {
    "zeros": lambda x, _: make_zeros(x),
    "constant": _constant,
    "shuffled": _shuffled,
    "nan": _nan,
    "scaled_1_percent": _scaled,
    "one_element": _one_element,
    "shifted_row": _shifted_row,
    "half_precision": _half_precision,
}
ONCE = ("one_element", "shifted_row")  # Planted in one batch of a dataset, not in each.
