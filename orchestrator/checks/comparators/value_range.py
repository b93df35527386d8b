"""Check that every value is finite and within bounds, with nothing to compare with."""

import math
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from orchestrator import plugins
from orchestrator.checks.base import NUMBER_KINDS, Batch, Comparator, Verdict, declare_directions
from orchestrator.checks.numerics.chunks import CHUNK, iter_chunks
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_beside, format_shape, plural
from orchestrator.records.results import Margin
from orchestrator.specs.fields import Finite


class RangeOptions(plugins.Options):
    min: Finite | None = Field(None, description="The lowest value that passes.")
    max: Finite | None = Field(None, description="The highest value that passes.")

    @model_validator(mode="after")
    def _require_order(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`")
        return self


class Range(Comparator):
    Options = RangeOptions
    needs_expected = False
    kinds = NUMBER_KINDS
    handles_nan = True
    directions = declare_directions(lower="mismatches", neither="compared min max")

    _compared = _outside = 0
    _lowest, _highest = math.inf, -math.inf
    _first = ""

    @property
    def has_failed(self) -> bool:
        return bool(self._outside)

    @property
    def met_nonfinite(self) -> bool:
        return self.has_failed  # It doesn't count those apart.

    def update(self, batch: Batch) -> None:
        for i, (chunk,) in enumerate(iter_chunks(batch.actual)):
            values = dtypes.widen(chunk)
            outside = np.flatnonzero(~self._mark_inside(values))
            if len(outside) and not self._outside:
                index = batch.locate(i * CHUNK + outside[0]).tolist()
                value = format_beside(values[outside[0]].item(), self.options.min, self.options.max)
                self._first = f"{value} at {format_shape(index)}"
            self._compared += len(values)
            self._outside += len(outside)

    def _mark_inside(self, values: Array) -> Array:
        low, high = self.options.min, self.options.max
        inside: Array = np.isfinite(values)
        if values.dtype.kind == "c":
            if low is not None or high is not None:
                raise DataError("`min` and `max` make no sense for complex values")
            return inside
        if values.dtype.kind in "iu":  # Against whole bounds, so that 64-bit integers keep their digits.
            low, high = None if low is None else math.ceil(low), None if high is None else math.floor(high)
        else:
            with np.errstate(invalid="ignore"):
                values = values.astype(np.float64)
        if inside.any():
            finite = values[inside]
            self._lowest = min(self._lowest, finite.min().item())
            self._highest = max(self._highest, finite.max().item())
        if low is not None:
            inside &= values >= low
        if high is not None:
            inside &= values <= high
        return inside

    def verdict(self) -> Verdict:
        metrics: dict[str, float] = {"compared": self._compared, "mismatches": self._outside}
        bounds = [f"{sign} {x:g}" for sign, x in (("≥", self.options.min), ("≤", self.options.max)) if x is not None]
        wanted, values = " and ".join(["finite", *bounds]), plural(self._compared, "value")
        message, margins = f"{values}, all {wanted}", []
        if self._outside:
            message = f"{self._outside:,} of {values} are not {wanted}; the first is {self._first}"
            margins.append(Margin.at_most("values outside", self._outside, 0))
        if self._lowest <= self._highest:
            if self.options.min is not None:
                margins.append(Margin.at_least("lowest value", self._lowest, self.options.min))
            if self.options.max is not None:
                margins.append(Margin.at_most("highest value", self._highest, self.options.max))
            metrics |= {"min": self._lowest, "max": self._highest}
            lowest = format_beside(self._lowest, self._highest, self.options.min)
            message += f"; they span {lowest} to {format_beside(self._highest, self._lowest, self.options.max)}"
        return Verdict(not self._outside, metrics, message, margins=margins)
