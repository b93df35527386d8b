"""Run a metric on its outputs. Each batch is taken apart, and both sides are scored on each sample."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from orchestrator.checks.base import Verdict
from orchestrator.checks.gating.judging import apply_gates
from orchestrator.checks.gating.scoring import SampleCounts, Scores
from orchestrator.checks.metrics import samples
from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.checks.metrics.boxes.scenes import Layers, Scenes, Subject
from orchestrator.checks.metrics.changes import Rank, Scored, start_changes
from orchestrator.checks.metrics.joining import Joined, Joiner
from orchestrator.checks.metrics.samples import Parts, find_judged_pixels
from orchestrator.checks.numerics.confusion import ConfusionCounts
from orchestrator.checks.numerics.numbering import doubt_folder_numbers
from orchestrator.checks.running_check import OutputContext, RunningCheck, Setting
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_figure, format_number, plural
from orchestrator.records.explanations import Explanation

_FEWEST_SAMPLES = 4


class Sameness:
    """This notices a reference that gives one and the same answer, whatever the label is."""

    _first: tuple[Any, Any] | None = None
    _samples, _answers_vary, _labels_vary = 0, False, False

    def add(self, answer: Any, label: Any) -> None:
        if self._answers_vary:
            return
        first_answer, first_label = self._first = self._first or (answer, label)
        self._answers_vary = not dtypes.are_identical(answer, first_answer)
        self._labels_vary = self._labels_vary or not dtypes.are_identical(label, first_label)
        self._samples += 1
        if self._answers_vary:  # It may be a view of a large batch.
            self._first = None

    @property
    def ignores_the_labels(self) -> bool:
        return self._samples >= _FEWEST_SAMPLES and self._labels_vary and not self._answers_vary


class MetricCheck(RunningCheck):
    runs = TaskMetric

    def __init__(self, metric: TaskMetric[Any], setting: Setting) -> None:
        super().__init__(metric, setting)
        if setting.left_out.ignore is not None and not metric.accepts_labels:
            raise DataError(f"`ignore` names a label, and mode {setting.name} reads none")
        metric.know_classes(setting.classes or {})
        self._metric, self._changes = metric, start_changes(metric)
        self._joiner: Joiner | None = None
        self.higher_is_better = metric.higher_is_better
        self._tally: SampleCounts = Counter()
        self._confusion, self._scenes, self._has_labels = ConfusionCounts(), Scenes(metric), False
        self._row, self._sameness, self._ignored = 0, Sameness(), set[int]()

    def update(self, actual: Values, expected: Values | None, context: OutputContext) -> None:
        output, reference = self._pick_outputs(actual), self._pick_outputs(expected or {})
        batch, ignore, axis = context.samples, context.exclusions.ignore, getattr(self._metric.options, "axis", None)
        self._ignored.update(ignore)
        kept = context.exclusions.find_kept_by_sample(output, axis)
        parts = Parts(output, reference, batch.labels if self._metric.accepts_labels else None, kept)
        may_be_nonfinite = self._find_nonfinite([output, reference])
        joiner = self._joiner = self._joiner or self._metric.choose_joiner(batch)
        for i, whole in enumerate(self._split_samples(parts, context.size, axis)):
            name = batch.names[i] if batch.names and len(batch.names) == batch.rows else None
            try:
                sample = samples.narrow(whole, ignore)
                if sample and may_be_nonfinite and self._fails_as_nonfinite(sample, name):
                    return
                if (joined := joiner.join(Joined(sample, name), batch, i)) is None:
                    continue
                sample, name = joined
                if sample:
                    rank, layers = self._score(sample, name)
                    if rank and self._scenes.wants(rank, layers):
                        photos = () if self.region else batch.photos or ()  # A region's masks wouldn't fit them.
                        photo = photos[i] if len(photos) == batch.rows else None
                        subject = Subject(rank, self._row, name, layers, photo)
                        self._scenes.add(subject, find_judged_pixels(whole, ignore))
            except DataError as error:
                raise DataError(f"{self._name_sample(self._row, name)}: {error}") from None
            self._row += 1
        self.hides_nan |= bool(may_be_nonfinite) and dtypes.holds_nan(output)

    def _pick_outputs(self, side: Values) -> Any:
        """Return several outputs as a dict, and None if the side lacks one."""
        names = self.setting.outputs
        if not all(name in side for name in names):
            return None
        return side[names[0]] if len(names) == 1 else {name: side[name] for name in names}

    def _split_samples(self, parts: Parts, count: int | None, axis: int | None) -> Iterator[Parts]:
        if self.region is not None:
            parts, axis = samples.cut_to_region(parts, self.region, axis)
        if count is None and self._metric.is_one_sample(parts.output, parts.label):
            count = 1
        if count is None:
            count = samples.count_samples(parts.output if parts.label is None else parts.label)
        taken_apart = samples.take_apart(parts, count)
        if axis is None:
            return taken_apart
        axis = samples.find_axis_in_a_sample(parts, axis)
        return (samples.move_classes_last(each, axis) for each in taken_apart)

    def _find_nonfinite(self, value: Any) -> str | None:
        if dtypes.holds_nan(value):
            return "NaN"
        return "infinity" if not self._metric.takes_infinity and _holds_infinity(value) else None

    def _fails_as_nonfinite(self, sample: Parts, name: str | None) -> bool:
        for side, value in (("the output", sample.output), ("the reference's output", sample.reference)):
            if kind := self._find_nonfinite(value):
                self.fail(f"{side} holds {kind} for {self._name_sample(self._row, name)}")
        self.met_nan = dtypes.holds_nan(sample.output)
        return self.has_fault

    def _score(self, sample: Parts, name: str | None) -> tuple[Rank | None, Layers]:
        """Score a sample. Return how bad it is, with what a picture of it would show."""
        metric, self._has_labels = self._metric, sample.label is not None
        label = metric.stand_in(sample.reference) if sample.label is None else metric.read_label(sample.label)
        own = self._score_side(sample.output, label)
        try:
            theirs = None if sample.reference is None else self._score_side(sample.reference, label)
        except DataError as error:
            raise DataError(f"of the reference: {error}") from None
        self._tally[own.statistics, theirs and theirs.statistics] += 1
        compared = theirs.answer if theirs and self._has_labels else None
        if compared is not None:
            self._sameness.add(sample.reference, label)
        if metric.answers_in_classes:
            self._confusion.add(label, own.answer, compared)
        layers: Layers = {"label" if self._has_labels else "reference": label, "model": own.answer}
        if compared is not None:
            layers["reference"] = compared
        return self._changes.add(self._row, name, label, own, theirs), layers

    def _score_side(self, output: Any, label: Any) -> Scored:
        answer = self._metric.read(output, label)
        return Scored(answer, self._metric.compute_statistics(answer, label))

    def verdict(self) -> Verdict:
        if not self._tally:
            why = self._metric.left_out_when if self._row else "the output is empty"
            raise DataError(f"{why}, so nothing is judged")
        self._metric.finish()
        self._changes.finish()
        if self._has_labels:
            self._metric.require_same_classes(self._confusion.pairs, self._ignored)
        scores = self._metric.score_sides(self._tally)
        verdict = self._report_values(scores)
        guesses = self._sameness.ignores_the_labels or self._confusion.reference_guesses()
        apply_gates(verdict, self._metric, scores, reference_guesses=guesses)
        self._metric.review(verdict, self._tally)
        verdict.warnings += self._metric.notices
        if self._has_labels and self.setting.classes:
            verdict.warnings += doubt_folder_numbers(self._confusion.pairs, self.setting.classes)
        if "reference_value" in verdict.metrics:
            lost, gained = self._changes.counts["lost"], self._changes.counts["gained"]
            verdict.metrics |= {"lost": lost, "gained": gained}
            verdict.message += f"; {plural(lost, 'sample')} got worse and {gained:,} better" if lost or gained else ""
        shown = self._changes.list_samples(passed=verdict.passed)
        explanation = Explanation(
            samples=shown,
            totals={each.kind: self._changes.counts[each.kind] for each in shown},
            answers_are_words=self._metric.answers_in_words,
            words_are_normalised=self._metric.normalises_words,
            confusion=self._confusion.build_matrix(self._metric.name_in_matrix, has_labels=self._has_labels),
            scenes=self._scenes.draw(),
        )
        verdict.explanation = explanation if shown or explanation.confusion or explanation.scenes else None
        if not verdict.passed and (worst := next((each for each in shown if each.kind != "gained"), None)):
            miss = self._metric.describe_miss(worst)
            verdict.message += f"; the worst is {self._name_sample(worst.row, worst.text)}: {miss}"
        return verdict

    def _report_values(self, scores: Scores) -> Verdict:
        limits = [gate.limit for gate in self._metric.options.stated if gate.figure == "value"]
        message = f"{format_figure(scores.value, *limits)} on {plural(self._tally.total(), 'sample')}"
        message += f" (of {self._row:,})" if self._row > self._tally.total() else ""
        verdict = Verdict(True, {"value": scores.value}, message)
        if scores.reference is not None:
            verdict.metrics["reference_value"] = scores.reference
            verdict.message += f", against the reference's {format_number(scores.reference, 4)}"
        verdict.metrics["samples"] = self._tally.total()
        with np.errstate(all="ignore"):
            verdict.metrics |= self._metric.compute_more_figures(scores.own, scores.counts)
        return verdict

    def _name_sample(self, row: int, name: str | None) -> str:
        return f"sample {row:,}" + (f" ({self.excerpts.quote(name)})" if name else "")


def _holds_infinity(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(_holds_infinity, value.values() if isinstance(value, dict) else value))
    return isinstance(value, np.ndarray) and dtypes.kind_of(value.dtype) == "float" and bool(np.isinf(value).any())
