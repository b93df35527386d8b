"""One check on one output: structure, shape, dtype and region are settled here, before the mode."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from orchestrator import dtypes
from orchestrator.comparators.base import Artefacts, Batch, Comparator, Verdict
from orchestrator.comparators.chunks import flat_chunks
from orchestrator.comparators.patterns import transposition
from orchestrator.comparators.region import index_per_axis
from orchestrator.dtypes import Array, Value
from orchestrator.errors import DataError
from orchestrator.results import Check, Explanation
from orchestrator.wording import listing, plural, shape_text


class Absent:
    """No expected value; unlike None, which is an optional that is expected to be empty."""


ABSENT = Absent()


class OutputCheck:
    def __init__(
        self,
        mode: str,
        comparator: Comparator,
        output: str | None = None,
        region: str | None = None,
        artefacts: Artefacts | None = None,
    ) -> None:
        self._mode, self._comparator, self._output, self._region = mode, comparator, output, region
        comparator.artefacts = artefacts
        self.compares = comparator.needs_expected
        self._samples = self._elements = 0
        self._fault: Verdict | None = None

    def fail(self, message: str, patterns: Sequence[str] = ()) -> None:
        """Fail whatever the values are. The first fault is the one reported."""
        if self._fault is None:
            explanation = Explanation(patterns=list(patterns)) if patterns else None
            self._fault = Verdict(False, message=message, explanation=explanation)

    def update(
        self,
        actual: Value,
        expected: Value | Absent = ABSENT,
        labels: Array | None = None,
        texts: Sequence[str] | None = None,
    ) -> None:
        if self._fault:
            return
        if not isinstance(expected, Absent) and _structure(actual) != _structure(expected):
            self.fail(f"got {_structure(actual)}, expected {_structure(expected)}")
        elif isinstance(actual, np.ndarray):
            self._update_tensor(actual, expected if isinstance(expected, np.ndarray) else None, labels, texts)
        elif isinstance(actual, dict):
            self._update_map(actual, expected, labels)
        elif actual is not None:
            per_item = labels is not None and labels.shape == (len(actual),)
            for i, item in enumerate(actual):
                label = labels[i : i + 1] if labels is not None and per_item else labels
                self.update(item, expected[i] if isinstance(expected, list) else ABSENT, label)

    def _update_map(self, actual: dict[Any, Any], expected: Value | Absent, labels: Array | None) -> None:
        """A map of scalars, such as a classifier's probabilities, is one row in the order of its keys."""
        sides: list[Any] = [actual, expected] if isinstance(expected, dict) else [actual]
        items = [[value for _, value in sorted(side.items(), key=_key_order)] for side in sides]
        if actual and all(isinstance(item, np.ndarray) and item.ndim == 0 for side in items for item in side):
            sides = [np.stack(side)[None] for side in items]
        else:
            sides = items
        self.update(sides[0], sides[1] if len(sides) > 1 else ABSENT, labels)

    def _update_tensor(
        self, actual: Array, expected: Array | None, labels: Array | None, texts: Sequence[str] | None
    ) -> None:
        if expected is not None and not self._sides_fit(actual, expected):
            return
        for side in (actual, expected):
            if side is not None and dtypes.kind_of(side.dtype) not in self._comparator.kinds:
                raise DataError(f"mode {self._mode} makes no sense for {dtypes.name_of(side.dtype)} values")
        shape = actual.shape
        origin: tuple[int | range, ...] = tuple(map(range, shape))
        if shape:
            origin = (range(self._samples, self._samples + shape[0]), *origin[1:])
        self._samples += shape[0] if shape else 1
        index = None
        if self._region is not None:
            index = index_per_axis(self._region, shape)
            origin = tuple(axis[part] for axis, part in zip(origin, index, strict=True) if isinstance(axis, range))
            actual, expected = actual[*index, ...], None if expected is None else expected[*index, ...]
            if labels is not None and labels.shape == shape[:-1]:
                labels = labels[*index[:-1], ...]
            texts = texts[index[0]] if texts and index and isinstance(index[0], slice) else None
        if actual.size == 0 and (labels is None or labels.size == 0):
            return
        self._elements += actual.size
        if not self._comparator.handles_nan:
            self._fail_on_nan(actual, expected)
        if not self._fault:
            self._comparator.update(Batch(actual, expected, labels, texts, origin, shape, index))

    def _sides_fit(self, actual: Array, expected: Array) -> bool:
        if actual.shape != expected.shape:
            where = f" from sample {self._samples:,}" if self._samples else ""
            message = f"shape {shape_text(actual.shape)}, expected {shape_text(expected.shape)}{where}"
            self.fail(message, transposition(actual, expected))
        elif actual.dtype != expected.dtype:
            names = dtypes.name_of(actual.dtype), dtypes.name_of(expected.dtype)
            if "str" in names:
                self.fail("dtype {}, expected {}".format(*names))
            elif self._comparator.same_dtype:
                self.fail("dtype {}, expected {}; set `check_dtype: false` if that is meant".format(*names))
        return self._fault is None

    def _fail_on_nan(self, actual: Array, expected: Array | None) -> None:
        for name, side in (("the output", actual), ("expected", expected)):
            if side is not None and dtypes.kind_of(side.dtype) in ("float", "complex"):
                count = sum(int(np.isnan(chunk).sum()) for (chunk,) in flat_chunks(side))
                if count:
                    self.fail(f"{name} holds {plural(count, 'NaN')} among {plural(side.size, 'value')}")

    def result(self) -> Check:
        verdict = self._fault or (self._comparator.verdict() if self._elements else self._nothing_compared())
        warnings = list(verdict.warnings)
        if verdict.passed and verdict.zeros_would_pass:
            warnings.append("an all-zero output would have passed as well")
        patterns = verdict.explanation.patterns if verdict.explanation else []
        return Check(
            mode=self._mode,
            output=self._output,
            passed=bool(verdict.passed),
            metrics={key: x.item() if isinstance(x, np.generic) else x for key, x in verdict.metrics.items()},
            message="; ".join([verdict.message, *patterns]),
            warnings=warnings,
            explanation=verdict.explanation,
        )

    def _nothing_compared(self) -> Verdict:
        if not self._comparator.passes_empty:
            raise DataError(f"the output is empty, so mode {self._mode} has nothing to judge")
        metrics: dict[str, float] = {"compared": 0, "mismatches": 0, "max_abs_error": 0}
        return Verdict(True, metrics, "both sides are empty", ["both sides are empty, so no value was compared"])


def _key_order(item: tuple[Any, Any]) -> tuple[int, Any]:
    key = str(item[0])
    return (0, int(key)) if key.isdecimal() else (1, key)


def _structure(value: Value) -> str:
    if isinstance(value, np.ndarray):
        return "a tensor"
    if isinstance(value, dict):
        return f"a map of {listing(sorted(map(str, value)), len(value))}"
    return "an empty optional" if value is None else f"a sequence of {len(value)}"
