"""Provide what the metrics on real numbers share."""

import math
from typing import Any

import numpy as np

from orchestrator.checks.gating.scoring import Statistics
from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.checks.metrics.samples import as_tensor
from orchestrator.checks.numerics.chunks import squeeze_shape
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_number, format_shape


class Interval:
    """An interval spans the values seen so far."""

    low, high = math.inf, -math.inf

    def add(self, values: Array) -> Array:
        if values.size:
            low, high = (values.item(),) * 2 if values.size == 1 else (float(values.min()), float(values.max()))
            if not math.isfinite(high - low):
                raise DataError("a label is NaN or infinite")
            self.low, self.high = min(self.low, low), max(self.high, high)
        return values


class NumberMetric(TaskMetric[Statistics]):
    label_kind = "number"

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.labels, self.answers = Interval(), Interval()

    def read_label(self, label: Any) -> Array:
        return self.labels.add(_to_numbers(label, "a label").reshape(squeeze_shape(label.shape)))

    def read(self, output: Any, label: Array) -> Array:
        answer = _to_numbers(output, "the output")
        if squeeze_shape(answer.shape) != label.shape:
            shapes = format_shape(answer.shape), format_shape(label.shape)
            raise DataError("an output of {} doesn't fit a label of {}".format(*shapes))
        return self.answers.add(answer.reshape(label.shape))

    def describe(self, answer: Array) -> str:
        shown = " ".join(format_number(each, 8) for each in answer.flat[:20].tolist())
        return f"{shown} …" if answer.size > 20 else shown


def _to_numbers(value: Any, subject: str) -> Array:
    values = as_tensor(value, subject)
    if values.dtype == dtypes.TEXT:
        raise DataError(f"{subject} is text, and this metric needs numbers")
    return values.astype(np.float64)
