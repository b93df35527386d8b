"""Check that a model's error is no more than rounding, going by what the reference itself loses against float64."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from orchestrator.checks.base import NUMBER_KINDS, Batch, Verdict, declare_directions
from orchestrator.checks.comparators.elementwise.engine import Elementwise, ElementwiseOptions
from orchestrator.checks.comparators.elementwise.rule import Rule, as_float, subtract, within_sum
from orchestrator.checks.reruns import STIRRED_STEPS, OutputReruns
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_number
from orchestrator.specs.fields import Positive

# Right kernels need a factor of up to 25. In 16 bits they need 0.5, where an accumulator of 16 bits needs 16.
_FACTOR, _NARROW_FACTOR = 128, 4
_FLOAT32_UNIT = 2.0**-24  # A right kernel sums in at least this precision.
# An error so many times the usual one is a jump, as where `floor` tips over, and excuses no other element.
_JUMP = 32
# Magnitudes from the first of these that stand so far above all others are a mask's, and are judged apart.
_LEAST_MASK, _MASK_GAP, _MASK_WIDTH = 1000, 100, 10
_PLAINLY_WITHIN = 0.6


class RoundingOptions(ElementwiseOptions):
    factor: Positive | None = Field(None, description="The multiple of the reference's error. 128, or 4 in 16 bits.")


class _Precision(NamedTuple):
    """This describes the model's dtype. Integers have no rounding."""

    usual_factor: float = 1
    unit: float = 0  # It is half the gap between 1 and the next value.
    floor: float = 0

    def round_off(self, peak: float) -> float:
        """Return the most that rounding takes from values up to this one."""
        return max(math.ldexp(self.unit, math.frexp(peak)[1] - 1), self.floor) if peak else self.floor


@functools.cache
def _describe_precision(dtype: DType) -> _Precision:
    if dtypes.kind_of(dtype) not in ("float", "complex"):
        return _Precision()
    info = dtypes.get_float_info(dtype)
    # With float32's range, a kernel may flush what lies below the normal numbers.
    floor = float(info.smallest_normal) if info.nexp >= 8 else float(info.smallest_subnormal) / 2
    return _Precision(_NARROW_FACTOR if dtype.itemsize < 4 else _FACTOR, float(info.eps) / 2, floor)


class _Noise(NamedTuple):
    """This is how far off a right result may be, before the factor."""

    each: Array  # There is one for each element.
    of_the_peak: float = 0  # A long sum adds this share.


class _Allowance(NamedTuple):
    own_error: float
    rounding: float
    each: Array  # These include the factor, and none is below the bound that all share.


class Rounding(Elementwise):
    Options = RoundingOptions
    kinds = NUMBER_KINDS | {"str"}  # It is a default mode, so text must equal rather than be refused.
    needs_reruns = True
    advice_on_dtypes = (
        "have both answer in one dtype (the reference is run in float64 anyway), or set `check_dtype: false`"
    )
    directions = {**Elementwise.directions, **declare_directions(neither="reference_error")}  # noqa: RUF012

    _bound = _factor = _own_error = _rounding = 0.0

    @classmethod
    def find_lack(cls, options: Any, given: set[str]) -> str | None:
        return None if "reference" in given else "a `reference` that `python` or `torch` runs"

    def make_rule(self, actual: DType, expected: DType) -> Rule:
        return Rule(within_sum)

    def fit_rule(self, rule: Rule, expected: Array) -> Rule:
        return dataclasses.replace(rule, absolute=self._bound)

    def update(self, batch: Batch) -> None:
        actual, own = batch.actual, batch.expected
        assert own is not None
        if batch.reruns is None:
            raise DataError("mode rounding judges tensors and sequences of them, and this output is neither")
        if actual.dtype == dtypes.TEXT:
            super().update(batch)
            return
        precision, reruns = _describe_precision(actual.dtype), batch.reruns
        with np.errstate(all="ignore"):
            truth = _read_truth(own, reruns)
            error, noise = np.abs(subtract(actual, truth)), _Noise(_measure_gap(own, truth))
            allowed = self._allow(truth, noise, precision)
            if (error > allowed.each).any():  # One run of the reference can be lucky.
                allowed = self._allow(truth, _look_again(truth, noise, precision, reruns), precision)
        bound = self._bound = self._choose_factor(precision) * (allowed.own_error + allowed.rounding)
        if not self._mismatches:
            self._factor, self._own_error, self._rounding = self._choose_factor(precision), *allowed[:2]
        if (excused := (error > bound) & (error <= allowed.each)).any():
            truth = np.where(excused, actual.astype(truth.dtype), truth)
        super().update(dataclasses.replace(batch, expected=truth))

    def _choose_factor(self, precision: _Precision) -> float:
        return (precision.unit and self.options.factor) or precision.usual_factor

    def _allow(self, truth: Array, noise: _Noise, precision: _Precision) -> _Allowance:
        if not precision.unit:
            return _Allowance(0, 0, noise.each)
        sizes = np.nan_to_num(np.abs(as_float(truth)), nan=0, posinf=0)
        each, rest = np.empty(truth.shape), np.ones(truth.shape, bool)
        while True:
            part = rest & (sizes >= (least := _find_least_masked(sizes[rest])))
            own_error, rounding = _sum_up(sizes[part], noise.each[part], noise.of_the_peak, precision)
            each[part], rest = np.maximum(noise.each[part], own_error) + rounding, rest & ~part
            if not least:
                break
        return _Allowance(own_error, rounding, self._choose_factor(precision) * each)

    def screen(self, actual: Array, expected: Array, find_truth: Callable[[], Any]) -> float:
        precision = _describe_precision(actual.dtype)
        if not precision.unit:
            return 0 if np.array_equal(actual, expected) else math.inf
        factor = self._choose_factor(precision)
        # What lies this near the reference is within the bound whatever the truth is, and that saves a run.
        sizes = np.abs(expected)
        gap, peak = float(np.abs(actual - expected).max()), float(sizes.max())
        share = gap / (factor * precision.round_off(peak))
        is_plain = peak < _LEAST_MASK or (peak < math.inf and not _find_least_masked(sizes))
        if not is_plain or (share < _PLAINLY_WITHIN and factor > 1):
            return share if is_plain else math.inf
        if not isinstance(truth := find_truth(), np.ndarray) or truth.shape != actual.shape:
            return math.inf
        error, noise, sizes = (np.abs(as_float(each) - truth).ravel() for each in (actual, expected, np.zeros(())))
        return float(error.max()) / (factor * sum(_sum_up(sizes, noise, 0, precision)))

    def describe_limits(self) -> str:
        if not self._rounding:
            return "with no rounding to allow for"
        own, rounding = format_number(self._own_error, 2), format_number(self._rounding, 2)
        return f"allowing {self._factor:g} × (the reference's own error of {own} + rounding of {rounding})"

    def add_figures(self, verdict: Verdict) -> None:
        verdict.metrics["reference_error"] = self._own_error
        verdict.why_zeros_pass = "the reference loses as much to rounding; make it more exact, or use milder inputs"


