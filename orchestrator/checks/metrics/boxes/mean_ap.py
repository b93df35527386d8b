"""Score COCO's mean average precision, over the overlaps 0.5 to 0.95."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field

from orchestrator.checks.base import declare_directions
from orchestrator.checks.gating.scoring import Extremes, Scorer
from orchestrator.checks.metrics.boxes.box_metric import Boxes, BoxMetric, BoxOptions, compute_overlaps
from orchestrator.checks.metrics.ranks import build_tie_matrix
from orchestrator.checks.numerics.numbering import Pairs, doubt_category_ids
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.specs.fields import Count

_THRESHOLDS = np.linspace(0.5, 0.95, 10).tolist()
_RECALL_STEPS = 100


@dataclass(eq=False, slots=True)
class Matches:
    """These are one image's matches, with its detections from the highest score down."""

    image_id: int
    wanted: Array  # The class of each labelled box that isn't a crowd.
    classes: Array
    scores: Array
    hits: Array  # [detections, thresholds]
    in_a_crowd: Array  # These have the same shape, and count neither way.


class MeanApOptions(BoxOptions):
    max_boxes: Count = Field(100, description="Of one class in one image, only this many of the best boxes count.")


class MeanAp(BoxMetric[Matches]):
    Options = MeanApOptions
    directions = declare_directions(higher="map50 map75")
    undefined_when = "the labels hold no box"

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._found_as = Pairs()  # It has each labelled box's class, with that of the best detection upon it.

    def compute_statistics(self, answer: Boxes, label: Boxes) -> Matches:
        assert answer.scores is not None
        self._require_one_kind(answer, label)
        self._require_room(label)
        kept = _pick_first_of_each_class(answer.classes, self.options.max_boxes)
        classes, crowd = answer.classes[kept], label.crowd
        overlap = compute_overlaps(answer.corners[kept], label.corners, crowd)
        if (found := (is_upon := overlap >= _THRESHOLDS[0]).any(axis=0) & ~crowd).any():
            best = classes[is_upon.argmax(axis=0)]
            self._found_as.update(zip(label.classes[found].tolist(), best[found].tolist(), strict=True))
        overlap *= classes[:, None] == label.classes
        hits = _mark_hits(overlap[:, ~crowd])
        in_a_crowd = (overlap[:, crowd].max(axis=1, initial=0)[:, None] >= _THRESHOLDS) & ~hits
        return Matches(label.image_id, label.classes[~crowd], classes, answer.scores[kept], hits, in_a_crowd)

    def _require_room(self, label: Boxes) -> None:
        """Refuse more boxes than count, since a model that lost the rest would tie with a perfect one."""
        classes, counts = np.unique(label.classes[~label.crowd], return_counts=True)
        if (most := counts.max(initial=0)) > self.options.max_boxes:
            raise DataError(
                f"it has {most:,} boxes of class {self.names[int(classes[counts.argmax()])]}, "
                f"and only the best {self.options.max_boxes:,} detections of a class count; raise `max_boxes`"
            )

    def finish(self) -> None:
        self.notices += doubt_category_ids(self._found_as, self.names.stated)

    def _require_one_kind(self, answer: Boxes, label: Boxes) -> None:
        names = [self.names.find_bare_name(each.classes) for each in (answer, label)]
        if answer.classes.size and label.classes.size and names.count(None) == 1 and not self.names.stated:
            raise DataError(f"one side has class ids and the other names, such as {names[0] or names[1]!r}")

    def make_scorer(self, samples: Sequence[Matches]) -> Scorer:
        curves = list(_build_curves(samples))
        return lambda weights: _average_by_threshold(curves, weights).mean(axis=0)

    def compute_more_figures(self, samples: Sequence[Matches], counts: Array) -> dict[str, float]:
        values = _average_by_threshold(list(_build_curves(samples)), counts[:, None])[:, 0]
        return {"map50": float(values[0]), "map75": float(values[5])}

    def find_extremes(self, samples: Sequence[Matches], counts: Array) -> Extremes[Matches]:
        """Take the image with the largest share of its classes' boxes, and let its detections outscore all others."""
        wanted, owners = _join_images([each.wanted for each in samples])
        _, classes, sizes = np.unique(wanted, return_inverse=True, return_counts=True)
        wanted = samples[int(np.bincount(owners, 1 / sizes[classes]).argmax())].wanted
        scores, none = np.full(len(wanted), np.inf), np.zeros((len(wanted), len(_THRESHOLDS)), bool)
        return Extremes(*(Matches(0, wanted, wanted, scores, hits, none) for hits in (none, ~none)))

    def estimate_optimism(self, samples: Sequence[Matches]) -> float:
        """Allow for taking the best precision beyond each recall, which simulations put at under a box a class."""
        _, sizes = np.unique(np.concatenate([each.wanted for each in samples]), return_counts=True)
        return float(np.mean(1 / (sizes + 1)))

    def score_sample(self, sample: Matches) -> float:
        """Return the average precision of this image alone, with all classes as one."""
        if not len(sample.wanted):
            return float(sample.in_a_crowd.all())
        precision = sample.hits.cumsum(axis=0) / np.maximum((~sample.in_a_crowd).cumsum(axis=0), 1)
        return float(precision[sample.hits].sum()) / (len(sample.wanted) * len(_THRESHOLDS))


