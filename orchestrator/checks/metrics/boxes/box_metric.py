"""Read boxes for the metrics on them, and measure how much two overlap."""

from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from orchestrator.checks.gating.gates import Gates
from orchestrator.checks.gating.scoring import Statistics
from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.checks.metrics.samples import as_tensor
from orchestrator.checks.numerics.chunks import squeeze_shape
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_number, format_shape, listing, plural
from orchestrator.specs.tensor_specs import Text

_DESCRIBED = 6
_LABEL_KEYS = {"boxes", "classes", "crowd", "id"}


class BoxOptions(Gates):
    boxes: Text = Field("boxes", description="The output that holds the boxes.")
    scores: Text = Field("scores", description="The output that holds their scores.")
    classes: Text = Field("classes", description="The output that holds their classes.")
    box_format: Literal["xyxy", "xywh", "cxcywh"] = Field("xyxy", description="The outputs' format; labels are xyxy.")


class Boxes(NamedTuple):
    """These are one image's boxes. Answers stand in the order of their scores, from the highest."""

    corners: Array
    classes: Array
    crowd: Array  # Only a label's box can be one.
    scores: Array | None = None
    image_id: int = 0


class BoxMetric(TaskMetric[Statistics]):
    Options = BoxOptions

    @classmethod
    def list_joint_outputs(cls, options: Any, outputs: Values) -> list[str]:
        if any(isinstance(each, dict) or dtypes.is_list_of_maps(each) for each in outputs.values()):
            return []
        return _require_outputs(options, outputs)

    def is_one_sample(self, output: Any, labels: Any) -> bool:
        return isinstance(output, dict) and getattr(output.get(self.options.boxes), "ndim", 0) == 2

    def read(self, output: Any, label: Boxes | None) -> Boxes:
        _require_outputs(self.options, output)
        corners = _to_corners(output[self.options.boxes], self.options.box_format)
        scores = _to_numbers(_read_per_box(output[self.options.scores], corners, "scores"), "the scores")
        classes = self.names.to_ids(_read_per_box(output[self.options.classes], corners, "classes"), "the classes")
        order = np.argsort(-scores, kind="stable")
        return Boxes(corners[order], classes[order], np.zeros(len(order), bool), scores[order])

    def stand_in(self, output: Any) -> Boxes:
        return self.read(output, None)

    def read_label(self, label: Any) -> Boxes:
        if not (isinstance(label, dict) and {"boxes", "classes"} <= label.keys() <= _LABEL_KEYS):
            keys = f", not {listing(label)}" if isinstance(label, dict) else ""
            raise DataError(f"a label must have `boxes` and `classes`, and may have `crowd`{keys}")
        corners = _to_corners(label["boxes"], "xyxy")
        if not (np.isfinite(corners).all() and (corners[:, 2:] >= corners[:, :2]).all()):
            raise DataError("a label's box ends before it starts, or isn't finite; labels are xyxy")
        classes = self.names.to_ids(_read_per_box(label["classes"], corners, "classes"), "a label's classes")
        flags = _read_per_box(label.get("crowd", np.zeros(len(corners))), corners, "`crowd`")
        crowd = _to_numbers(flags, "the flags of `crowd`") != 0
        image_id = label.get("id", np.array(0))
        return Boxes(corners, classes, crowd, image_id=image_id.item() if image_id.dtype.kind in "iu" else 0)

    def describe(self, answer: Boxes) -> str:
        shown = [
            f"{self.names[int(answer.classes[i])]} {format_shape([format_number(x, 4) for x in corners.tolist()])}"
            + ("" if answer.scores is None else f" {answer.scores[i]:.2f}")
            for i, corners in enumerate(answer.corners[:_DESCRIBED])
        ]
        rest = len(answer.corners) - len(shown)
        return ", ".join(shown) + (f" and {rest:,} more" if rest else "") if shown else "no box"


def _require_outputs(options: BoxOptions, outputs: Any) -> list[str]:
    wanted, names = [options.boxes, options.scores, options.classes], outputs if isinstance(outputs, dict) else ()
    if missing := [name for name in wanted if name not in names]:
        raise DataError(
            f"this metric reads the outputs {listing(wanted)}, and there is no {missing[0]!r} among {listing(names)}; "
            "the options `boxes`, `scores` and `classes` pick others"
        )
    return wanted


def _to_numbers(values: Array, subject: str) -> Array:
    if values.size and values.dtype == dtypes.TEXT:
        raise DataError(f"{subject} are text")
    return values.astype(np.float64)


def _to_corners(value: Any, box_format: str) -> Array:
    boxes = _to_numbers(as_tensor(value, "the boxes"), "the boxes")
    if boxes.size and (boxes.shape[-1:] != (4,) or squeeze_shape(boxes.shape[:-2])):
        raise DataError(f"one image's boxes are rows of four numbers, not {format_shape(boxes.shape)}")
    boxes = boxes.reshape(-1, 4)
    if box_format == "cxcywh":
        boxes[:, :2] -= boxes[:, 2:] / 2
    if box_format != "xyxy":
        boxes[:, 2:] += boxes[:, :2]
    return boxes


def _read_per_box(value: Any, corners: Array, subject: str) -> Array:
    values = as_tensor(value, subject)
    if values.size != len(corners):
        raise DataError(f"there are {plural(values.size, 'value')} of {subject} for {len(corners):,} boxes")
    return values.reshape(-1)


def compute_overlaps(first: Array, second: Array, crowd: Array | None = None) -> Array:
    """Return intersection over union, as [first, second]. Against a `crowd`, divide by the first's own area."""
    a, b = first[:, None], second[None]
    width = np.minimum(a[..., 2], b[..., 2]) - np.maximum(a[..., 0], b[..., 0])
    height = np.minimum(a[..., 3], b[..., 3]) - np.maximum(a[..., 1], b[..., 1])
    shared = np.maximum(width, 0) * np.maximum(height, 0)
    own, other = ((each[..., 2] - each[..., 0]) * (each[..., 3] - each[..., 1]) for each in (a, b))
    union = own + other - shared if crowd is None else np.where(crowd, own, own + other - shared)
    return np.asarray(np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0))
