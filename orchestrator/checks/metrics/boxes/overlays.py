"""Choose which of an image's boxes a picture shows, and find those that have no partner."""

from typing import Any

import numpy as np

from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.checks.metrics.boxes.box_metric import Boxes, compute_overlaps
from orchestrator.common.dtypes import Array
from orchestrator.common.wording import to_one_line
from orchestrator.records.explanations import Box, Overlay

_MOST_DRAWN, _MOST_MATCHED = 30, 1000
_IOU = 0.5  # Unless the check has its own.
_FAINT = 0.5  # Without a `min_score`, a box under this share of the image's best score needs no partner.


def build_overlays(metric: TaskMetric[Any], layers: dict[Any, Boxes]) -> list[Overlay]:
    """Compare the other layers with the first, whose own strays are the boxes that the model lacks."""
    first, truth = next(iter(layers.items()))
    overlays = {}
    for of, boxes in layers.items():
        if of != first:
            own, theirs = _find_partners(boxes, truth, getattr(metric.options, "iou", _IOU))
            overlays[of] = _build_overlay(metric, of, boxes, own, _mark_needy(metric, truth))
            if of == "model":
                overlays[first] = _build_overlay(metric, first, truth, theirs, _mark_needy(metric, boxes))
    return [overlays[of] for of in layers]


def _find_partners(boxes: Boxes, truth: Boxes, iou: float) -> tuple[dict[int, int], dict[int, int]]:
    """Pair both sides' indices. From the highest score down, a box takes the free one that it overlaps most."""
    some = slice(_MOST_MATCHED)
    crowd = np.zeros(len(truth.corners), bool) if truth.crowd is None else truth.crowd
    overlap = compute_overlaps(boxes.corners[some], truth.corners[some], crowd[some])
    overlap[(boxes.corners[some, None] == truth.corners[some]).all(axis=-1)] = 1  # Even with no area.
    overlap[(boxes.classes[some, None] != truth.classes[some]) | (overlap < iou)] = 0
    own, theirs = {}, {}
    for i, row in enumerate(overlap):
        if row.any():
            own[i] = j = int((row + (row > 0) * ~crowd[some]).argmax())  # A crowd is the last resort, and never taken.
            theirs[j] = i
            overlap[:, j] *= crowd[j]
    return own, theirs


def _mark_needy(metric: TaskMetric[Any], boxes: Boxes) -> Array:
    """Mark the boxes that need a partner."""
    if boxes.scores is None:
        return np.ones(len(boxes.corners), bool) if boxes.crowd is None else ~boxes.crowd
    best = boxes.scores.max(initial=-np.inf)
    return np.asarray(boxes.scores >= getattr(metric.options, "min_score", min(_FAINT * best, best)))


def _build_overlay(
    metric: TaskMetric[Any], of: Any, boxes: Boxes, partners: dict[int, int], others_matter: Array
) -> Overlay:
    matters = _mark_needy(metric, boxes)
    candidates = range(min(len(matters), _MOST_MATCHED))
    wanted = [i for i in candidates if matters[i] or (i in partners and others_matter[partners[i]])]
    drawn = [
        Box(
            corners=boxes.corners[i].round(3).tolist(),
            name=to_one_line(metric.names[int(boxes.classes[i])], 40),
            score=None if boxes.scores is None else round(float(boxes.scores[i]), 2),
            is_stray=i not in partners,
        )
        for i in sorted(wanted, key=lambda i: i in partners)[:_MOST_DRAWN]
    ]
    return Overlay(of=of, boxes=drawn, boxes_left_out=len(matters) - len(drawn))
