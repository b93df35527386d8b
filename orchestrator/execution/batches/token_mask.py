"""Finds the input that says which of a batch's tokens are padding, and reads it."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from orchestrator.checks.exclusions import is_additive
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.tensors.plain.token_inputs import IDS


def read_token_mask(mask: object) -> Array | None:
    """Return [rows, tokens], false at padding, or None if this is no such mask."""
    if not (isinstance(mask, np.ndarray) and mask.ndim == 2 and mask.dtype != dtypes.TEXT):
        return None
    # No batch is all padding, so nothing but zeros is an additive mask too.
    return np.asarray(mask == 0 if is_additive(mask) or not mask.any() else mask != 0)


def find_token_axis(value: object, real: Any) -> int | None:
    """Return the axis on which an input has as many values as there are tokens. Channels may come before it."""
    if not isinstance(value, np.ndarray) or value.shape[:1] != real.shape[:1]:
        return None
    axes = (1, 2) if value.ndim == 3 else (1,)
    return next((axis for axis in axes if value.shape[axis : axis + 1] == real.shape[1:]), None)


def select_token_inputs(inputs: Values, real: Any, *, but: str = "") -> dict[str, Array]:
    """Return the inputs that have a value for each token, as [rows, tokens, …]."""
    axes = {name: find_token_axis(value, real) for name, value in inputs.items() if name != but}
    return {name: inputs[name].swapaxes(1, axis) for name, axis in axes.items() if axis}


def still_holds(real: Array, before: Values, after: Values) -> bool:
    """Tell whether a hook that dropped the mask has left the padding where it was."""
    # An input that shows no padding, such as token types of all 0, stays the same wherever the padding goes.
    old = [value for value in select_token_inputs(before, real).values() if _is_padded(value, real)]
    for value in select_token_inputs(after, real).values():
        if real.all() or any(np.array_equal(value, each) for each in old):
            return True
        is_padding = (value == value[~real][0]).reshape(*real.shape, -1).all(axis=2)
        if (is_padding != real).all():
            return True
    return False


def find_unnamed_mask(inputs: Values) -> str | None:
    """Return an input that is called a mask, if another input is really padded wherever this one says so."""
    tokens = {}
    for name, mask in inputs.items():
        if "mask" in name.lower() and (real := read_token_mask(mask)) is not None and _marks_edges(mask):
            others = select_token_inputs(inputs, real, but=name).values()
            if real.any(axis=1).all() and any(_is_padded(value, real) for value in others):
                tokens[name] = real.sum()
    return min(tokens, key=tokens.__getitem__, default=None)  # A mask of all ones would hide the real one.


def list_likely_masks(inputs: Values) -> Iterator[str]:
    """Yield the inputs that seem to mark padding: masks of any name, rank or sense, lengths, and ids that end in 0s."""
    tensors = {name: x for name, x in inputs.items() if isinstance(x, np.ndarray) and x.dtype != dtypes.TEXT}
    for name, value in ((name, value) for name, value in reversed(tensors.items()) if value.ndim and value.size):
        others = [x for x in tensors.values() if x is not value and x.ndim > 1 and len(x) == len(value)]
        rows = value.reshape(len(value), -1)
        if re.search(r"len(s|gths?)?\b", name.lower()) and rows.shape[1] == 1:
            is_likely = bool(others) and rows.min() < rows.max()
        elif name == IDS:
            is_likely = rows.shape[1] > 2 and not (rows[:, :2].any(axis=1) & rows[:, -2:].any(axis=1)).all()
        elif _marks_edges(rows) and rows.min() < rows.max():
            real = read_token_mask(rows)
            is_called_so = "mask" in name.lower() and any(rows.shape[1] in x.shape[1:] for x in others)
            is_likely = is_called_so or any(
                _is_padded(x, real) for x in select_token_inputs(tensors, real, but=name).values()
            )
        else:
            is_likely = False
        if is_likely:
            yield name


def _marks_edges(mask: Array) -> bool:
    """Tell whether it has only zeros and one other value, and no row changes between them twice."""
    is_set = mask != 0
    return len(np.unique(mask[is_set])) <= 1 and bool((np.diff(is_set, axis=1).sum(axis=1) <= 1).all())


def _is_padded(value: Array, real: Any) -> bool:
    """Tell whether it holds one and the same thing at all padding, and varies elsewhere."""
    padding, tokens = value[~real], value[real]
    return bool((padding == padding[:1]).all() and (not padding.size or (tokens != tokens[:1]).any()))
