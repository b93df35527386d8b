"""Keep the samples that got worse and better than with the reference, and those that are wrong regardless."""

import functools
import heapq
import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from orchestrator.checks.metrics.base import PooledMetric, TaskMetric
from orchestrator.common.wording import shorten_to_difference, to_printable
from orchestrator.records.explanations import MOST_SAMPLES, RankedText, Sample, SampleKind

_LONGEST_ANSWER, _ALL_ANSWERS = 600, 100_000


class Scored(NamedTuple):
    """This is one side's part in one sample."""

    answer: Any
    statistics: Any


class Rank(NamedTuple):
    """The higher a sample's rank, the worse it did."""

    is_lost: bool
    size: float


class _Words(NamedTuple):
    """This is what is said of a sample, whatever its score is."""

    text: str | None
    label: int | None
    predicted: int | None
    ranked: list[RankedText]
    answers: tuple[str, ...]  # These are the label, the model's answer and any reference's, all still whole.

    def build_sample(self, row: int, kind: SampleKind, score: float, their_score: float | None) -> Sample:
        texts = map(to_printable, shorten_to_difference(self.answers, _LONGEST_ANSWER))
        return Sample(
            row=row,
            kind=kind,
            text=self.text,
            label=self.label,
            predicted=self.predicted,
            value=score,
            reference_value=their_score,
            ranked=[] if kind == "gained" else self.ranked,
            **dict(zip(("truth", "answer", "reference_answer"), texts, strict=False)),
        )


class Changes:
    """This keeps the samples of each kind that differ most."""

    def __init__(self, metric: TaskMetric[Any]) -> None:
        self._metric, self._sign = metric, 1 if metric.higher_is_better else -1
        self.counts: Counter[SampleKind] = Counter()
        self._kept: dict[SampleKind, list[tuple[float, int, Sample]]] = {kind: [] for kind in MOST_SAMPLES}

    def add(self, row: int, name: str | None, label: Any, own: Scored, theirs: Scored | None) -> Rank | None:
        """Take in a sample. Return its rank if the model got it wrong, and no better than the reference."""
        metric = self._metric
        score = metric.score_sample(own.statistics)
        their_score = None if theirs is None else metric.score_sample(theirs.statistics)
        return self._keep(row, score, their_score, lambda: self._describe(name, label, own, theirs))

    def finish(self) -> None:
        """Take note that all samples are in."""

    def _keep(self, row: int, score: float, their_score: float | None, describe: Callable[[], _Words]) -> Rank | None:
        kind, size = self._classify(score, their_score)
        if kind is None:
            return None
        self.counts[kind] += 1
        kept, rank = self._kept[kind], None if kind == "gained" else Rank(kind == "lost", size)
        if len(kept) == MOST_SAMPLES[kind]:
            if size <= kept[0][0]:
                return rank
            heapq.heappop(kept)
        heapq.heappush(kept, (size, -row, describe().build_sample(row, kind, score, their_score)))
        return rank

    def _describe(self, name: str | None, label: Any, own: Scored, theirs: Scored | None) -> _Words:
        metric, answers = self._metric, [label, own.answer, *([theirs.answer] if theirs else [])]
        texts = tuple(metric.describe_in(name, each) for each in answers)
        ranked = metric.list_ranked(own.answer, theirs and theirs.answer)
        return _Words(name, self._get_class(label), self._get_class(own.answer), ranked, texts)

    def _classify(self, score: float, their_score: float | None) -> tuple[SampleKind | None, float]:
        if math.isnan(score):
            return None, 0
        if their_score is not None and not (math.isclose(score, their_score) or math.isnan(their_score)):
            gain = self._sign * (score - their_score)
            return "gained" if gain > 0 else "lost", abs(gain)
        if self._metric.perfect is None:
            return "worst", -self._sign * score
        return None if math.isclose(score, self._metric.perfect) else "wrong", -self._sign * score

    def _get_class(self, answer: Any) -> int | None:
        is_one_id = isinstance(answer, np.ndarray) and answer.size == 1 and answer.dtype == np.int64
        return answer.item() if is_one_id and not self._metric.names.find_bare_name(answer) else None

    def list_samples(self, *, passed: bool) -> list[Sample]:
        """List the samples by kind, and within that from the largest difference down."""
        kinds: list[SampleKind] = ["lost", "gained"] if passed else list(self._kept)
        ordered = ([sample for *_, sample in sorted(self._kept[kind], reverse=True)] for kind in kinds)
        return [sample for samples in ordered for sample in _limit_length(samples)]


class PooledChanges(Changes):
    """This holds all samples until the last is in, since only then can any be scored."""

    def __init__(self, metric: PooledMetric[Any]) -> None:
        super().__init__(metric)
        self._score_among_all, self._smallest_change = metric.score_among_all, metric.smallest_change
        self._waiting: list[tuple[int, _Words, Any, Any]] = []

    def add(self, row: int, name: str | None, label: Any, own: Scored, theirs: Scored | None) -> None:
        words = self._describe(name, label, own, theirs)  # The answers themselves may be large.
        self._waiting.append((row, words, own.statistics, theirs and theirs.statistics))

    def finish(self) -> None:
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        rows, words, own, theirs = zip(*waiting, strict=True)
        scores = self._score_among_all(own).tolist()
        their_scores = [None] * len(rows) if None in theirs else self._score_among_all(theirs).tolist()
        for i, (row, score, other) in enumerate(zip(rows, scores, their_scores, strict=True)):
            is_level = other is not None and abs(score - other) <= self._smallest_change
            self._keep(row, score, score if is_level else other, functools.partial(words.__getitem__, i))


def start_changes(metric: TaskMetric[Any]) -> Changes:
    return PooledChanges(metric) if isinstance(metric, PooledMetric) else Changes(metric)


def _limit_length(samples: list[Sample]) -> list[Sample]:
    """Keep fewer samples where the answers are long, as transcripts are."""
    sizes = np.cumsum([len(f"{each.truth}{each.answer}{each.reference_answer}") for each in samples])
    return samples[: max(int(np.searchsorted(sizes, _ALL_ANSWERS)), MOST_SAMPLES["wrong"])]
