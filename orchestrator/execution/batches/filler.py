"""Fills a short batch up to a model's fixed size, and cuts the filler's outputs off again."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, PerSample, is_list_of_maps
from orchestrator.datasets.base import DataBatch, rows_in
from orchestrator.execution.batches.padding import by_sample, has_rows


def with_rows(batch: DataBatch, order: Array) -> DataBatch:
    inputs = batch.inputs | {name: _in_order(batch.inputs[name], order) for name in by_sample(batch)}
    details = _in_order(batch.details, order) if len(batch.details or ()) == rows_in(batch.inputs) else batch.details
    raw = batch.raw and _raw_with_rows(batch.raw, batch, order)
    return dataclasses.replace(batch, inputs=inputs, details=details, raw=raw)


def _in_order(rows: Any, order: Array) -> Any:
    return rows[order] if isinstance(rows, np.ndarray) else PerSample(rows[i] for i in order)


def _raw_with_rows(raw: DataBatch, batch: DataBatch, order: Array) -> DataBatch | None:
    """A hook may have made another number of rows."""
    return with_rows(raw, order) if rows_in(raw.inputs) == rows_in(batch.inputs) else None


class Filler(NamedTuple):
    rows: int  # The real ones.
    size: int

    def added_to(self, batch: DataBatch) -> DataBatch:
        """Copies of the last sample, which the model is known to take, as it may not take zeros."""
        return with_rows(batch, np.arange(self.size).clip(max=self.rows - 1))

    def can_cut(self, value: Any) -> bool:
        if is_list_of_maps(value):
            return len(value) == self.size
        if isinstance(value, list | dict):
            return all(map(self.can_cut, value.values() if isinstance(value, dict) else value))
        return value is None or (has_rows(value, self.size) and not self._lies_on_another_axis(value))

    def _lies_on_another_axis(self, value: Array) -> bool:
        """The first axis may have the batch's size by chance, as in [layers, N, width]. The copies show where it is."""
        axes = [axis for axis, size in enumerate(value.shape) if size == self.size]
        if len(axes) == 1 or value.dtype == dtypes.TEXT:
            return False
        wide = dtypes.widen(value)
        repeats = [
            np.allclose(wide.take(-1, axis), wide.take(self.rows - 1, axis), rtol=1e-3, atol=0, equal_nan=True)
            for axis in axes
        ]
        return not repeats[0] and any(repeats)

    def cut_from(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.cut_from(item) for key, item in value.items()}
        if isinstance(value, list) and not is_list_of_maps(value):
            return [self.cut_from(item) for item in value]
        return None if value is None else value[: self.rows]
