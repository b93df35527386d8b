"""Narrow a tensor to what a comparator judges: its `region`, with the classes last, and without its exclusions."""

import functools
import math
import re
from dataclasses import dataclass
from types import EllipsisType

import numpy as np
from pydantic import Field

from orchestrator import plugins
from orchestrator.checks.base import Batch, Comparator, Kept
from orchestrator.checks.numerics.chunks import pick_flagged, squeeze_shape
from orchestrator.common import dtypes
from orchestrator.common.disk_arrays import iter_pieces
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape
from orchestrator.specs.fields import Integer

_PART = re.compile(r"\.\.\.|-?\d+|(-?\d+)?:(-?\d+)?(:(-?0*[1-9]\d*)?)?")


@functools.cache
def parse_region(text: str) -> tuple[int | slice | EllipsisType, ...]:
    parts = "".join(text.split()).removeprefix("[").removesuffix("]").removesuffix(",").split(",")
    if not all(map(_PART.fullmatch, parts)) or parts.count("...") > 1:
        raise ValueError(f'{text!r} is not a numpy slice such as "..., 1:-1"')
    return tuple(_parse_part(part) for part in parts)


def _parse_part(part: str) -> int | slice | EllipsisType:
    if ":" in part:
        return slice(*(int(end) if end else None for end in part.split(":")))
    return ... if part == "..." else int(part)


def expand_region(text: str, shape: tuple[int, ...]) -> tuple[int | slice, ...]:
    parts = parse_region(text)
    spare = len(shape) - sum(part is not ... for part in parts)
    index: list[int | slice] = []
    for part in parts if ... in parts else (*parts, ...):
        index += [slice(None)] * spare if isinstance(part, EllipsisType) else [part]
    if spare < 0:
        raise DataError(f"region {text!r} has more axes than the shape {format_shape(shape)}")
    for part, size in zip(index, shape, strict=True):
        if not (-size <= part < size if isinstance(part, int) else range(size)[part]):
            raise DataError(f"region {text!r} selects nothing of the shape {format_shape(shape)}")
    return tuple(index)


class LeftOut(plugins.Options):
    mask: str | None = Field(
        None, description="An input whose shape starts the output's. Where it is 0, nothing is judged."
    )
    ignore: Integer | None = Field(None, description="A label whose rows aren't judged.")


class ClassOptions(plugins.Options):
    axis: Integer | None = Field(None, description="Where the classes lie; the last axis unless stated.")


