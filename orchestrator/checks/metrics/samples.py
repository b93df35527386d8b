"""Take a batch apart into its samples, each without what is left out of it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from orchestrator.checks.numerics.chunks import pick_flagged, squeeze_shape
from orchestrator.checks.selection import expand_region
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape, plural


class Parts(NamedTuple):
    """Each part of a batch or a sample is a tensor, a list with an item for each sample, or a dict of those."""

    output: Any
    reference: Any = None
    label: Any = None
    keep: Any = None  # False where nothing is judged. Its shape starts the output's.


def cut_to_region(batch: Parts, region: str, axis: int | None) -> tuple[Parts, int | None]:
    """Return what is left, with the axis on which the classes then lie."""
    if not all(isinstance(each, np.ndarray | None) for each in (batch.output, batch.reference)):
        raise DataError("`region` needs an output that is one tensor")
    shape = batch.output.shape
    index, class_axis = expand_region(region, shape), (-1 if axis is None else axis) % max(len(shape), 1)
    if index[:1] != (slice(None),):
        raise DataError(f"region {region!r} cuts the axis that counts samples; the dataset's `limit` can do that")
    of_rows = index[:class_axis] + index[class_axis + 1 :]
    row_shape = shape[:class_axis] + shape[class_axis + 1 :]

    def cut(values: Any) -> Any:
        if isinstance(values, np.ndarray):
            for whole, parts in ((row_shape, of_rows), (shape, index)):
                if values.shape == whole[: values.ndim]:
                    return values[*parts[: values.ndim], ...]
        return values

    reference = None if batch.reference is None else batch.reference[expand_region(region, batch.reference.shape)]
    if axis is not None:
        if isinstance(index[class_axis], int):
            raise DataError(f"region {region!r} drops the `axis` that holds the classes")
        axis = class_axis - sum(isinstance(part, int) for part in index[:class_axis])
    return Parts(batch.output[index], reference, cut(batch.label), cut(batch.keep)), axis


def find_axis_in_a_sample(batch: Parts, axis: int) -> int:
    """Count from the end where that can be done, since a lone sample may or may not have an axis of its own."""
    rank = max(getattr(each, "ndim", 0) for each in (batch.output, batch.reference))
    if rank and not -rank <= axis < rank:
        raise DataError(f"`axis` is {axis}, and the output has only {rank} axes")
    if axis < 0:
        return axis
    return axis - rank if rank else axis - 1


def move_classes_last(sample: Parts, axis: int) -> Parts:
    """One side may give class ids, which have no such axis."""
    rank = max(getattr(each, "ndim", 0) for each in (sample.output, sample.reference))

    def move(output: Any) -> Any:
        if not isinstance(output, np.ndarray):
            return output
        if isinstance(sample.label, np.ndarray):
            holds_ids = squeeze_shape(output.shape) == squeeze_shape(sample.label.shape)
        else:
            holds_ids = output.ndim < rank
        if not (holds_ids or -output.ndim <= axis < output.ndim):
            raise DataError(f"`axis` doesn't lie within a sample, whose shape is {format_shape(output.shape)}")
        return output if holds_ids else np.moveaxis(output, axis, -1)

    return sample._replace(output=move(sample.output), reference=move(sample.reference))


def count_samples(value: Any) -> int:
    if isinstance(value, dict):
        return count_samples(next(iter(value.values()), None))
    return 1 if (count := dtypes.count_items(value)) is None else count


def take_apart(batch: Parts, count: int) -> Iterator[Parts]:
    subjects = "the output", "the reference's output", "the labels", "the mask"
    columns = [_split_items(value, count, subject) for value, subject in zip(batch, subjects, strict=True)]
    return map(Parts, *columns)


def _split_items(value: Any, count: int, subject: str) -> Iterable[Any]:
    if value is None:
        return itertools.repeat(None, count)
    if isinstance(value, dict):
        columns = [_split_items(part, count, f"{subject} {key!r}") for key, part in value.items()]
        return (dict(zip(value, parts, strict=True)) for _, *parts in zip(range(count), *columns, strict=True))
    if dtypes.count_items(value) == count:
        return map(_to_item, dtypes.iter_items(value))
    if count == 1:  # A lone sample needs no axis of its own.
        return [_to_item(value)]
    has = plural(len(value), "item") if isinstance(value, list) else f"the shape {format_shape(value.shape)}"
    raise DataError(f"a batch of {count:,} samples needs a row or an item for each, and {subject} has {has}")


def _to_item(value: Any) -> Any:
    """A sample with nothing in it may come as an empty list."""
    if isinstance(value, dict):
        return {key: _to_item(part) for key, part in value.items()}
    return np.empty(0) if value is None or (isinstance(value, list) and not value) else value


def narrow(sample: Parts, ignore: Sequence[int]) -> Parts | None:
    """Drop what is left out of a sample. Return None if nothing of it is left."""
    output, reference, label, keep = sample
    if keep is not None and not keep.all():
        if not keep.any():
            return None
        output, reference = (_pick(each, keep, "the mask") for each in (output, reference))
        if isinstance(label, np.ndarray) and label.size >= keep.size:  # A smaller one has no padding to lose.
            label = _pick(label, keep, "the mask")
    if ignore and label is not None:
        if not isinstance(label, np.ndarray) or label.dtype == dtypes.TEXT:
            raise DataError("`ignore` names a label by its number, and these labels aren't numbers")
        if not (wanted := np.asarray(np.isin(label, ignore, invert=True))).all():
            if not wanted.any():
                return None
            output, reference, label = (_pick(each, wanted, "the label") for each in (output, reference, label))
    return Parts(output, reference, label)


def find_judged_pixels(sample: Parts, ignore: Sequence[int]) -> Array | None:
    """Return what `narrow` keeps, if its label or its mask shows that the sample is a plane."""
    has_ids = isinstance(sample.label, np.ndarray) and sample.label.dtype != dtypes.TEXT
    parts = [np.isin(sample.label, ignore, invert=True) if has_ids else None, sample.keep]
    planes = [np.squeeze(each) for each in parts if each is not None and len(squeeze_shape(each.shape)) == 2]
    return np.logical_and.reduce(planes) if len({plane.shape for plane in planes}) == 1 else None


def _pick(value: Any, keep: Array, subject: str) -> Any:
    if value is None:
        return None
    if isinstance(value, dict):
        return {key: _pick(part, keep, subject) for key, part in value.items()}
    length = dtypes.count_items(value)
    if keep.ndim == 1 and length is not None and length < len(keep):  # It has lost some of what is left out already.
        if length == keep.sum():
            return value
        keep = keep if keep[length:].any() else keep[:length]
    shape, wanted = squeeze_shape(getattr(value, "shape", ())), squeeze_shape(keep.shape)
    if shape[: len(wanted)] != wanted:
        raise DataError(
            f"the shape of {subject}, {format_shape(keep.shape)}, doesn't start that of the output, "
            f"{format_shape(shape)}; `axis` says where the classes lie"
        )
    return pick_flagged(value.reshape(shape), keep.reshape(wanted))


def as_tensor(value: Any, subject: str = "the output") -> Array:
    if not isinstance(value, np.ndarray):
        raise DataError(f"{subject} must be a tensor, and is a {'map' if isinstance(value, dict) else 'list'}")
    if value.dtype.kind == "c":
        raise DataError(f"{subject} holds complex values")
    return dtypes.widen(value)
