"""One metric on its outputs: each batch is taken apart, and both sides are scored on each sample."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from orchestrator import dtypes
from orchestrator.comparators.base import Verdict
from orchestrator.comparators.running_check import RunningCheck
from orchestrator.comparators.selection import LeftOut
from orchestrator.data.datasets.base import DataBatch
from orchestrator.dtypes import Array
from orchestrator.errors import DataError
from orchestrator.metrics import samples
from orchestrator.metrics.base import TaskMetric
from orchestrator.metrics.changes import Changes, Scored
from orchestrator.metrics.judging import Tally, judge
from orchestrator.metrics.samples import Parts
from orchestrator.metrics.spans import Spans
from orchestrator.results import Explanation
from orchestrator.wording import shorten


class MetricCheck(RunningCheck):
    def __init__(
        self, mode: str, metric: TaskMetric[Any], output: str, region: str | None, *, left_out: LeftOut
    ) -> None:
        super().__init__(mode, metric, output, region, left_out)
        if left_out.ignore is not None and not metric.accepts_labels:
            raise DataError(f"`ignore` names a label, and mode {mode} reads none")
        self._metric, self._changes, self._spans = metric, Changes(metric), Spans()
        self.higher_is_better = metric.higher_is_better
        self._tally: Tally = Counter()
        self._row = 0

    def update(self, output: Any, reference: Any, keep: Array | None, batch: DataBatch, *, has_dataset: bool) -> None:
        """`reference` is None where there is none."""
        if self._fault:
            return
        ignore = self.ignored_labels(batch.unlabelled)
        parts = Parts(output, reference, batch.labels if self._metric.accepts_labels else None, keep)
        may_be_nonfinite = self._nonfinite_in([output, reference])
        for i, whole in enumerate(self._samples_of(parts, batch.rows if has_dataset else None)):
            name = batch.texts[i] if batch.texts and len(batch.texts) == batch.rows else None
            try:
                sample = samples.narrowed(whole, ignore)
                if sample and may_be_nonfinite and self._fails_as_nonfinite(sample, name):
                    return
                if sample and batch.windows:
                    sample = self._spans.joined(sample, batch.windows[i])
                if sample:
                    self._score(sample, name)
            except DataError as error:
                raise DataError(f"{_called(self._row, name)}: {error}") from None
            self._row += batch.windows[i].is_last if batch.windows else 1
        self.hides_nan |= bool(may_be_nonfinite) and dtypes.holds_nan(output)

    def _samples_of(self, parts: Parts, count: int | None) -> Iterator[Parts]:
        axis = getattr(self._metric.options, "axis", None)
        if self.region is not None:
            parts, axis = samples.within_region(parts, self.region, axis)
        if count is None and self._metric.is_one_sample(parts.output, parts.label):
            count = 1
        if count is None:
            count = samples.length_of(parts.output if parts.label is None else parts.label)
        taken_apart = samples.taken_apart(parts, count)
        if axis is None:
            return taken_apart
        axis = samples.axis_in_a_sample(parts, axis)
        return (samples.with_classes_last(each, axis) for each in taken_apart)

    def _nonfinite_in(self, value: Any) -> str | None:
        if dtypes.holds_nan(value):
            return "NaN"
        return "infinity" if not self._metric.takes_infinity and _holds_infinity(value) else None

    def _fails_as_nonfinite(self, sample: Parts, name: str | None) -> bool:
        for side, value in (("the output", sample.output), ("the reference's output", sample.reference)):
            if kind := self._nonfinite_in(value):
                self.fail(f"{side} holds {kind} for {_called(self._row, name)}")
        return self._fault is not None

    def _score(self, sample: Parts, name: str | None) -> None:
        metric = self._metric
        label = metric.stand_in(sample.reference) if sample.label is None else metric.read_label(sample.label)
        own = self._scored(sample.output, label)
        try:
            theirs = None if sample.reference is None else self._scored(sample.reference, label)
        except DataError as error:
            raise DataError(f"of the reference: {error}") from None
        self._tally[own.statistics, theirs and theirs.statistics] += 1
        self._changes.add(self._row, name, label, own, theirs)

    def _scored(self, output: Any, label: Any) -> Scored:
        answer = self._metric.read(output, label)
        return Scored(answer, self._metric.statistics(answer, label))

    def verdict(self) -> Verdict:
        if not self._tally:
            why = "every sample is left out, by `mask` or by `ignore`" if self._row else "the output is empty"
            raise DataError(f"{why}, so nothing is judged")
        self._metric.finish()
        verdict = judge(self._metric, self._tally)
        verdict.warnings += self._metric.notices
        if "reference_value" in verdict.metrics:
            lost, gained = self._changes.counts["lost"], self._changes.counts["gained"]
            verdict.metrics |= {"lost": lost, "gained": gained}
            verdict.message += f"; {lost:,} got worse and {gained:,} better"
        if shown := self._changes.samples(passed=verdict.passed):
            verdict.explanation = Explanation(samples=shown)
        if not verdict.passed and (worst := next((each for each in shown if each.kind != "gained"), None)):
            verdict.message += f"; the worst is {_called(worst.row, worst.text)}: {self._metric.miss_in_words(worst)}"
        return verdict


def _called(row: int, name: str | None) -> str:
    return f"sample {row:,}" + (f" ({shorten(name, 60)!r})" if name else "")


def _holds_infinity(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(_holds_infinity, value.values() if isinstance(value, dict) else value))
    return isinstance(value, np.ndarray) and dtypes.kind_of(value.dtype) == "float" and bool(np.isinf(value).any())
