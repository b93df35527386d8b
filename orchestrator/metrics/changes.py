"""The samples that got worse and better than with the reference, and those that are wrong regardless."""

import heapq
import math
from collections import Counter
from typing import Any, Literal, NamedTuple

import numpy as np

from orchestrator.metrics.base import TaskMetric
from orchestrator.results import Sample
from orchestrator.wording import printable, shorten

_SHOWN_OF_EACH_KIND = 100
_LONGEST_TEXT = 300
Kind = Literal["lost", "gained", "wrong", "worst"]


class Scored(NamedTuple):
    """One side's part in one sample."""

    answer: Any
    statistics: Any


class Changes:
    """Keeps those of each kind that differ most."""

    def __init__(self, metric: TaskMetric[Any]) -> None:
        self._metric, self._sign = metric, 1 if metric.higher_is_better else -1
        self.counts: Counter[Kind] = Counter()
        self._kept: dict[Kind, list[tuple[float, int, Sample]]] = {"lost": [], "gained": [], "wrong": [], "worst": []}

    def add(self, row: int, name: str | None, label: Any, own: Scored, theirs: Scored | None) -> None:
        metric = self._metric
        score = metric.score_of(own.statistics)
        their_score = None if theirs is None else metric.score_of(theirs.statistics)
        kind, size = self._kind_of(score, their_score)
        if kind is None:
            return
        self.counts[kind] += 1
        kept = self._kept[kind]
        if len(kept) == _SHOWN_OF_EACH_KIND:
            if size <= kept[0][0]:
                return
            heapq.heappop(kept)
        sample = Sample(
            row=row,
            kind=kind,
            text=name and _as_text(name),
            label=self._class_of(label),
            predicted=self._class_of(own.answer),
            value=score,
            reference_value=their_score,
            truth=_as_text(metric.describe(label)),
            answer=_as_text(metric.describe(own.answer)),
            reference_answer=theirs and _as_text(metric.describe(theirs.answer)),
        )
        heapq.heappush(kept, (size, -row, sample))

    def _kind_of(self, score: float, their_score: float | None) -> tuple[Kind | None, float]:
        if math.isnan(score):
            return None, 0
        if their_score is not None and not (math.isclose(score, their_score) or math.isnan(their_score)):
            gain = self._sign * (score - their_score)
            return "gained" if gain > 0 else "lost", abs(gain)
        if self._metric.perfect is None:
            return "worst", -self._sign * score
        return None if math.isclose(score, self._metric.perfect) else "wrong", -self._sign * score

    def _class_of(self, answer: Any) -> int | None:
        is_one_id = isinstance(answer, np.ndarray) and answer.size == 1 and answer.dtype == np.int64
        return answer.item() if is_one_id and not self._metric.names.without_id(answer) else None

    def samples(self, *, passed: bool) -> list[Sample]:
        """By kind, and within that from the largest difference down."""
        kinds: list[Kind] = ["lost", "gained"] if passed else list(self._kept)
        return [sample for kind in kinds for *_, sample in sorted(self._kept[kind], reverse=True)]


def _as_text(text: str) -> str:
    return printable(shorten(text, _LONGEST_TEXT))