@dataclass(slots=True)
class Selection:
    """This narrows one batch of one output, a step at a time."""

    batch: Batch
    class_axis: int | None = None  # It is None unless it is stated.
    keep: Array | None = None  # It is as `Exclusions.find_kept` gives it.

    def set_class_axis(self, axis: int) -> None:
        shape, labels = self.batch.actual.shape, self.batch.labels
        if not -len(shape) <= axis < len(shape):
            raise DataError(f"`axis` is {axis}, and the shape is {format_shape(shape)}")
        self.class_axis = axis % len(shape)
        if labels is not None:
            is_flat = labels.ndim <= 1 and labels.size == math.prod(self._row_shape)
            if not (is_flat or squeeze_shape(labels.shape) == squeeze_shape(self._row_shape)):
                raise DataError(
                    f"with `axis: {axis}`, an output of {format_shape(shape)} needs labels of "
                    f"{format_shape(self._row_shape)}, not {format_shape(labels.shape)}"
                )
            self.batch.labels = labels.reshape(self._row_shape)

    @property
    def _row_axis(self) -> int:
        return self.batch.actual.ndim - 1 if self.class_axis is None else self.class_axis

    @property
    def _row_shape(self) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(self.batch.actual.shape) if axis != self._row_axis)

    def cut_to(self, region: str) -> None:
        batch, axis, row_shape = self.batch, self._row_axis, self._row_shape
        batch.region = index = expand_region(region, batch.actual.shape)
        batch.origin = tuple(
            each[part] for each, part in zip(batch.origin, index, strict=True) if isinstance(each, range)
        )
        batch.actual = batch.actual[*index, ...]
        batch.expected = None if batch.expected is None else batch.expected[*index, ...]
        if batch.labels is not None and batch.labels.shape == row_shape:
            batch.labels = batch.labels[*index[:axis], *index[axis + 1 :], ...]
        if batch.texts and index and len(batch.texts) == batch.full_shape[0]:
            batch.texts = batch.texts[index[0]] if isinstance(index[0], slice) else [batch.texts[index[0]]]
        if self.keep is not None:
            whole = (0 if isinstance(part, int) else slice(None) for part in index)
            axes = zip(index, whole, self.keep.shape, strict=True)
            self.keep = self.keep[*(part if size > 1 else all_of_it for part, all_of_it, size in axes), ...]
        if self.class_axis is not None:
            if isinstance(index[axis], int):
                raise DataError(f"region {region!r} drops the `axis` that holds the classes")
            self.class_axis -= sum(isinstance(part, int) for part in index[:axis])

    def move_classes_last(self) -> None:
        batch, axis = self.batch, self.class_axis
        if axis is None:
            return
        batch.actual = np.moveaxis(batch.actual, axis, -1)
        batch.expected = None if batch.expected is None else np.moveaxis(batch.expected, axis, -1)
        self.keep = None if self.keep is None else np.moveaxis(self.keep, axis, -1)
        batch.texts = batch.texts if axis else None
        self.class_axis = None

    def leave_out(self, mode: Comparator) -> bool:
        """Drop what isn't kept, and return whether that hid a NaN."""
        batch, keep = self.batch, self.keep
        if keep is None:
            return False
        shape = batch.actual.shape
        hides_nan = not keep.all() and dtypes.holds_nan(batch.actual) and _leaves_nan_out(batch.actual, keep)
        if shape and keep.shape[-1] > 1 and (blank := mode.blank_in_a_row) is not None:
            batch.actual = _blank_out(batch.actual, keep, blank)
            batch.expected = None if batch.expected is None else _blank_out(batch.expected, keep, blank)
            keep = np.asarray(keep.any(axis=-1, keepdims=True))
        merged = max((axis + 1 for axis, size in enumerate(keep.shape) if size > 1), default=0)
        if merged > max(len(shape) - mode.whole_axes, 0):
            raise DataError(f"this mode needs the last {mode.whole_axes} axes whole, and part of them is left out")
        chosen = np.broadcast_to(keep.reshape(keep.shape[:merged]), shape[:merged])
        if not (merged == 0 and chosen):
            batch.labels = self._pick_labels(chosen, mode)
            batch.actual = pick_flagged(batch.actual, chosen)
            batch.expected = None if batch.expected is None else pick_flagged(batch.expected, chosen)
            batch.kept = Kept(np.flatnonzero(chosen), shape)
        return hides_nan

    def _pick_labels(self, chosen: Array, mode: Comparator) -> Array | None:
        labels, shape = self.batch.labels, self.batch.actual.shape
        if labels is None:
            return None
        if labels.size == math.prod(shape[:-1]) and chosen.ndim < len(shape):
            labels = labels.reshape(shape[:-1])
        if labels.shape[: chosen.ndim] == chosen.shape:
            return np.asarray(labels[chosen])
        if mode.accepts_labels:
            raise DataError(f"labels of {format_shape(labels.shape)} don't fit an output of {format_shape(shape)}")
        return None


def _leaves_nan_out(values: Array, keep: Array) -> bool:
    pieces = iter_pieces(values, np.broadcast_to(keep, values.shape))
    return any((np.isnan(piece) & ~kept).any() for piece, kept in pieces)


def _blank_out(values: Array, keep: Array, blank: float) -> Array:
    if math.isinf(blank) and values.dtype.kind != "f":
        values = values.astype(np.float64)
    return np.where(keep, values, np.array(blank).astype(values.dtype))
