"""Score whether two sides find the same boxes, in any order, by the share of all boxes that have a partner."""

from typing import Any

import numpy as np
from pydantic import Field

from orchestrator.checks.gating.scoring import Numbers
from orchestrator.checks.metrics.base import ShareMetric
from orchestrator.checks.metrics.boxes.box_metric import Boxes, BoxMetric, BoxOptions, compute_overlaps
from orchestrator.common.dtypes import Array
from orchestrator.common.notices import Code, Notice
from orchestrator.records.explanations import Sample
from orchestrator.specs.fields import Bound, Finite

_ROUNDING = 1e-6  # Limits include their ends, and scores come in float32.


class DetectionsOptions(BoxOptions):
    iou: Finite = Field(0.9, gt=0, le=1, description="How much two boxes of a class overlap to be partners.")
    min_score: Finite = Field(0, description="A box that scores less needs no partner.")
    max_score_gap: Bound = Field(0.25, description="By how much the scores of partners may differ.")


class Detections(ShareMetric, BoxMetric[Numbers]):
    Options = DetectionsOptions
    accepts_labels = False
    undefined_when = "neither side has a box that reaches `min_score`"

    _faded, _saw_a_negative_score = 0, False

    def compute_statistics(self, answer: Boxes, label: Boxes) -> Numbers:
        """Count the boxes with a partner. A box is the partner of one other at most, so a duplicate has none."""
        from scipy.optimize import linear_sum_assignment

        assert answer.scores is not None and label.scores is not None
        own, theirs = (int(np.count_nonzero(each >= self.options.min_score)) for each in (answer.scores, label.scores))
        self._saw_a_negative_score |= bool((answer.scores < 0).any())
        # Those that need a partner come first. Of the rest, only the ones that could be a partner matter.
        rows = np.append(np.arange(own), own + self._find_near(answer, own, label, theirs))
        columns = np.append(np.arange(theirs), theirs + self._find_near(label, theirs, answer, own))
        gains = self._fit(answer, rows, label, columns) * ((rows < own)[:, None] + (columns < theirs).astype(int))
        chosen = linear_sum_assignment(gains, maximize=True)
        lower = np.minimum(answer.scores[rows[chosen[0]]], label.scores[columns[chosen[1]]])
        self._faded += int(np.count_nonzero((gains[chosen] == 1) & (lower < self.options.min_score / 2)))
        return int(gains[chosen].sum()), own + theirs

    def _find_near(self, boxes: Boxes, start: int, others: Boxes, count: int) -> Array:
        """Find which of the boxes from `start` on fit one of the first `count` others."""
        return np.flatnonzero(self._fit(boxes, slice(start, None), others, slice(count)).any(axis=1))

    def _fit(self, first: Boxes, rows: Any, second: Boxes, columns: Any) -> Array:
        a, b = first.corners[rows], second.corners[columns]
        is_close = (compute_overlaps(a, b) >= self.options.iou) | (a[:, None] == b).all(axis=-1)  # Even with no area.
        assert first.scores is not None and second.scores is not None
        gaps = np.abs(first.scores[rows, None] - second.scores[columns])
        is_close &= gaps <= self.options.max_score_gap * (1 + _ROUNDING)
        return np.asarray(is_close & (first.classes[rows, None] == second.classes[columns]))

    def describe_miss(self, sample: Sample) -> str:
        rule = f"partners overlap by {self.options.iou:g} (`iou`), and score within {self.options.max_score_gap:g}"
        return f"{super().describe_miss(sample)}; {rule} (`max_score_gap`)"

    def finish(self) -> None:
        if self._faded:
            text = f"{self._faded:,} boxes have a partner that scores under half of `min_score`; lower `max_score_gap`"
            self.notices.append(Notice(text, Code.LOW_SCORES))
        if self._saw_a_negative_score and "min_score" not in self.options.model_fields_set:
            self.notices.append(Notice("boxes that score under 0 need no partner; state `min_score`", Code.LOW_SCORES))
