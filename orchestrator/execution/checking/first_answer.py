"""Makes the outputs of a model that always gives the first sample's answer, whatever its inputs."""

import copy
import hashlib
from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import PerSample
from orchestrator.execution.batches.side_batch import SideBatch, has_rows


class FirstAnswer:
    """It follows one output on one side. If that has no part for each sample, its first batch stands in."""

    def __init__(self, output: Any, rows: int) -> None:
        self.is_by_sample = _is_by_sample(output, rows)
        self._answer = copy.deepcopy(_take_first(output, rows) if self.is_by_sample else output)

    def repeat(self, rows: int) -> Any:
        return _repeat(self._answer, rows) if self.is_by_sample else self._answer


def _has_items(output: Any, rows: int) -> bool:
    """Tell an item for each sample from a sequence of tensors that each have a row for each sample."""
    if dtypes.count_items(output) != rows:
        return False
    return not isinstance(output, list) or isinstance(output, PerSample) or not _is_a_sequence(output, rows)


def _is_a_sequence(output: list[Any], rows: int) -> bool:
    return all(has_rows(item, rows) for item in output)


def _is_by_sample(output: Any, rows: int) -> bool:
    if _has_items(output, rows):
        return True
    parts = list(output.values()) if isinstance(output, dict) else output if isinstance(output, list) else []
    return bool(parts) and all(_is_by_sample(part, rows) for part in parts)


def _take_first(output: Any, rows: int) -> Any:
    """A list with an item for each sample is marked as one, for `_repeat`."""
    if _has_items(output, rows):
        return PerSample(output[:1]) if isinstance(output, list) else np.array(output[:1])
    if isinstance(output, dict):
        return {key: _take_first(part, rows) for key, part in output.items()}
    return [_take_first(part, rows) for part in output]


def _repeat(answer: Any, rows: int) -> Any:
    if isinstance(answer, PerSample):
        return PerSample(answer * rows)
    if isinstance(answer, dict):
        return {key: _repeat(part, rows) for key, part in answer.items()}
    if isinstance(answer, list):
        return [_repeat(part, rows) for part in answer]
    return np.repeat(answer, rows, axis=0)


FEWEST_DIFFERENT = 4
_MOST_ROWS_LOOKED_AT = 256  # In each batch.


class Variety:
    """Counts how many different samples and batches a case has had, since a few may well have one answer."""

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
