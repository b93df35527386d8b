"""Fills a short batch up to a model's fixed size, and cuts the filler's outputs off again."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array, is_list_of_maps
from orchestrator.execution.batches.side_batch import SideBatch, has_rows
from orchestrator.execution.outputs.axes import repeats_row


class Filler(NamedTuple):
    rows: int  # The real ones.
    size: int

    def fill(self, batch: SideBatch) -> SideBatch:
        """Add copies of the last sample, which the model is known to take, as it may not take zeros."""
        return batch.take_rows(np.arange(self.size).clip(max=self.rows - 1))

    def can_cut(self, output: Any) -> bool:
        """Tell whether its first axis counts samples, which the copies show by coming back as copies."""
        if is_list_of_maps(output):
            return len(output) == self.size
        return all(has_rows(each, self.size) and repeats_row(each, self.rows - 1) for each in _list_tensors(output))

    def cut(self, output: Any) -> Any:
        if isinstance(output, dict):
            return {key: self.cut(item) for key, item in output.items()}
        if isinstance(output, list) and not is_list_of_maps(output):
            return [self.cut(item) for item in output]
        return None if output is None else output[: self.rows]


def _list_tensors(output: Any) -> Iterator[Array]:
    if isinstance(output, list | dict):
        for item in output.values() if isinstance(output, dict) else output:
            yield from _list_tensors(item)
    elif output is not None:
        yield output
