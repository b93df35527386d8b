"""The logits of a long answer take gigabytes. They wait on disk, and only if something will read them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.checks.generation import LOGITS, Generation
from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.common.disk_arrays import DiskWriter, join_on_disk
from orchestrator.common.dtypes import Array
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.checking.modes import load_mode
from orchestrator.execution.job import Job


@dataclass(slots=True)
class Answer:
    chosen: list[int] = field(default_factory=list)  # The likeliest token at each step, a stop token too.
    table: Array | None = None  # It has the logits of all that were decoded together: [rows, steps, vocabulary].
    row: int = 0

    @property
    def logits(self) -> Array:
        assert self.table is not None
        return self.table[self.row, : len(self.chosen)]


class LogitsWriter:
    def __init__(self, most_steps: int, first: Array) -> None:
        """`first` is the logits of the first step, as [rows, vocabulary]."""
        self._writer = DiskWriter((len(first), most_steps, first.shape[1]), first.dtype)

    def write(self, row: int, step: int, logits: Array) -> None:
        _, most_steps, width = self._writer.shape
        self._writer.write((row * most_steps + step) * width, logits)

    def hand_to(self, answers: Sequence[Answer]) -> None:
        table = self._writer.finish()
        for row, answer in enumerate(answers):
            answer.table, answer.row = table, row


def stack_logits(answers: Sequence[Answer]) -> Array:
    """Return [answers, steps, vocabulary], with zeros past each answer's end."""
    table, steps = answers[0].table, max(len(answer.chosen) for answer in answers)
    assert table is not None
    if all(answer.table is table and answer.row == row for row, answer in enumerate(answers)):
        return table[: len(answers), :steps]
    width = table.shape[2]
    writer = DiskWriter((len(answers), steps, width), table.dtype)
    for row, answer in enumerate(answers):
        writer.write(row * steps * width, answer.logits)
    return writer.finish()


def repeat_last_step(logits: Array) -> Array:
    rows, steps, width = logits.shape
    return join_on_disk((part for row in logits for part in (row, row[-1])), (rows, steps + 1, width), logits.dtype)


def are_logits_read(job: Job, batch: CaseBatch) -> bool:
    """Tell whether an analysis, a hook or a check may read the output `logits`."""
    plan = job.plan
    stored = (*(batch.expected or ()), *(batch.also_expected or ()))
    if job.task.work or LOGITS in stored or plan.rename or any(side.postprocess for side in plan.sides):
        return True
    if plan.compare is None:
        return bool(plan.reference and plan.reference.gives_logits)
    if any(issubclass(load_mode(spec), Generation) for spec in plan.compare):
        return True
    checks = ((spec, load_mode(spec)) for spec in plan.find_checks(LOGITS))
    return any(spec.output or mode.reads_logits() or not issubclass(mode, TaskMetric) for spec, mode in checks)
