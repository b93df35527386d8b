"""Handle values that have an item of any size for each sample, and join batches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, PerSample, Value


def as_value(value: Any) -> Value:
    """Make nested lists of numbers one tensor if they can be. A list of tensors, or of maps, stays a list."""
    if isinstance(value, Mapping):
        return {key: as_value(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)) and (_is_sequence(value) or is_uneven(value)):
        return [as_value(item) for item in value]
    return None if value is None else dtypes.to_numpy(value)


def _is_sequence(items: list[Any] | tuple[Any, ...]) -> bool:
    if not items:
        return True
    first = items[0]
    if isinstance(first, (list, tuple)):
        return _is_sequence(first)
    return bool(getattr(first, "ndim", isinstance(first, Mapping)))


def is_uneven(value: Any) -> bool:
    """Tell whether it is a list that no tensor can hold, since its items are maps or differ in shape."""
    return isinstance(value, (list, tuple)) and _infer_shape(value) is None


def _infer_shape(value: Any) -> tuple[int, ...] | None:
    if not isinstance(value, (list, tuple)):
        return None if isinstance(value, Mapping) else tuple(getattr(value, "shape", ()))
    are_plain = set(map(type, value)) <= {int, float, bool, str}
    shapes = {()} if are_plain else set(map(_infer_shape, value))
    shape = shapes.pop()
    return None if shapes or shape is None else (len(value), *shape)


def join_batches(parts: Sequence[Any]) -> Any:
    """Join batches into a tensor if their samples have one shape, and otherwise into a list."""
    are_tensors = all(isinstance(part, np.ndarray) for part in parts)
    if are_tensors and len({(part.shape[1:], part.dtype == dtypes.TEXT) for part in parts}) == 1:
        return np.concatenate(parts)
    return list_samples(parts)


def list_samples(parts: Sequence[Any]) -> PerSample:
    return PerSample(item for part in parts for item in dtypes.iter_items(part))


class Stack:
    """This joins batches as they come, in half the memory that `np.concatenate` at the end would need."""

    def __init__(self, first: Array) -> None:
        self._rows = first  # It has room to spare from the second batch on.
        self._used: int | None = None

    def fits(self, batch: Array) -> bool:
        return batch.shape[1:] == self._rows.shape[1:]

    def add(self, batch: Array) -> None:
        dtype = np.result_type(self._rows, batch)
        self._rows = self._rows.astype(dtype, order="C", copy=self._used is None)
        start = len(self._rows) if self._used is None else self._used
        self._used = start + len(batch)
        if self._used > len(self._rows):  # The system moves a large block without copying it.
            self._rows.resize((self._used + self._used // 16, *batch.shape[1:]), refcheck=False)
        self._rows[start : self._used] = batch

    def finish(self) -> Array:
        """Return the joined rows. Call it only after the last batch, since adding one moves them."""
        return self._rows if self._used is None else self._rows[: self._used]
