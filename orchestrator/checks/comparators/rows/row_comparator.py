"""Provide what the modes that judge whole rows or tensors have in common."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

import numpy as np

from orchestrator.checks.base import NUMBER_KINDS, Batch, Comparator, NanFound, Verdict
from orchestrator.checks.comparators.patterns import find_patterns
from orchestrator.checks.excerpts import Excerpts
from orchestrator.checks.numerics.chunks import iter_chunks
from orchestrator.checks.numerics.energy import NotFinite
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.wording import plural, to_printable
from orchestrator.records.explanations import Explanation, Sample, SampleKind

_WORST_SHOWN = 10


class WorstRows:
    """This keeps the rows with the lowest, or the highest, value."""

    def __init__(self, *, lowest: bool) -> None:
        self._sign = 1 if lowest else -1
        self.samples: list[Sample] = []
        self.rows = 0
        self._counts_all = True  # No row was left out.

    def add(self, batch: Batch, values: Array) -> None:
        """Take in a value for each of the batch's rows."""
        for row in argsort_first(self._sign * values, _WORST_SHOWN):
            text = batch.find_text(row)
            self.samples.append(Sample(row=batch.number_row(row), kind="worst", text=text, value=float(values[row])))
        self.samples = sorted(self.samples, key=lambda sample: self._sign * (sample.value or 0))[:_WORST_SHOWN]
        self.rows += len(values)
        self._counts_all &= batch.kept is None and batch.number_row(len(values)) == self.rows

    @property
    def value(self) -> float:
        return self.samples[0].value or 0.0

    @property
    def place(self) -> str:
        worst, excerpts = self.samples[0], Excerpts(each.text for each in self.samples)
        total = f" of {self.rows:,}" if self._counts_all else ""
        return f"row {worst.row:,}{total}" + (f" ({excerpts.quote(worst.text)})" if worst.text else "")


def argsort_first(values: Array, count: int) -> list[int]:
    """Return the start of a stable `argsort`, without sorting the rest."""
    if len(values) <= count:
        return list(np.argsort(values, kind="stable").tolist())
    last = np.partition(values, count - 1)[count - 1]
    below, level = np.flatnonzero(values < last), np.flatnonzero(values == last)[:count]
    return [*below[np.argsort(values[below], kind="stable")].tolist(), *level.tolist()][:count]


def build_sample(batch: Batch, row: int, kind: SampleKind, ids: Sequence[int], name_of: Callable[[int], str]) -> Sample:
    """Describe a row. `ids` are the label, the model's class and any reference's; tokens are spelt out."""
    names = [spell_column(batch, each) if batch.passages else to_printable(name_of(each)) for each in ids]
    return Sample(
        row=batch.number_row(row),
        kind=kind,
        text=batch.find_text(row),
        label=ids[0],
        predicted=ids[1],
        **dict(zip(("truth", "answer", "reference_answer"), names, strict=False)),
    )


def spell_column(batch: Batch, column: int) -> str:
    ids = batch.origin[-1]
    assert batch.passages is not None and isinstance(ids, range)
    return to_printable(batch.passages.spell([ids[column]]))


class ClassScores(Comparator):
    """For such a mode, a row is a score for each class."""

    finds_nan = judges_zeros = reads_classes = True
    blank_in_a_row = -np.inf


class Similarity(Comparator):
    """Such a mode boils two tensors down to one figure, which infinity would make meaningless."""

    kinds = NUMBER_KINDS
    finds_nan = judges_zeros = True
    ignores_scale = False

    _infinite = 0
    _patterns: list[str] | None = None

    @abstractmethod
    def add(self, batch: Batch, expected: Array) -> None:
        """Take in a batch. Raise NotFinite if it holds NaN or infinity."""

    @abstractmethod
    def judge(self) -> Verdict:
        """Judge all batches, which held only finite values."""

    def update(self, batch: Batch) -> None:
        actual, expected = batch.actual, batch.expected
        assert expected is not None
        try:
            self.add(batch, expected)
        except NotFinite:
            if dtypes.holds_nan([actual, expected]):
                raise NanFound from None
            self._infinite += sum(int((np.isinf(a) | np.isinf(e)).sum()) for a, e in iter_chunks(actual, expected))
        if self._patterns is None:
            self._patterns = find_patterns(actual, expected, ignores_scale=self.ignores_scale)

    def verdict(self) -> Verdict:
        if self._infinite:
            return Verdict(False, message=f"infinity in {plural(self._infinite, 'value')}")
        verdict = self.judge()
        if not verdict.passed:
            verdict.explanation = verdict.explanation or Explanation()
            verdict.explanation.patterns = self._patterns or []
        return verdict