def _pick_first_of_each_class(classes: Array, most: int) -> Array | slice:
    if len(classes) <= most:
        return slice(None)
    order = np.argsort(classes, kind="stable")
    places = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    return np.sort(order[places < most])


def _mark_hits(overlap: Array) -> Array:
    """Give each detection in turn the free box that it overlaps most; of equals, the last, as in pycocotools."""
    hits = np.zeros((len(overlap), len(_THRESHOLDS)), bool)
    rows, boxes = np.nonzero(overlap >= _THRESHOLDS[0])
    sizes = overlap[rows, boxes]
    order = np.lexsort((-boxes, -sizes, rows))
    candidates = list(zip(rows[order].tolist(), boxes[order].tolist(), sizes[order].tolist(), strict=True))
    for column, threshold in enumerate(_THRESHOLDS):
        taken, last = set(), -1
        for row, box, size in candidates:
            if size >= threshold and row != last and box not in taken:
                taken.add(box)
                hits[row, column], last = True, row
    return hits


class _Curve:
    """A curve has one class's detections in the order of their scores. Precision matters only where one hits."""

    def __init__(self, wanted: Array, owners: Array, hits: Array, in_a_crowd: Array, images: int) -> None:
        """`wanted` and `owners` name an image for each labelled box, and for each detection."""
        marks = np.flatnonzero((hits | in_a_crowd).any(axis=1))
        next_mark = np.searchsorted(marks, np.arange(marks[-1] + 1 if len(marks) else 0))
        self._since_the_last_mark = build_tie_matrix(next_mark, owners[: len(next_mark)], (len(marks), images))
        self._wanted = build_tie_matrix(np.zeros(len(wanted), int), wanted, (1, images))
        self._owners, self._hits, self._in_a_crowd = owners[marks], hits[marks].T, in_a_crowd[marks].T

    def compute_areas(self, weights: Array) -> Iterator[Any]:
        """Yield, for each threshold, the mean of the best precision at or beyond each of 101 recalls."""
        wanted, own = self._wanted @ weights, weights[self._owners]
        so_far = np.cumsum(self._since_the_last_mark @ weights, axis=0)
        for hits, in_a_crowd in zip(self._hits, self._in_a_crowd, strict=True):
            found, counted = np.cumsum(own[hits], axis=0), so_far[hits]
            if in_a_crowd.any():
                excused = np.cumsum(own[in_a_crowd], axis=0)
                counted -= np.concatenate([np.zeros_like(wanted), excused])[np.cumsum(in_a_crowd)[hits]]
            precision = np.maximum.accumulate((found / counted)[::-1], axis=0)[::-1]
            recall = found / wanted
            nearest = np.rint(recall * _RECALL_STEPS)
            reached = nearest + (nearest * (1 / _RECALL_STEPS) <= recall)  # Rounded just as pycocotools' steps are.
            yield np.einsum("ij,ij->j", precision, np.diff(reached, axis=0, prepend=0)) / (_RECALL_STEPS + 1)


def _join_images(parts: list[Array]) -> tuple[Array, Array]:
    """Join the images' values, and say which image each comes from."""
    return np.concatenate(parts), np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def _build_curves(samples: Sequence[Matches]) -> Iterator[_Curve]:
    wanted, wanted_in = _join_images([each.wanted for each in samples])
    classes, owners = _join_images([each.classes for each in samples])
    scores, hits, in_a_crowd = (
        np.concatenate([getattr(each, name) for each in samples]) for name in ("scores", "hits", "in_a_crowd")
    )
    image_ids = np.array([each.image_id for each in samples])  # They break ties, as in pycocotools.
    order = np.lexsort((image_ids[owners], -scores, classes))
    classes = classes[order]
    for each in np.unique(wanted):
        own = order[np.searchsorted(classes, each) : np.searchsorted(classes, each, "right")]
        yield _Curve(wanted_in[wanted == each], owners[own], hits[own], in_a_crowd[own], len(samples))


def _average_by_threshold(curves: list[_Curve], weights: Array) -> Array:
    """Return the mean over the classes, as [thresholds, draws]."""
    total = np.zeros((len(_THRESHOLDS), weights.shape[1]))
    for curve in curves:
        total += list(curve.compute_areas(weights))
    return total / len(curves)
