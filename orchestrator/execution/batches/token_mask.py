"""Finds the input that says which of a batch's tokens are padding, and reads it."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from orchestrator.checks.exclusions import is_additive
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values


def read_token_mask(mask: object) -> Array | None:
    """Return [rows, tokens], false at padding, or None if this is no such mask."""
    if not (isinstance(mask, np.ndarray) and mask.ndim == 2 and mask.dtype != dtypes.TEXT):
        return None
    # No batch is all padding, so nothing but zeros is an additive mask too.
    return np.asarray(mask == 0 if is_additive(mask) or not mask.any() else mask != 0)


def has_tokens(value: object, real: Any) -> bool:
    """Tell whether an input has a value for each token."""
    return isinstance(value, np.ndarray) and value.shape[:2] == real.shape


def find_unnamed_mask(inputs: Values) -> str | None:
    """Return an input that is called a mask, if another input is really padded wherever this one says so."""
    for name, mask in inputs.items():
        if "mask" in name.lower() and (real := read_token_mask(mask)) is not None and _marks_edges(mask):
            others = [value for value in inputs.values() if value is not mask and has_tokens(value, real)]
            if real.any(axis=1).all() and any(_is_padded(value, real) for value in others):
                return name
    return None


def list_likely_masks(inputs: Values) -> Iterator[str]:
    """Yield the inputs that seem to mark padding: masks of any name, rank or sense, and lists of lengths."""
    tensors = {name: x for name, x in inputs.items() if isinstance(x, np.ndarray) and x.dtype != dtypes.TEXT}
    for name, value in ((name, value) for name, value in tensors.items() if value.ndim and value.size):
        others = [x for x in tensors.values() if x is not value and x.ndim > 1 and len(x) == len(value)]
        rows = value.reshape(len(value), -1)
        if re.search(r"len(s|gths?)?\b", name.lower()) and rows.shape[1] == 1:
            is_likely = bool(others) and rows.min() < rows.max()
        elif _marks_edges(rows) and rows.min() < rows.max():
            real = read_token_mask(rows)
            is_called_so = "mask" in name.lower() and any(rows.shape[1] in x.shape[1:] for x in others)
            is_likely = is_called_so or any(has_tokens(x, real) and _is_padded(x, real) for x in others)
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
