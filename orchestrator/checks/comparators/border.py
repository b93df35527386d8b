"""Check, as ARM Compute Library does, that the frame around the last two axes is constant or repeats the edge."""

from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

from orchestrator import plugins
from orchestrator.checks.base import Batch, Comparator, Verdict, declare_directions
from orchestrator.checks.numerics.chunks import iter_chunks
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import describe_mismatch, format_shape, plural
from orchestrator.records.results import Margin
from orchestrator.specs.fields import Real, Whole


class BorderOptions(plugins.Options):
    size: Whole | tuple[Whole, Whole, Whole, Whole] = Field(description="One width, or [top, right, bottom, left].")
    fill: Real | Literal["replicate"] = Field(description="A number, or `replicate` for the nearest inner element.")

    @field_validator("size")
    @classmethod
    def _require_a_frame(cls, size: Any) -> Any:
        if not np.any(size):
            raise ValueError("a frame of size 0 holds nothing to check")
        return size


class Border(Comparator):
    Options = BorderOptions
    needs_expected = False
    whole_axes = 2
    directions = declare_directions(lower="mismatches", neither="compared")

    _compared = _mismatches = _infinite = 0
    _first = ""

    def update(self, batch: Batch) -> None:
        actual, size = batch.actual, self.options.size
        top, right, bottom, left = (size,) * 4 if isinstance(size, int) else size
        if actual.ndim < 2:
            raise DataError(f"a border needs two axes, and the shape is {format_shape(actual.shape)}")
        height, width = actual.shape[-2:]
        inner = height - top - bottom, width - left - right
        if min(inner) < (self.options.fill == "replicate"):
            raise DataError(f"a frame of {size} leaves no inside in the shape {format_shape(actual.shape)}")
        frame = np.ones((height, width), bool)
        frame[top : height - bottom, left : width - right] = False
        rows, columns = np.nonzero(frame)
        got: Array = actual[..., rows, columns]
        if self.options.fill == "replicate":
            wanted = actual[..., rows.clip(top, height - bottom - 1), columns.clip(left, width - right - 1)]
        else:
            wanted = np.broadcast_to(dtypes.convert(np.array(self.options.fill, object), actual.dtype), got.shape)
        wrong = np.asarray(got != wanted) | np.isinf(got)
        if wrong.any() and not self._mismatches:
            *outer, at = first = tuple(int(i) for i in np.unravel_index(wrong.argmax(), wrong.shape))
            place = batch.locate(np.ravel_multi_index([*outer, rows[at], columns[at]], actual.shape)).tolist()
            self._first = f"at {format_shape(place)}: {describe_mismatch(got[first].item(), wanted[first].item())}"
        self._compared += got.size
        self._mismatches += int(wrong.sum())
        self._infinite += sum(int(np.isinf(chunk).sum()) for (chunk,) in iter_chunks(actual))

    def verdict(self) -> Verdict:
        values = plural(self._compared, "border value")
        message = f"{values} match"
        if self._mismatches:
            message = f"{self._mismatches:,} of {values} are wrong; first {self._first}"
        if self._infinite:
            message += f"; infinity in {plural(self._infinite, 'value')}"
        metrics: dict[str, float] = {"compared": self._compared, "mismatches": self._mismatches}
        margins = [Margin.at_most("wrong or infinite values", max(self._mismatches, self._infinite), 0)]
        return Verdict(margins[0].holds, metrics, message, margins=margins)
