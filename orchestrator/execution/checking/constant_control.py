"""One control tries a model that always gives the first sample's answer, whatever its inputs."""

import copy
import hashlib
from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.disk_arrays import is_on_disk
from orchestrator.common.dtypes import PerSample
from orchestrator.execution.batches.side_batch import SideBatch, has_rows
from orchestrator.execution.checking.check_run import CheckRun
from orchestrator.execution.checking.planting import PlantedRun
from orchestrator.execution.outputs.pairing import Pairing

FEWEST_DIFFERENT = 4  # Fewer samples than this may well have one answer.
_MOST_ROWS_LOOKED_AT = 256  # This holds for each batch.


class ConstantControl:
    def __init__(self, runs: list[CheckRun], first: Pairing) -> None:
        rows = first.batch.samples.rows
        self._planted = PlantedRun(runs if rows else (), has_one_batch=False)
        self._answers = {name: _FirstAnswer(first.actual[name], rows) for name in self._planted.open_outputs}
        # A check stays here for as long as its expected values have been the same for every sample.
        self.unchanged = {
            run: _FirstAnswer(expected[run.outputs[0]], rows)
            for run in runs
            if rows and run.outputs[0] in (expected := run.get_part(first).expected or {})
        }
        self._variety = InputVariety()

    def update(self, pairing: Pairing) -> None:
        if not (outputs := self._planted.open_outputs):
            return
        rows = pairing.batch.samples.rows
        self._planted.update(pairing, {name: self._answers[name].repeat(rows) for name in outputs})
        self._variety.add(pairing.batch.for_model)
        self._answers = {name: self._answers[name] for name in self._planted.open_outputs}
        self.unchanged = {
            run: answer
            for run, answer in self.unchanged.items()
            if (run.is_also or run.outputs[0] in self._answers)
            and dtypes.are_identical(answer.repeat(rows), (run.get_part(pairing).expected or {})[run.outputs[0]])
        }

    def passes(self, runs: list[CheckRun]) -> bool:
        outputs = {name for run in runs if not run.is_also for name in run.outputs}
        if not (outputs and self._answers.keys() >= outputs) or self._planted.finish() & outputs:
            return False
        # The first batch's whole output is sure to pass on that batch, so then it takes another.
        are_by_sample = all(self._answers[name].is_by_sample for name in outputs)
        return self._variety.is_enough(by_sample=are_by_sample)


class InputVariety:
    """It counts the different samples and batches, until there are enough to expect different answers."""

    def __init__(self) -> None:
        self._samples, self._batches = set[bytes](), set[bytes]()

    def add(self, batch: SideBatch) -> None:
        if len(self._batches) < 2:
            self._batches.add(_digest(batch.inputs))
        columns = [batch.inputs[name] for name in batch.list_row_inputs()]
        for row in range(min(_MOST_ROWS_LOOKED_AT, *map(len, columns))) if columns else ():
            if len(self._samples) >= FEWEST_DIFFERENT:
                break
            self._samples.add(_digest([dtypes.get_item(column, row) for column in columns]))

    def is_enough(self, *, by_sample: bool) -> bool:
        return len(self._samples) >= FEWEST_DIFFERENT and (by_sample or len(self._batches) > 1)


class _FirstAnswer:
    """It follows one output on one side. If that has no part for each sample, its first batch stands in."""

    def __init__(self, output: Any, rows: int) -> None:
        first = _take_first(output, rows)
        self.is_by_sample = first is not None
        self._answer = first if is_on_disk(first) else copy.deepcopy(first if self.is_by_sample else output)

    def repeat(self, rows: int) -> Any:
        return _repeat(self._answer, rows) if self.is_by_sample else self._answer


def _take_first(output: Any, rows: int) -> Any:
    """Return the first sample's part of an output, or None if it has no part for each sample."""
    # A sequence whose tensors each have a row for each sample may be as long as the batch by chance.
    is_a_plain_list = isinstance(output, list) and not isinstance(output, PerSample)
    if dtypes.count_items(output) == rows and not (is_a_plain_list and all(has_rows(item, rows) for item in output)):
        return PerSample(output[:1]) if isinstance(output, list) else output[:1]
    parts = {key: _take_first(part, rows) for key, part in dtypes.index_parts(output).items()}
    if not parts or any(part is None for part in parts.values()):
        return None
    return parts if isinstance(output, dict) else list(parts.values())


def _repeat(answer: Any, rows: int) -> Any:
    if isinstance(answer, PerSample):
        return PerSample(answer * rows)
    if isinstance(answer, list | dict):
        return dtypes.map_parts(lambda part: _repeat(part, rows), answer)
    if is_on_disk(answer):
        return np.broadcast_to(answer, (rows, *answer.shape[1:]))
    return np.repeat(answer, rows, axis=0)


def _digest(value: Any) -> bytes:
    if isinstance(value, list | dict):
        content = b"".join(map(_digest, dtypes.index_parts(value).values()))
    elif isinstance(value, np.ndarray):
        content = repr(value.tolist()).encode(errors="replace") if value.dtype == dtypes.TEXT else value.tobytes()
    else:
        content = repr(value).encode(errors="replace")
    return hashlib.sha256(content).digest()
