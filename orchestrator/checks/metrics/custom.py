"""Provide the public base of a user's own metric."""

import contextlib
import math
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from orchestrator.checks.gating.gates import Gates
from orchestrator.checks.gating.scoring import Extremes, Numbers
from orchestrator.checks.metrics.base import SumMetric
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError, describe
from orchestrator.tensors.plain.signature import copy_value


class Metric(SumMetric):
    """Measure each sample, and give a formula over the sums. The gates and their bounds come with it."""

    is_a_fraction = False
    perfect = None
    takes_infinity = True

    @abstractmethod
    def measure(self, answer: Any, label: Any) -> Sequence[float]:
        """Return the same few numbers for each sample."""

    @abstractmethod
    def formula(self, *totals: float) -> float:
        """Compute the value, from the sum of each of those numbers."""

    def __init_subclass__(cls) -> None:
        if not issubclass(cls.Options, Gates):
            raise TypeError(f"{cls.__name__}.Options must derive from orchestrator.Metric.Options, which has the gates")

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._width: int | None = None
        self._latest: deque[Any] = deque(maxlen=2)  # One of each side.
        self._if_wrong: dict[Numbers, None] = {}
        # Only a gate that goes by the reference needs to know what zeros score. None if they can't be measured.
        self._totals_of_zeros: Any = 0.0 if options.compare_sides else None

    def read_label(self, label: Any) -> Any:
        return label[()] if isinstance(label, np.ndarray) else label

    def read(self, output: Any, label: Any) -> Any:
        return self.read_label(output)

    def compute_statistics(self, answer: Any, label: Any) -> Numbers:
        measured = self._run_measure(answer, label)
        if self._totals_of_zeros is not None:
            self._measure_zeros(answer, label)
        if self.options.confidence:
            for wrong in (_spoil(answer, _invert), *self._latest):
                with contextlib.suppress(DataError), np.errstate(all="ignore"):  # It may not fit this label.
                    self._if_wrong[self._run_measure(wrong, label)] = None
            self._latest.append(answer)
        return measured

    def _measure_zeros(self, answer: Any, label: Any) -> None:
        try:
            with np.errstate(all="ignore"):  # Each sample comes once for each side.
                self._totals_of_zeros += np.array(self._run_measure(_spoil(answer, np.zeros_like), label)) / 2
        except DataError:
            self._totals_of_zeros = None

    def _run_measure(self, answer: Any, label: Any) -> Numbers:
        answer, label = copy_value(answer), copy_value(label)  # `measure` may work in place.
        try:
            measured = tuple(np.asarray(self.measure(answer, label), np.float64).reshape(-1).tolist())
        except Exception as error:
            raise DataError(f"{type(self).__name__}.measure raised {describe(error)}") from error
        self._width = self._width or len(measured)
        if len(measured) != self._width or not all(map(math.isfinite, measured)) or not measured:
            raise DataError(f"`measure` must give the same count of finite numbers for each sample, not {measured}")
        return measured

    def compute_values(self, totals: Array) -> Array:
        return np.array([self.formula(*draw) for draw in totals.T], np.float64)

    def score_sample(self, sample: Numbers) -> float:
        with contextlib.suppress(ArithmeticError, ValueError):  # A formula needn't hold for a single sample.
            return super().score_sample(sample)
        return math.nan

    def find_extremes(self, samples: Sequence[Numbers], counts: Array) -> Extremes[Numbers]:
        totals, sign = counts @ np.array(samples), 1 if self.higher_is_better else -1
        candidates = list(dict.fromkeys([*samples, *self._if_wrong]))
        with_each = sign * self.compute_values((totals + np.array(candidates)).T)
        if not np.nanmin(with_each) < sign * self.formula(*totals):
            raise DataError("`confidence` needs to know a wrong answer, and none that was tried makes the value worse")
        return Extremes(candidates[np.nanargmin(with_each)], candidates[np.nanargmax(with_each)])

    def describe(self, answer: Any) -> str:
        with np.printoptions(threshold=20, precision=4):
            return str(answer)

    def score_worthless(self) -> float | None:
        value = math.nan if self._totals_of_zeros is None else self.score_sample(tuple(self._totals_of_zeros))
        return value if math.isfinite(value) else None


def _spoil(answer: Any, change: Callable[[Any], Any]) -> Any:
    """Return a wrong answer of the same form: no text, and numbers as `change` makes them."""
    if isinstance(answer, dict):
        return {key: _spoil(part, change) for key, part in answer.items()}
    if isinstance(answer, list):
        return [_spoil(part, change) for part in answer]
    if isinstance(answer, str):
        return ""
    return np.full(answer.shape, "", dtypes.TEXT) if answer.dtype == dtypes.TEXT else change(answer)[()]


def _invert(numbers: Any) -> Any:
    """Return 1 − x, which swaps two classes and turns the order of scores around."""
    with np.errstate(all="ignore"):
        return ~numbers if numbers.dtype == bool else 1 - numbers
