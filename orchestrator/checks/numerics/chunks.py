"""Walk large tensors a piece at a time, so that temporaries stay small."""

import math
from collections.abc import Iterator

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.disk_arrays import is_on_disk, join_on_disk, note_reading
from orchestrator.common.dtypes import TEXT, Array
from orchestrator.common.mapped_files import release_pages

CHUNK = 1 << 16
_FIRST_FEW = 256
_SCATTERED_READS = 16  # Each may bring megabytes around it in from the disk.


def slice_flat(array: Array, start: int, stop: int) -> Array:
    """Return elements in C order. Of a strided array, little more than those is copied."""
    if array.flags.c_contiguous or array.ndim <= 1:
        return note_reading(array.reshape(-1)[start:stop])
    stop = min(stop, array.size)
    step = array.size // len(array)
    first, last = start // step, -(-stop // step)
    if (last - first) * step <= 4 * (stop - start):
        return note_reading(array[first:last]).reshape(-1)[start - first * step : stop - first * step]
    parts = [slice_flat(array[i], max(start - i * step, 0), stop - i * step) for i in range(first, last)]
    return np.concatenate(parts)


def take_flat(array: Array, indices: Array) -> Array:
    if is_on_disk(array) and np.size(indices) > _SCATTERED_READS:
        parts = []
        for some in np.array_split(indices, -(-len(indices) // _SCATTERED_READS)):
            parts.append(take_flat(array, some))
            release_pages(array)
        return np.concatenate(parts)
    if array.flags.c_contiguous:
        return array.reshape(-1)[indices]
    return array[np.unravel_index(indices, array.shape)]


def pick_flagged(array: Array, chosen: Array) -> Array:
    """Return `array[chosen]`, for flags on its first axes. One unbroken run, as in a padded text, isn't copied."""
    flags = chosen.reshape(-1)
    first, count = int(flags.argmax()) if flags.size else 0, np.count_nonzero(flags)
    if array.flags.c_contiguous and count and flags[first : first + count].all():
        return array.reshape(flags.size, *array.shape[chosen.ndim :])[first : first + count]
    if is_on_disk(array) and count:
        rows = (array[tuple(index)] for index in np.argwhere(chosen).tolist())
        return join_on_disk(rows, (int(count), *array.shape[chosen.ndim :]), array.dtype)
    return np.asarray(array[chosen])


def iter_chunks(*arrays: Array) -> Iterator[list[Array]]:
    for start in range(0, arrays[0].size, CHUNK):
        yield [slice_flat(array, start, start + CHUNK) for array in arrays]


def measure_rows(array: Array) -> tuple[int, int]:
    """Return how many rows there are, and how wide. A row is a vector along the last axis."""
    return math.prod(array.shape[:-1]), array.shape[-1] if array.ndim else 1


def squeeze_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def spread_indices(size: int, count: int) -> Array:
    """Return about `count` evenly spaced flat indices, jittered so that they don't fall into step with an axis."""
    if size <= count:
        return np.arange(size)
    step = size // count
    starts = np.arange(0, size - step + 1, step)
    return starts + np.random.default_rng(0).integers(0, step, len(starts))


def _iter_few_then_all(values: Array) -> Iterator[Array]:
    """Yield the first few values, which mostly settle a question, and then all of them in chunks."""
    yield dtypes.widen(values.flat[:_FIRST_FEW])
    if values.size > _FIRST_FEW:
        yield from (dtypes.widen(chunk) for (chunk,) in iter_chunks(values))


def are_all_zero(values: Array) -> bool:
    """Tell whether all finite values are zero. An empty text counts as zero."""
    return not any(np.count_nonzero(x if x.dtype == TEXT else x[np.isfinite(x)]) for x in _iter_few_then_all(values))


def holds_finite(values: Array) -> bool:
    return values.dtype == TEXT or any(np.isfinite(piece).any() for piece in _iter_few_then_all(values))


def find_peak(values: Array, enough: float) -> float:
    """Return the largest finite magnitude, or the first that reaches `enough`."""
    largest = 0.0
    for piece in _iter_few_then_all(values):
        sizes = np.abs(piece if piece.dtype.kind in "fc" else piece.astype(np.float64))
        if (largest := max(largest, float(sizes.max(where=np.isfinite(sizes), initial=0)))) >= enough:
            break
    return largest
