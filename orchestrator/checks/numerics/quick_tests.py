"""Answer questions that a tensor's first few values mostly settle, so that a large one isn't read again."""

from collections.abc import Iterator

import numpy as np

from orchestrator.checks.numerics.chunks import iter_chunks
from orchestrator.common import dtypes
from orchestrator.common.dtypes import TEXT, Array

_FIRST_FEW = 256


def _iter_pieces(values: Array) -> Iterator[Array]:
    """Yield the first few values, and then all of them in chunks."""
    yield dtypes.widen(values.flat[:_FIRST_FEW])
    if values.size > _FIRST_FEW:
        yield from (dtypes.widen(chunk) for (chunk,) in iter_chunks(values))


def are_all_zero(values: Array) -> bool:
    """Tell whether all finite values are zero. An empty text counts as zero."""
    return not any(np.count_nonzero(x if x.dtype == TEXT else x[np.isfinite(x)]) for x in _iter_pieces(values))


def holds_finite(values: Array) -> bool:
    return values.dtype == TEXT or any(np.isfinite(piece).any() for piece in _iter_pieces(values))


def find_peak(values: Array, enough: float) -> float:
    """Return the largest finite magnitude, or the first that reaches `enough`."""
    largest = 0.0
    for piece in _iter_pieces(values):
        sizes = np.abs(piece if piece.dtype.kind in "fc" else piece.astype(np.float64))
        if (largest := max(largest, float(sizes.max(where=np.isfinite(sizes), initial=0)))) >= enough:
            break
    return largest
