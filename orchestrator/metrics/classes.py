"""What the metrics on classes share: an output may hold ids, names, a score for each class, or one score."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from orchestrator import dtypes, plugins
from orchestrator.comparators.selection import ClassOptions
from orchestrator.data.specs import Text
from orchestrator.dtypes import Array
from orchestrator.errors import DataError
from orchestrator.fields import Finite
from orchestrator.metrics.base import Statistics, TaskMetric
from orchestrator.metrics.gates import Gates
from orchestrator.metrics.samples import squeezed, tensor
from orchestrator.notices import Code, Notice
from orchestrator.wording import percent, plural, shape_text

_SPELT_OUT = 40  # More labels than this in a sample are described by their shares.


class ClassMetricOptions(Gates, ClassOptions):
    threshold: Finite = Field(0.5, description="A lone score above this means class 1.")
    classes: list[Text] | None = Field(None, description="Their names in index order, unless the dataset has them.")


class ClassMetric(TaskMetric[Statistics]):
    Options: ClassVar[type[plugins.Options]] = ClassMetricOptions
    takes_infinity = True
    is_for_pixels: ClassVar[bool] = False

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._has_threshold = "threshold" in options.model_fields_set
        self._took_scores = self._took_floats_as_ids = self._labels_are_names = False

    def know_classes(self, names: Mapping[int, str]) -> None:
        own = dict(enumerate(self.options.classes or ()))
        if own and names and own != names:
            raise DataError("the check's `classes` differ from the dataset's; state them once")
        super().know_classes(own or names)

    def read_label(self, label: Any) -> Array:
        label = tensor(label, "a label")
        self._labels_are_names = label.dtype == dtypes.TEXT
        return self.names.ids(label, "labels")

    def stand_in(self, output: Any) -> Array:
        if isinstance(output, dict):
            return self.read_label(_best_key(output))
        output = tensor(output)
        has_axis = self.options.axis is not None
        if output.dtype.kind == "f" and not (has_axis or self._has_threshold) and output.size > 1:
            if len(squeezed(output.shape)) >= (2 if self.is_for_pixels else 3):
                raise DataError(f"with no labels, state `axis` or `threshold` for scores of {shape_text(output.shape)}")
            has_axis = True
        if has_axis and output.ndim and output.shape[-1] > 1:
            return np.asarray(output.argmax(axis=-1))
        self._labels_are_names = output.dtype == dtypes.TEXT
        return self._in_the_labels_shape(output)

    def read(self, output: Any, label: Array) -> Array:
        output = tensor(_best_key(output) if isinstance(output, dict) else output)
        self._require_one_kind(output, label)
        if squeezed(output.shape) == squeezed(label.shape):
            ids = self._in_the_labels_shape(output.reshape(label.shape))
            if self._took_scores and output.dtype.kind == "f":
                self.require_labels_below(2, label, "one score tells apart only the classes")
            return ids
        if squeezed(output.shape[:-1]) != squeezed(label.shape) or output.dtype == dtypes.TEXT:
            raise DataError(
                f"an output of {shape_text(output.shape)} doesn't fit a label of {shape_text(label.shape)}: "
                "it needs that shape, or one more axis of scores, which `axis` names"
            )
        self.require_labels_below(output.shape[-1], label, "the output has scores only for the classes")
        return np.asarray(output.argmax(axis=-1)).reshape(label.shape)

    def _require_one_kind(self, output: Array, label: Array) -> None:
        """Names on one side and bare ids on the other would never match."""
        if output.dtype != dtypes.TEXT:
            name = self.names.without_id(label)
        elif not (self._labels_are_names or self.names.stated):
            name = self.names.without_id(self.names.ids(output, "the output"))
        else:
            return
        if name is not None:
            raise DataError(f"one side has class ids and the other names, and `classes` doesn't list {name!r}")

    def require_labels_below(self, end: int, label: Array, why: str) -> None:
        if label.size and not (label.min() >= 0 and label.max() < end):
            outside = label[(label < 0) | (label >= end)][0]
            raise DataError(f"a label is {self.names[int(outside)]}, and {why} 0 to {end - 1}; `ignore` leaves one out")

    def _in_the_labels_shape(self, output: Array) -> Array:
        if output.dtype == dtypes.TEXT or not (self._has_threshold or output.dtype.kind == "f"):
            return self.names.ids(output, "the output")
        if not (self._has_threshold or self._took_scores):
            with np.errstate(invalid="ignore"):
                are_ids = bool(((output % 1 == 0) & (output >= 0)).all())
            if are_ids:
                self._took_floats_as_ids |= bool((output > 1).any())
                return self.names.ids(output, "the output")
        if self._took_floats_as_ids:
            raise DataError("the output held class ids, and now a score; if all are scores, state `threshold`")
        if output.size > 1 and not (self._has_threshold or self.is_for_pixels):
            raise DataError(
                f"the scores have the label's own shape, {shape_text(output.shape)}; give class ids as labels, "
                "not one-hot rows, or state `threshold` to judge each score by itself"
            )
        self._took_scores = True
        return np.asarray(output > self.options.threshold, np.int64)

    def finish(self) -> None:
        if self._has_threshold and not self._took_scores:
            text = "`threshold` has no effect: no output holds one score for a label"
            self.notices.append(Notice(text, Code.UNUSED_OPTION))

    def describe(self, answer: Array) -> str:
        if answer.size <= _SPELT_OUT and not (self.is_for_pixels and answer.size > 1):
            return " ".join(self.names[each] for each in answer.reshape(-1).tolist())
        shares = (f"{self.names[each]} {percent(n / answer.size)}" for each, n in counts_of(answer).most_common(8))
        return f"of {plural(answer.size, 'value')}: {', '.join(shares)}"


def counts_of(ids: Array) -> Counter[int]:
    if ids.size <= _SPELT_OUT:  # numpy takes longer to start than this takes to finish.
        return Counter(ids.reshape(-1).tolist())
    classes, counts = np.unique(ids, return_counts=True)
    return Counter(dict(zip(classes.tolist(), counts.tolist(), strict=True)))


def _best_key(scores: dict[Any, Any]) -> Array:
    """A classifier converted from scikit-learn gives a map of classes to scores."""
    if not scores or not all(isinstance(each, np.ndarray) and each.size == 1 for each in scores.values()):
        raise DataError("the output is a map, and not one of classes to scores")
    return dtypes.to_numpy(max(scores, key=lambda key: scores[key].item()))
