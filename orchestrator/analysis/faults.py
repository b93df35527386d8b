"""Each fault that `audit` plants returns a changed copy of an output, or None where it makes no sense."""

from collections.abc import Callable

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.execution.checking.trial import make_zeros

Spoiler = Callable[[Array, np.random.Generator], Array | None]
GROSS = ("zeros", "constant", "shuffled", "nan")


def _is_float(x: Array) -> bool:
    return dtypes.kind_of(x.dtype) in ("float", "complex")


def _make_constant(x: Array, _: np.random.Generator) -> Array:
    """Put a typical value everywhere, which is the constant that is hardest to catch."""
    ordered = np.sort(dtypes.widen(x), axis=None)
    return np.full(x.shape, ordered[len(ordered) // 2]).astype(x.dtype)


def _shuffle(x: Array, random: np.random.Generator) -> Array:
    """Move all elements along one cycle, so that none stays in its place."""
    order, flat = random.permutation(x.size), x.flatten()
    flat[order] = flat[np.roll(order, 1)]
    return flat.reshape(x.shape)


def _make_nan(x: Array, _: np.random.Generator) -> Array | None:
    """Put NaN everywhere, so that a `region` doesn't hide it by chance."""
    return np.full(x.shape, np.nan).astype(x.dtype) if _is_float(x) else None


def _scale(x: Array, _: np.random.Generator) -> Array | None:
    return np.asarray(dtypes.widen(x) * 1.01).astype(x.dtype) if _is_float(x) else None


def _change_one_element(x: Array, random: np.random.Generator) -> Array:
    """Give one element the value that is farthest from its own."""
    flat, at = x.flatten(), random.integers(x.size)
    if x.dtype == dtypes.TEXT:
        flat[at] += "?"
    else:
        wide = dtypes.widen(flat).astype(np.complex128 if x.dtype.kind == "c" else np.float64)
        flat[at] = flat[np.nan_to_num(np.abs(wide - wide[at])).argmax()]
    return flat.reshape(x.shape)


def _shift_one_row(x: Array, random: np.random.Generator) -> Array | None:
    if not x.ndim:
        return None
    rows = x.reshape(-1, x.shape[-1]).copy()
    at = random.integers(len(rows))
    rows[at] = np.roll(rows[at], 1)
    return rows.reshape(x.shape)


def _round_to_half(x: Array, _: np.random.Generator) -> Array | None:
    return x.astype(np.float16).astype(x.dtype) if x.dtype in (np.float32, np.float64) else None


FAULTS: dict[str, Spoiler] = {
    "zeros": lambda x, _: make_zeros(x),
    "constant": _make_constant,
    "shuffled": _shuffle,
    "nan": _make_nan,
    "scaled_1_percent": _scale,
    "one_element": _change_one_element,
    "shifted_row": _shift_one_row,
    "half_precision": _round_to_half,
}
ONCE = ("one_element", "shifted_row")  # These are planted in one batch of a dataset, not in each.
