"""Decides which of an output's axes count samples and tokens.

One shape can't tell, since a size may equal the batch's by chance. So an axis must show what it is: a sample axis by
repeating where samples are repeated, and a token axis by following the texts' length from one call to another.

A model's declared outputs would not do: most runtimes name no axes, exporters misname them, and hooks change them.
Inputs do go by their sizes, since a mistake there gives the reference other data, which fails the case.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, is_list_of_maps
from orchestrator.execution.batches.side_batch import SideBatch, has_rows

_ROUNDING, _NARROW_ROUNDING = 1e-3, 2.0**-5  # These are shares of a row's largest value.


class Sighting(NamedTuple):
    """An output had this shape in a call on so many texts of such a length."""

    shape: tuple[int, ...]
    rows: int
    length: int


def find_token_axes(sightings: Sequence[Sighting]) -> tuple[int, ...] | None:
    """Return the axes that follow the length, or None if all calls had one length, which leaves that open."""
    if len({each.length for each in sightings}) < 2:
        return None
    rank = len(sightings[0].shape)
    if not all(len(each.shape) == rank and each.shape[:1] == (each.rows,) for each in sightings):
        return ()
    return tuple(axis for axis in range(1, rank) if all(each.shape[axis] == each.length for each in sightings))


def spread_over(real: Array, axes: Sequence[int]) -> Array:
    """Lay a token mask along these axes of an output. It ends with the last of them, and has size 1 in the others."""
    unpadded = np.ones((len(real),) + (1,) * axes[-1], bool)
    for axis in axes:
        unpadded = unpadded & real.reshape(len(real), *(-1 if at == axis else 1 for at in range(1, axes[-1] + 1)))
    return unpadded


def _repeats_row(output: Array, row: int) -> bool:
    """Tell whether all that follows this row is a copy of it, but for rounding."""
    if dtypes.kind_of(output.dtype) not in ("float", "complex"):
        return bool((output[row + 1 :] == output[row]).all())
    values = dtypes.widen(output[row:])
    peak = np.abs(values[:1]).max(where=np.isfinite(values[:1]), initial=0)
    slack = peak * (_NARROW_ROUNDING if output.itemsize < 4 else _ROUNDING)
    return np.allclose(values[1:], values[:1], rtol=0, atol=slack, equal_nan=True)


class Filler(NamedTuple):
    """It brings a batch of so many real `rows` up to a model's fixed `size`."""

    rows: int
    size: int

    def fill(self, batch: SideBatch) -> SideBatch:
        """Add copies of the last sample, which the model is known to take, as it may not take zeros."""
        return batch.take_rows(np.arange(self.size).clip(max=self.rows - 1))

    def can_cut(self, output: Any) -> bool:
        """Tell whether its first axis counts samples, which the copies show by coming back as copies."""
        if self._has_a_map_for_each_sample(output):
            return True
        if isinstance(output, list | dict):
            return all(map(self.can_cut, dtypes.index_parts(output).values()))
        return output is None or (has_rows(output, self.size) and _repeats_row(output, self.rows - 1))

    def cut(self, output: Any) -> Any:
        if isinstance(output, list | dict) and not self._has_a_map_for_each_sample(output):
            return dtypes.map_parts(self.cut, output)
        return None if output is None else output[: self.rows]

    def _has_a_map_for_each_sample(self, output: Any) -> bool:
        return is_list_of_maps(output) and len(output) == self.size
