"""Read classes from an output that holds ids, names, a score for each class, or one score."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from orchestrator.checks.gating.gates import Gates
from orchestrator.checks.gating.scoring import Statistics
from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.checks.metrics.samples import as_tensor
from orchestrator.checks.numerics.chunks import iter_chunks, squeeze_shape
from orchestrator.checks.numerics.scores import find_best_classes
from orchestrator.checks.selection import ClassOptions
from orchestrator.common import dtypes
from orchestrator.common.accents import compose
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice, doubt
from orchestrator.common.wording import format_percent, format_shape, plural
from orchestrator.specs.fields import Finite
from orchestrator.specs.tensor_specs import Text

_SPELT_OUT = 40  # More labels than this in a sample are described by their shares.


class ClassMetricOptions(Gates, ClassOptions):
    threshold: Finite = Field(0.5, description="A lone score above this means class 1. Needed outside 0…1.")
    classes: list[Text] | None = Field(None, description="Their names in index order, unless the dataset has them.")


class _BinaryRows:
    """This spots flags for many classes, which pass for ids 0 and 1, and whose zeros are easy to get right."""

    _FEWEST = 20  # Below this, rows may be one-hot by chance.
    _count = _width = 0
    _are_alike = _are_one_hot = True

    def add(self, label: Array) -> None:
        if self._are_alike:
            self._count, self._width = self._count + 1, self._width or label.size
            self._are_alike = 1 < label.size == self._width and _are_binary(label)
            self._are_one_hot &= _is_one_hot(label)

    def find_doubts(self) -> list[Notice]:
        if not (self._count and self._are_alike):
            return []
        if self._are_one_hot and self._count >= self._FEWEST:
            raise DataError("the labels, or the reference's answers, are one-hot rows; give class ids, or state `axis`")
        text = (
            f"each sample's {self._width:,} labels are pooled as ids 0 and 1, not taken as a flag for each class; "
            "give each column a check of its own, with `region`"
        )
        return [Notice(text, Code.POOLED_LABELS)]


class ClassMetric(TaskMetric[Statistics]):
    Options = ClassMetricOptions
    takes_infinity = answers_in_classes = True
    is_for_pixels: ClassVar[bool] = False

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._has_threshold = "threshold" in options.model_fields_set
        self._took_scores = self._took_floats_as_ids = self._labels_are_names = self._saw_fractions = False
        self._readings: set[bool] = set()  # Whether the reference's answers were taken for scores.
        self._rows = _BinaryRows()

    def know_classes(self, names: Mapping[int, str]) -> None:
        own = dict(enumerate(map(compose, self.options.classes or ())))
        if own and names and own != {index: compose(name) for index, name in names.items()}:
            raise DataError("the check's `classes` differ from the dataset's; state them once")
        super().know_classes(own or names)

    def read_label(self, label: Any) -> Array:
        label = as_tensor(label, "a label")
        self._labels_are_names = label.dtype == dtypes.TEXT
        return self.names.to_ids(label, "labels")

    def stand_in(self, output: Any) -> Array:
        output = as_tensor(_pick_best_key(output) if isinstance(output, dict) else output)
        if output.size > 1 and output.shape[-1] > 1 and self._has_a_class_axis(output):
            return _pick_best_class(output)
        self._labels_are_names = output.dtype == dtypes.TEXT
        return self._as_ids(output)

    def _has_a_class_axis(self, output: Array) -> bool:
        """Tell whether the output holds scores, where no label's shape shows it."""
        if self.options.axis is not None or self._has_threshold:
            return self.options.axis is not None
        rank, is_float = len(squeeze_shape(output.shape)), output.dtype.kind == "f"
        self._saw_fractions |= is_float and not _are_whole(output)
        is_one_hot = is_float and _is_one_hot(output) and not self.is_for_pixels
        self._readings.add(are_scores := self._saw_fractions or is_one_hot)
        if are_scores:
            is_unclear = rank >= (2 if self.is_for_pixels else 3)
        else:  # Bytes are likely to be quantised scores, unless they make a mask.
            is_unclear = output.dtype.kind in "iu" and output.itemsize == 1 and not (self.is_for_pixels and rank == 2)
        if is_unclear or len(self._readings) > 1:
            raise DataError(
                f"with no labels, nothing tells how to read {dtypes.name_of(output.dtype)} "
                f"{format_shape(output.shape)}; state `axis` or `threshold` for scores, "
                "or give class ids as int32 or int64"
            )
        return are_scores

    def read(self, output: Any, label: Array) -> Array:
        output = as_tensor(_pick_best_key(output) if isinstance(output, dict) else output)
        self._require_one_kind(output, label)
        if squeeze_shape(output.shape) == squeeze_shape(label.shape):
            ids = self._as_ids(output.reshape(label.shape))
            if self._took_scores and output.dtype.kind == "f":
                self.require_labels_below(2, label, "one score tells apart only the classes")
            self._rows.add(label)
            return ids
        if squeeze_shape(output.shape[:-1]) != squeeze_shape(label.shape) or output.dtype == dtypes.TEXT:
            raise DataError(
                f"an output of {format_shape(output.shape)} doesn't fit a label of {format_shape(label.shape)}: "
                "it needs that shape, or one more axis of scores, which `axis` names"
            )
        self.require_labels_below(output.shape[-1], label, "the output has scores only for the classes")
        return _pick_best_class(output).reshape(label.shape)

    def _require_one_kind(self, output: Array, label: Array) -> None:
        """Refuse names on one side and bare ids on the other, which would never match."""
        if output.dtype != dtypes.TEXT:
            name = self.names.find_bare_name(label)
        elif not (self._labels_are_names or self.names.stated):
            name = self.names.find_bare_name(self.names.to_ids(output, "the output"))
        else:
            return
        if name is not None:
            raise DataError(f"one side has class ids and the other names, and `classes` doesn't list {name!r}")

    def require_labels_below(self, end: int, label: Array, why: str) -> None:
        if label.size and not (label.min() >= 0 and label.max() < end):
            outside = label[(label < 0) | (label >= end)][0]
            is_a_name = self.names.find_bare_name(label)
            advice = "`classes` gives names their ids" if is_a_name else "`ignore` leaves one out"
            if self.names.stated.get(int(outside), "").isdecimal():
                advice = f"the dataset's `classes` numbers them, and {advice}"
            raise DataError(f"a label is {self.names[int(outside)]}, and {why} 0 to {end - 1}; {advice}")

    def require_one_label(self, size: int) -> None:
        """Refuse several labels for a sample whose output has one score for each."""
        if size > 1 and not self.is_for_pixels:
            raise DataError(
                f"it has {size:,} labels, each with one score; give a class id in place of a one-hot row. "
                "For several labels at once, a check with a `region` can take each column"
            )

    def _as_ids(self, output: Array) -> Array:
        """Read the ids from an output that has one value for each label."""
        if output.dtype == dtypes.TEXT or not (self._has_threshold or output.dtype.kind == "f"):
            return self.names.to_ids(output, "the output")
        if not (self._has_threshold or self._took_scores) and _are_whole(output):
            self._took_floats_as_ids |= not _are_binary(output)
            return self.names.to_ids(output, "the output")
        if self._took_floats_as_ids:
            raise DataError("the output held class ids, and now a score; if all are scores, state `threshold`")
        self.require_one_label(output.size)
        if not self._has_threshold and output.size and not 0 <= output.min() <= output.max() <= 1:
            outside = output.min() if output.min() < 0 else output.max()
            raise DataError(
                f"a lone score of {outside:.4g} is no probability, so nothing tells where class 1 begins; "
                "state `threshold`, which for a logit is 0"
            )
        self._took_scores = True
        return np.asarray(output > self.options.threshold, np.int64)

    def finish(self) -> None:
        if self._has_threshold and not self._took_scores:
            text = "`threshold` has no effect: no output holds one score for a label; remove it, or use `region`"
            self.notices.append(doubt(text, Code.UNUSED_OPTION))
        if not self.is_for_pixels:
            self.notices += self._rows.find_doubts()

    def describe(self, answer: Array) -> str:
        if answer.size <= _SPELT_OUT and not (self.is_for_pixels and answer.size > 1):
            return " ".join(self.names[each] for each in answer.reshape(-1).tolist())
        commonest = count_classes(answer).most_common(8)
        shares = (f"{self.names[each]} {format_percent(count / answer.size)}" for each, count in commonest)
        return f"of {plural(answer.size, 'value')}: {', '.join(shares)}"