def _read_truth(own: Array, reruns: OutputReruns) -> Array:
    truth = reruns.find_truth()
    if not isinstance(truth, np.ndarray) or truth.shape != own.shape:
        raise DataError("in float64 the reference gives another shape, so mode rounding has no truth to go by")
    if (
        dtypes.kind_of(own.dtype) not in ("float", "complex")
        or not (lost := np.isfinite(truth) > np.isfinite(own)).any()
    ):
        return truth
    if (truth[lost].astype(own.dtype) != own[lost]).any():
        advice = "make it safe from overflow, or use milder inputs"
        raise DataError(
            f"the reference gives NaN or infinity in {dtypes.name_of(own.dtype)} and not in float64; {advice}"
        )
    return np.where(lost, own.astype(truth.dtype), truth)  # The right answer is too large for the dtype.


def _measure_gap(first: Array, second: Array) -> Array:
    return np.asarray(np.nan_to_num(np.abs(subtract(first, second)), nan=0, posinf=0))


def _find_least_masked(sizes: Array) -> float:
    """Return the magnitude from which values are a mask's, or 0 if none is."""
    if (peak := float(sizes.max())) < _LEAST_MASK:
        return 0
    others = sizes[sizes < peak / _MASK_WIDTH]
    return peak / _MASK_WIDTH if others.size and float(others.max()) * _MASK_GAP < peak else 0


def _sum_up(sizes: Array, noise: Array, of_the_peak: float, precision: _Precision) -> tuple[float, float]:
    """Return the reference's own error, and the rounding, for these flat values."""
    peak, largest = float(sizes.max()), float(noise.max())
    rounding = precision.round_off(peak)
    if largest > _JUMP * rounding:
        rank = (len(noise) - 1) * 9 // 10
        largest = float(noise.max(where=noise <= _JUMP * (np.partition(noise, rank)[rank] + rounding), initial=0))
    return largest + of_the_peak * peak, rounding


def _look_again(truth: Array, first: _Noise, precision: _Precision, reruns: OutputReruns) -> _Noise:
    """Find the noise on inputs that are moved by one step, and allow for a sum that is made in order."""
    noise = functools.reduce(np.maximum, itertools.starmap(_measure_gap, reruns.shake()), first.each)
    # Rounding on the way does as much as moving the inputs would, in the precision of the sum.
    moved = functools.reduce(np.maximum, (_measure_gap(each, truth) for each in reruns.stir()), np.zeros(truth.shape))
    if not precision.unit:
        return _Noise(np.maximum(noise, moved))
    (terms, share_left), unit = reruns.measure_sums(), min(precision.unit, _FLOAT32_UNIT)
    moved = moved * max(_FACTOR, 4 * math.sqrt(terms)) / (STIRRED_STEPS * precision.usual_factor)
    # Terms of one sign may all round one way, each by a share of the sum so far.
    return _Noise(np.maximum(noise, moved), terms * share_left * unit / 2 / precision.usual_factor)
