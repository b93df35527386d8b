"""Decides which of an output's values are left out of a check: its padding, its `mask`, and ignored labels."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape

_ADDITIVE_AT_MOST = -100  # A score that is lowered by less may still count.


def is_additive(mask: Array) -> bool:
    """Tell whether it is a mask that is added to scores: 0 where a value counts, and hugely negative elsewhere."""
    if dtypes.kind_of(mask.dtype) not in ("int", "float"):
        return False
    others = dtypes.widen(mask[mask != 0])
    return bool(others.size and (others <= _ADDITIVE_AT_MOST).all())


class Exclusions(NamedTuple):
    """This says what is left out of one output in one batch. Each mask is false where nothing is judged."""

    # It lies along the output's first axes, with size 1 where it doesn't vary. A sequence or a map has a list of them.
    unpadded: Any = None
    mask: Array | None = None  # Its shape starts the output's, with or without the axis of the classes.
    mask_name: str | None = None
    ignore: tuple[int, ...] = ()  # Rows with these labels aren't judged.

    def find_kept(self, shape: tuple[int, ...], class_axis: int | None, labels: Array | None) -> Array | None:
        """Return what is judged of a tensor, with an axis for each of its own, or None if all of it is."""
        parts = [] if self.unpadded is None else [self.unpadded]
        axis = len(shape) - 1 if class_axis is None else class_axis
        row_shape = shape[:axis] + shape[axis + 1 :]

        def align(wanted: Array, subject: str) -> Array:
            if wanted.shape == shape[: wanted.ndim] and not (class_axis is not None and wanted.shape == row_shape):
                return wanted
            if wanted.shape != row_shape[: wanted.ndim]:
                raise DataError(
                    f"the shape of {subject}, {format_shape(wanted.shape)}, doesn't start the output's, "
                    f"{format_shape(shape)}; the check's `output` can leave this one out"
                )
            return np.expand_dims(wanted, axis)

        if self.mask is not None:
            parts.append(align(self.mask, f"mask {self.mask_name!r}"))
        if self.ignore and labels is not None:
            wanted = np.asarray(np.isin(labels, self.ignore, invert=True))
            if shape and wanted.size == math.prod(row_shape):  # There is a label for each row.
                parts.append(np.expand_dims(wanted.reshape(row_shape), axis))
            else:
                parts.append(align(wanted, "the labels"))
        return _join(parts, len(shape)) if parts else None

    def find_kept_by_sample(self, output: Any, class_axis: int | None) -> Array | None:
        """Return what a metric judges, without the axis of the classes. It applies `ignore` to each sample itself."""
        unpadded = self.unpadded
        if not isinstance(unpadded, np.ndarray):
            return self.mask
        if isinstance(output, np.ndarray):
            axis = None if class_axis is None else class_axis % output.ndim
            unpadded = np.broadcast_to(unpadded, output.shape[: unpadded.ndim])
            if axis and axis < unpadded.ndim and self.unpadded.shape[axis] == 1:
                unpadded = unpadded.take(0, axis)
        if self.mask is None:
            return np.asarray(unpadded)
        masks = unpadded, np.atleast_1d(self.mask)
        parts = [x.reshape(len(x), *(size for size in x.shape[1:] if size != 1)) for x in masks]
        if any(own != other for own, other in zip(parts[0].shape, parts[1].shape, strict=False)):
            raise DataError(
                f"the shape of mask {self.mask_name!r}, {format_shape(self.mask.shape)}, doesn't fit that of the "
                f"texts, {format_shape(unpadded.shape)}"
            )
        return _join(parts, max(part.ndim for part in parts))


def _join(masks: list[Array], rank: int) -> Array:
    return functools.reduce(np.logical_and, (x.reshape(x.shape + (1,) * (rank - x.ndim)) for x in masks))


class MaskReader:
    """It reads one check's `mask` through all batches, since a batch of zeros doesn't show whether it is additive."""

    def __init__(self, name: str) -> None:
        self.name, self._is_additive, self._was_blank = name, False, False

    def read(self, mask: Array) -> Array:
        self._is_additive |= is_additive(mask)
        is_unclear = not self._is_additive and mask.size and dtypes.kind_of(mask.dtype) in ("int", "float")
        if (is_unclear and mask.max() == 0 and mask.any()) or (self._is_additive and self._was_blank):
            raise DataError(
                f"mask {self.name!r} has only zeros and negative values, so its zeros may mark what counts or what "
                "doesn't; make it 1 where values count, and 0 elsewhere"
            )
        self._was_blank |= not (self._is_additive or mask.any())
        return np.asarray(mask == 0 if self._is_additive else mask != 0)
