"""Counts how many different samples a case has had, since a few may well have one and the same answer."""

import hashlib
from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.execution.batches.side_batch import SideBatch

FEWEST_DIFFERENT = 4
_MOST_ROWS_LOOKED_AT = 256  # In each batch.


class Variety:
    def __init__(self) -> None:
        self._samples: set[bytes] = set()
        self._batches: set[bytes] = set()

    def add(self, batch: SideBatch) -> None:
        if not self.has_two_batches:
            self._batches.add(_digest(batch.inputs))
        columns = [batch.inputs[name] for name in batch.list_row_inputs()]
        for row in range(min(_MOST_ROWS_LOOKED_AT, *map(len, columns))) if columns else ():
            if self.has_enough_samples:
                break
            self._samples.add(_digest([dtypes.get_item(column, row) for column in columns]))

    @property
    def has_enough_samples(self) -> bool:
        return len(self._samples) >= FEWEST_DIFFERENT

    @property
    def has_two_batches(self) -> bool:
        return len(self._batches) > 1


def _digest(value: Any) -> bytes:
    if isinstance(value, list | dict):
        content = b"".join(map(_digest, value.values() if isinstance(value, dict) else value))
    elif isinstance(value, np.ndarray):
        content = repr(value.tolist()).encode(errors="replace") if value.dtype == dtypes.TEXT else value.tobytes()
    else:
        content = repr(value).encode(errors="replace")
    return hashlib.sha256(content).digest()