def _pick_best_class(scores: Array) -> Array:
    """Pick the best class, but refuse scores that all overflowed, which would read as class 0."""
    best, highest = find_best_classes(scores)
    if np.isinf(highest).any():
        is_shared = (scores == highest.reshape(*scores.shape[:-1], 1)).sum(axis=-1) > 1
        if (np.isinf(highest) & is_shared.reshape(-1)).any():
            raise DataError("several classes share an infinite best score, so none of them is the answer")
    return best.reshape(scores.shape[:-1])


def _are_whole(values: Array) -> bool:
    return all((np.isfinite(chunk) & (np.rint(chunk) == chunk)).all() for (chunk,) in iter_chunks(values))


def _are_binary(values: Array) -> bool:
    return all(((chunk == 0) | (chunk == 1)).all() for (chunk,) in iter_chunks(values))


def _is_one_hot(values: Array) -> bool:
    return bool(values.ndim and _are_binary(values) and (values.sum(axis=-1) == 1).all())


def count_classes(ids: Array) -> Counter[int]:
    if ids.size <= _SPELT_OUT:  # numpy takes longer to start than this takes to finish.
        return Counter(ids.reshape(-1).tolist())
    classes, counts = np.unique(ids, return_counts=True)
    return Counter(dict(zip(classes.tolist(), counts.tolist(), strict=True)))


def _pick_best_key(scores: dict[Any, Any]) -> Array:
    """Pick the best class from a map of classes to scores, as a converted scikit-learn classifier gives."""
    if not scores or not all(isinstance(each, np.ndarray) and each.size == 1 for each in scores.values()):
        raise DataError("the output is a map, and not one of classes to scores")
    return dtypes.to_numpy(max(scores, key=lambda key: scores[key].item()))
