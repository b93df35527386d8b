"""Draw the worst few images, each with the boxes or the masks of its label and of both sides."""

import base64
import contextlib
import io
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.checks.metrics.boxes.box_metric import Boxes, compute_overlaps
from orchestrator.checks.metrics.changes import Rank
from orchestrator.checks.numerics.chunks import squeeze_shape
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import to_one_line
from orchestrator.records.explanations import Box, Overlay, Scene

_SHOWN = 4
_SIDE = 360  # This is a thumbnail's longest side, in pixels.
_COLOURS = "#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#ee7733", "#009988", "#332288", "#ffaabb"
_OTHER_CLASSES, _WRONG, _CLEAR = "#bbbbbb", "#ff1f1f", 255
_MOST_DRAWN, _MOST_MATCHED = 30, 1000
_IOU = 0.5  # Unless the check has its own.
_FAINT = 0.5  # Without a `min_score`, a box under this share of the image's best score needs no partner.
# Layers are boxes or class ids, by whose they are. The first is what the model is compared with.
Layers = dict[Literal["label", "model", "reference"], Any]


class Subject(NamedTuple):
    """A subject is a sample that may be drawn."""

    rank: Rank
    row: int
    name: str | None
    layers: Layers
    photo: Callable[..., Array] | None


class Scenes:
    """This keeps the worst subjects, and draws them once all are known."""

    def __init__(self, metric: TaskMetric[Any]) -> None:
        self._metric = metric
        self._kept: list[Subject] = []

    def wants(self, rank: Rank, layers: Layers) -> bool:
        answer = layers["model"]
        may_be_an_image = isinstance(answer, Boxes) or (self._metric.answers_in_classes and answer.size > 1)
        return may_be_an_image and (len(self._kept) < _SHOWN or rank > self._kept[-1].rank)

    def add(self, subject: Subject, judged: Array | None) -> None:
        """Keep a subject. `judged` says where the ids of a mask lie, if that is known."""
        if not isinstance(answer := subject.layers["model"], Boxes):
            judged = np.ones(squeeze_shape(answer.shape), bool) if judged is None else judged
            if judged.ndim != 2 or judged.sum() != answer.size:
                return
            subject = subject._replace(layers={of: _as_mask(ids, judged) for of, ids in subject.layers.items()})
        self._kept = sorted([*self._kept, subject], key=lambda each: each.rank, reverse=True)[:_SHOWN]

    def draw(self) -> list[Scene]:
        return list(map(self._draw_scene, self._kept))

    def _draw_scene(self, subject: Subject) -> Scene:
        has_boxes, photo, colours = isinstance(subject.layers["model"], Boxes), None, dict[str, str]()
        with contextlib.suppress(DataError):  # A picture must not cost the verdict.
            # Boxes are in the image's own pixels, and masks in those of the model's input.
            photo = subject.photo(as_fed=not has_boxes) if subject.photo else None
        if has_boxes:
            overlays = self._draw_boxes(subject.layers)
            width, height = _measure_extent(overlays) if photo is None else photo.shape[1::-1]
        else:
            overlays, colours = self._draw_masks(subject.layers)
            height, width = subject.layers["model"].shape
        return Scene(
            row=subject.row,
            name=subject.name and to_one_line(subject.name),
            width=width,
            height=height,
            thumbnail=None if photo is None else _encode_thumbnail(photo),
            overlays=overlays,
            colours=colours,
        )

    def _draw_boxes(self, layers: dict[Any, Boxes]) -> list[Overlay]:
        """Compare the other layers with the first, whose own strays are the boxes that the model lacks."""
        first, truth = next(iter(layers.items()))
        overlays = {}
        for of, boxes in layers.items():
            if of != first:
                own, theirs = _find_partners(boxes, truth, getattr(self._metric.options, "iou", _IOU))
                overlays[of] = self._build_overlay(of, boxes, own, self._mark_needy(truth))
                if of == "model":
                    overlays[first] = self._build_overlay(first, truth, theirs, self._mark_needy(boxes))
        return [overlays[of] for of in layers]

    def _mark_needy(self, boxes: Boxes) -> Array:
        """Mark the boxes that need a partner."""
        if boxes.scores is None:
            return ~boxes.crowd
        best = boxes.scores.max(initial=-np.inf)
        return np.asarray(boxes.scores >= getattr(self._metric.options, "min_score", min(_FAINT * best, best)))

    def _build_overlay(self, of: Any, boxes: Boxes, partners: dict[int, int], others_matter: Array) -> Overlay:
        matters = self._mark_needy(boxes)
        candidates = range(min(len(matters), _MOST_MATCHED))
        wanted = [i for i in candidates if matters[i] or (i in partners and others_matter[partners[i]])]
        drawn = [
            Box(
                corners=boxes.corners[i].round(3).tolist(),
                name=to_one_line(self._metric.names[int(boxes.classes[i])], 40),
                score=None if boxes.scores is None else round(float(boxes.scores[i]), 2),
                is_stray=i not in partners,
            )
            for i in sorted(wanted, key=lambda i: i in partners)[:_MOST_DRAWN]
        ]
        return Overlay(of=of, boxes=drawn, boxes_left_out=len(matters) - len(drawn))

    def _draw_masks(self, layers: Layers) -> tuple[list[Overlay], dict[str, str]]:
        """Draw layers that are masked arrays. The largest classes get a colour of their own."""
        step = -(-max(layers["model"].shape) // _SIDE)
        small = {of: mask[::step, ::step] for of, mask in layers.items()}
        ids, sizes = np.unique(np.concatenate([mask.compressed() for mask in small.values()]), return_counts=True)
        coloured = np.sort(ids[np.argsort(-sizes, kind="stable")[: len(_COLOURS)]]).tolist()
        overlays = []
        for of, mask in small.items():
            places = np.full(mask.shape, len(_COLOURS), np.uint8)
            for place, each in enumerate(coloured):
                places[mask.data == each] = place
            places[np.ma.getmaskarray(mask)] = _CLEAR
            overlays.append(Overlay(of=of, mask=_encode_png(places, (*_COLOURS, _OTHER_CLASSES))))
        differs = np.ma.filled(layers["model"] != next(iter(layers.values())), False)
        for axis in (0, 1):  # Any wrong pixel marks its part of the thumbnail.
            differs = np.logical_or.reduceat(differs, range(0, differs.shape[axis], step), axis)
        overlays.append(Overlay(of="difference", mask=_encode_png(np.where(differs, 0, _CLEAR), (_WRONG,))))
        names = [to_one_line(self._metric.names[each], 40) for each in coloured]
        others = {"other classes": _OTHER_CLASSES} if len(ids) > len(coloured) else {}
        return overlays, dict(zip(names, _COLOURS, strict=False)) | others


def _as_mask(ids: Array, judged: Array) -> Any:
    """Put the ids of the pixels that were judged back in their places."""
    mask = np.ma.MaskedArray(np.zeros(judged.shape, np.int64), mask=True)
    mask[judged] = ids.reshape(-1)
    return mask


def _measure_extent(overlays: list[Overlay]) -> tuple[int, int]:
    ends = np.array([box.corners[2:] for overlay in overlays for box in overlay.boxes]).reshape(-1, 2)
    width, height = np.ceil(ends.max(axis=0, initial=1).clip(max=2**31))
    return int(width), int(height)


def _encode_thumbnail(photo: Array) -> str:
    from PIL import Image

    image = Image.fromarray(photo)
    image.thumbnail((_SIDE, _SIDE))
    return _encode(image, "JPEG", quality=70)


def _encode_png(places: Array, colours: tuple[str, ...]) -> str:
    from PIL import Image

    image = Image.fromarray(places.astype(np.uint8))
    image.putpalette(bytes.fromhex("".join(colour[1:] for colour in colours)).ljust(3 * 256, b"\0"))
    return _encode(image, "PNG", transparency=_CLEAR)


def _encode(image: Any, file_format: str, **settings: int) -> str:
    file = io.BytesIO()
    image.save(file, file_format, **settings)
    return base64.b64encode(file.getvalue()).decode()


def _find_partners(boxes: Boxes, truth: Boxes, iou: float) -> tuple[dict[int, int], dict[int, int]]:
    """Pair both sides' indices. From the highest score down, a box takes the free one that it overlaps most."""
    some = slice(_MOST_MATCHED)
    crowd = truth.crowd[some]
    overlap = compute_overlaps(boxes.corners[some], truth.corners[some], crowd)
    overlap[(boxes.corners[some, None] == truth.corners[some]).all(axis=-1)] = 1  # Even with no area.
    overlap[(boxes.classes[some, None] != truth.classes[some]) | (overlap < iou)] = 0
    own, theirs = {}, {}
    for i, row in enumerate(overlap):
        if row.any():
            own[i] = j = int((row + (row > 0) * ~crowd).argmax())  # A crowd is the last resort, and never taken.
            theirs[j] = i
            overlap[:, j] *= crowd[j]
    return own, theirs
