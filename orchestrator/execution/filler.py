"""Fills a short batch up to a model's fixed size, and cuts the filler's outputs off again."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from orchestrator.data.datasets.base import DataBatch
from orchestrator.dtypes import is_list_of_maps
from orchestrator.execution.padding import has_rows


class Filler(NamedTuple):
    rows: int  # The real ones.
    size: int

    def added_to(self, batch: DataBatch) -> DataBatch:
        """Copies of the last sample, which the model is known to take, as it may not take zeros."""
        order = np.arange(self.size).clip(max=self.rows - 1)
        inputs = {name: x[order] if has_rows(x, self.rows) else x for name, x in batch.inputs.items()}
        return dataclasses.replace(batch, inputs=inputs, raw=batch.raw and self.added_to(batch.raw))

    def can_cut(self, value: Any) -> bool:
        if is_list_of_maps(value):
            return len(value) == self.size
        if isinstance(value, list | dict):
            return all(map(self.can_cut, value.values() if isinstance(value, dict) else value))
        return value is None or has_rows(value, self.size)

    def cut_from(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.cut_from(item) for key, item in value.items()}
        if isinstance(value, list) and not is_list_of_maps(value):
            return [self.cut_from(item) for item in value]
        return None if value is None else value[: self.rows]
