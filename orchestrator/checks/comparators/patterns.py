"""Name the mistake behind a failure, where the numbers make it plain."""

import itertools

import numpy as np

from orchestrator.checks.base import REAL_KINDS
from orchestrator.checks.numerics.chunks import iter_chunks, spread_indices, take_flat
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.wording import format_number

_PROBES = 512
_FEWEST_VALUES = 4  # Below this, anything looks like a pattern.
_LAYOUTS: dict[tuple[int, ...], str] = {
    (0, 2, 3, 1): " (NCHW where NHWC is expected)",
    (0, 3, 1, 2): " (NHWC where NCHW is expected)",
}


def find_patterns(actual: Array, expected: Array, *, ignores_scale: bool = False) -> list[str]:
    """Name the patterns in the difference of two tensors of one shape."""
    if not _are_real(actual, expected):
        return []
    probes = spread_indices(actual.size, _PROBES)
    a, e = _probe(actual, probes), _probe(expected, probes)
    if np.isnan(a).all() and not np.isnan(e).any():
        return ["the output is all NaN"] if all(np.isnan(chunk).all() for (chunk,) in iter_chunks(actual)) else []
    if not (np.isfinite(a).all() and np.isfinite(e).all()) or (a == e).all():
        return []
    if (a == a[0]).all() and all((chunk == a[0]).all() for (chunk,) in iter_chunks(actual)):
        if a[0] == 0:
            return ["the output is all zeros"]
        return [f"the output is {format_number(float(a[0]))} everywhere"] if len(a) >= _FEWEST_VALUES else []
    if len(a) < _FEWEST_VALUES:
        return []
    with np.errstate(all="ignore"):
        return _find_constant_error(a, e, ignores_scale=ignores_scale) or find_transposition(actual, expected)


def _find_constant_error(a: Array, e: Array, *, ignores_scale: bool) -> list[str]:
    """What is left must be small beside the values too, or any output would pass for a multiple of a far larger one."""
    small = 0.02 * min(np.linalg.norm(a - e), np.linalg.norm(a))
    factor, offset = float(a @ e / (e @ e)), float(np.mean(a - e))
    if np.count_nonzero(e) >= _FEWEST_VALUES and np.linalg.norm(a - factor * e) < small:
        is_harmless = ignores_scale and factor > 0
        return [] if is_harmless else [f"the output is off by a constant factor of {format_number(factor)}"]
    if np.linalg.norm(a - e - offset) < min(small, 0.02 * np.linalg.norm(e)):
        return [f"the output is off by a constant offset of {format_number(offset)}"]
    return []


def find_transposition(actual: Array, expected: Array) -> list[str]:
    """Say so if `actual` holds the expected values with its axes in another order, whatever shape it claims."""
    if actual.size != expected.size or actual.size < _FEWEST_VALUES or not _are_real(actual, expected):
        return []
    probes = spread_indices(expected.size, _PROBES)
    e = _probe(expected, probes)
    if not (2 <= expected.ndim <= 5 and np.isfinite(e).all()) or (e == e[0]).all():
        return []
    coordinates = np.unravel_index(probes, expected.shape)
    small = 0.01 * float(np.linalg.norm(e - e.mean()))
    if np.linalg.norm(_probe(actual, probes) - e) < small:
        return [] if actual.shape == expected.shape else ["the values agree once reshaped"]
    orders = sorted(itertools.permutations(range(expected.ndim)), key=lambda order: order not in _LAYOUTS)
    for order in orders:
        stored = np.argsort(order)
        shape = tuple(expected.shape[axis] for axis in stored)
        if actual.shape in (shape, expected.shape):
            moved = np.ravel_multi_index([coordinates[axis] for axis in stored], shape)
            if np.linalg.norm(_probe(actual, moved) - e) < small:
                return [f"the output is transposed{_LAYOUTS.get(order, '')}: it matches with axes {order}"]
    return []


def _are_real(*arrays: Array) -> bool:
    return all(dtypes.kind_of(array.dtype) in REAL_KINDS for array in arrays)


def _probe(array: Array, indices: Array) -> Array:
    return take_flat(array, indices).astype(np.float64)
