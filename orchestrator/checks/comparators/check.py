"""Run a comparator on one output. Structure, shape, dtype and region are settled here, before the mode."""

import copy
import dataclasses
import functools
import operator
from typing import Any

import numpy as np

from orchestrator.checks.base import Batch, Comparator, Verdict
from orchestrator.checks.comparators.patterns import find_transposition
from orchestrator.checks.numerics.chunks import are_all_zero, holds_finite, iter_chunks, measure_rows
from orchestrator.checks.running_check import OutputContext, RunningCheck, Setting
from orchestrator.checks.selection import Selection
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType, PerSample, Value, Values, count_items, get_item
from orchestrator.common.errors import DataError
from orchestrator.common.marked_nan import explain_nan
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import format_shape, listing, plural
from orchestrator.datasets.batches import Samples


class Absent:
    """This stands for no expected value. None is an optional that is expected to be empty."""


ABSENT = Absent()


class OutputCheck(RunningCheck):
    runs = Comparator

    def __init__(self, comparator: Comparator, setting: Setting) -> None:
        super().__init__(comparator, setting)
        self._comparator, comparator.artefacts = comparator, setting.artefacts
        self.compared, self.expects_zeros = "nothing", True
        self._had_values = False
        self._rows = self._vectors = self._elements = 0
        self._counts_samples = True
        self._cause_of_nan: str | None = None

    @property
    def has_failed(self) -> bool:
        return self.has_fault or self._comparator.has_failed

    def update(self, actual: Values, expected: Values | None, context: OutputContext) -> None:
        wanted = (expected or {}).get(self.output, ABSENT) if self._comparator.needs_expected else ABSENT
        if context.passages and getattr(actual[self.output], "shape", ())[:2] != context.passages.real.shape:
            context = context._replace(passages=None)
        self._update_value(actual[self.output], wanted, context)

    def _update_value(self, actual: Value, expected: Value | Absent, context: OutputContext) -> None:
        if self._fault:
            return
        if count := self._count_if_by_sample(actual, expected, context):
            self._update_each_sample(actual, expected, context, count)
        elif not isinstance(expected, Absent) and _describe_structure(actual) != _describe_structure(expected):
            self.fail(f"got {_describe_structure(actual)}, expected {_describe_structure(expected)}", "structure")
        elif isinstance(actual, np.ndarray):
            self._update_tensor(actual, expected if isinstance(expected, np.ndarray) else None, context)
        elif isinstance(actual, dict):
            own, other = _to_rows(actual, expected)
            unpadded = context.exclusions.unpadded if isinstance(own, list) else None
            self._update_value(own, other, _build_item_context(context, context.samples.labels, unpadded))
        elif actual is not None:
            labels: Any = context.samples.labels
            per_item = isinstance(labels, np.ndarray) and labels.shape == (len(actual),)
            for i, item in enumerate(actual):
                label = labels[i : i + 1] if per_item else labels
                other = expected[i] if isinstance(expected, list) else ABSENT
                unpadded = context.exclusions.unpadded[i] if isinstance(context.exclusions.unpadded, list) else None
                reruns = context.reruns and context.reruns.narrow(operator.itemgetter(i))
                self._update_value(item, other, _build_item_context(context, label, unpadded)._replace(reruns=reruns))

    def _count_if_by_sample(self, actual: Value, expected: Value | Absent, context: OutputContext) -> int | None:
        """Samples of unequal sizes come as a list, on one side or both, and are judged one by one."""
        if isinstance(expected, PerSample):
            return len(expected)
        labels = context.samples.labels
        if isinstance(labels, PerSample) and (self._comparator.accepts_labels or context.exclusions.ignore):
            return len(labels)
        is_mixed = {type(actual), type(expected)} == {list, np.ndarray}
        return context.size if is_mixed and count_items(actual) == count_items(expected) == context.size else None

    def _update_each_sample(self, actual: Any, expected: Any, context: OutputContext, count: int) -> None:
        if any(count_items(side) != count for side in (actual, expected) if not isinstance(side, Absent)):
            wanted = f"an item for each of {plural(count, 'sample')}"
            self.fail(f"got {_describe_structure(actual)}, expected {wanted}", "structure")
            return
        for i in range(count):
            whole = actual, expected, context.samples.labels, context.exclusions.mask, context.exclusions.unpadded
            own, other, label, mask, unpadded = (_take_sample(each, i, count) for each in whole)
            if self._comparator.accepts_labels and not isinstance(label, np.ndarray | None):
                raise DataError(f"mode {self.mode} needs labels that are tensors")
            label = label if isinstance(label, np.ndarray) else None
            names = context.samples.names
            sample = Samples(names=names[i : i + 1] if names and len(names) == count else None, labels=label)
            exclusions = context.exclusions._replace(mask=mask, unpadded=unpadded)
            self._update_value(own, other, OutputContext(sample, 1, exclusions, as_typed=context.as_typed))

    def _update_tensor(self, actual: Array, expected: Array | None, context: OutputContext) -> None:
        if expected is not None:
            may_differ = context.as_typed and actual.dtype != expected.dtype
            narrow = _find_narrow_dtype(actual, expected) if may_differ else None
            if narrow is not None and self._comparator.rounds_typed_numbers:
                actual, expected = dtypes.convert(actual, narrow), dtypes.convert(expected, narrow)
            if not self._sides_fit(actual, expected, any_dtype=narrow is not None):
                return
        for side in (actual, expected):
            if side is not None and dtypes.kind_of(side.dtype) not in self._comparator.kinds:
                raise DataError(f"mode {self.mode} makes no sense for {dtypes.name_of(side.dtype)} values")
        batch = self._select(actual, expected, context)
        if batch.actual.size == 0 and (batch.labels is None or batch.labels.size == 0):
            return
        self._elements += batch.actual.size
        self._note_what_is_expected(batch.expected)
        mode = self._comparator
        if not (mode.handles_nan or mode.finds_nan) and self._fails_on_nan(batch):
            return
        try:
            mode.update(batch if mode.is_built_in() else _copy_arrays(batch))
        except DataError:  # NanFound is one, and NaN outranks any other.
            if not (mode.finds_nan and self._fails_on_nan(batch)):
                raise
        if mode.met_nonfinite and not self.met_nan:
            self.met_nan = _holds_stray_nan(batch, may_match=getattr(mode.options, "nonfinite", None) == "match_all")
            self._cause_of_nan = explain_nan(batch.actual) if self.met_nan else None

    def _note_what_is_expected(self, expected: Array | None) -> None:
        self.expects_zeros = self.expects_zeros and expected is not None and are_all_zero(expected)
        if self.compared != "values":
            self.compared = "values" if expected is None or holds_finite(expected) else "only nonfinite values"

    def _fails_on_nan(self, batch: Batch) -> bool:
        if nan := _describe_nan(batch):
            self.fail("; ".join(filter(None, [nan, explain_nan(batch.actual)])))
            self.met_nan = dtypes.holds_nan(batch.actual)
        return nan is not None

    def _narrow(self, batch: Batch, context: OutputContext) -> Selection:
        mode, selection = self._comparator, Selection(batch)
        if mode.reads_classes and mode.options.axis is not None:
            selection.set_class_axis(mode.options.axis)
        exclusions = context.exclusions._replace(unpadded=None) if mode.whole_axes else context.exclusions
        selection.keep = exclusions.find_kept(batch.actual.shape, selection.class_axis, batch.labels)
        if self.region is not None:
            selection.cut_to(self.region)
        selection.move_classes_last()
        return selection

    def _select_from_rerun(self, whole: Batch, context: OutputContext, output: Any) -> Array | None:
        if getattr(output, "shape", None) != whole.full_shape:
            return None
        selection = self._narrow(dataclasses.replace(whole, actual=output, expected=None), context)
        selection.leave_out(self._comparator)
        return selection.batch.actual

    def _select(self, actual: Array, expected: Array | None, context: OutputContext) -> Batch:
        mode, batch = self._comparator, self._build_batch(actual, expected, context)
        if mode.needs_reruns and context.reruns:
            batch.reruns = context.reruns.narrow(functools.partial(self._select_from_rerun, copy.copy(batch), context))
        if mode.reads_classes and actual.ndim == 3 and mode.options.axis in (None, -1, 2):
            batch.passages = context.passages
        if mode.reads_classes and context.samples.members and actual.ndim == 1:
            raise DataError(f"mode {self.mode} would mix the rows of several groups; use `mrr` or `recall`, with a `k`")
        selection = self._narrow(batch, context)
        if mode.reads_classes and batch.actual.size:
            self._require_classes(batch)
            batch.passages = batch.passages if isinstance(batch.origin[-1], range) else None
        self._vectors += measure_rows(batch.actual)[0]
        self._had_values |= bool(batch.actual.size)
        self.hides_nan |= selection.leave_out(mode)
        return batch

    def _build_batch(self, actual: Array, expected: Array | None, context: OutputContext) -> Batch:
        shape = actual.shape
        # Where samples have unequal numbers of rows, nothing tells whose a row is.
        counts_samples = context.size is None or shape[:1] == (context.size,)
        texts = context.samples.names if counts_samples or context.size == 1 else None
        origin: tuple[int | range, ...] = tuple(map(range, shape))
        if shape:
            origin = (range(self._rows, self._rows + shape[0]), *origin[1:])
        self._counts_samples &= counts_samples
        labels = context.samples.labels if isinstance(context.samples.labels, np.ndarray) else None
        batch = Batch(actual, expected, labels, texts, origin, shape, None, self._counts_samples, self._vectors)
        batch.samples_before, batch.classes = self._rows, self.setting.classes
        self._rows += shape[0] if shape else 1
        return batch

    def _require_classes(self, batch: Batch) -> None:
        shape = batch.full_shape
        if measure_rows(batch.actual)[1] < 2:
            raise DataError(
                f"mode {self.mode} needs two or more values in a row, and in {format_shape(shape)} it finds one; "
                "say with `axis` where the classes lie"
            )
        if batch.actual.ndim >= 4 and self._comparator.options.axis is None and not self.notices:
            text = f"the classes are taken to lie on the last axis of {format_shape(shape)}; state `axis` (1, or -1)"
            self.notices.append(Notice(text, Code.UNSTATED_AXIS))

    def _sides_fit(self, actual: Array, expected: Array, *, any_dtype: bool) -> bool:
        if actual.shape != expected.shape:
            where = f" from {'sample' if self._counts_samples else 'row'} {self._rows:,}" if self._rows else ""
            message = f"shape {format_shape(actual.shape)}, expected {format_shape(expected.shape)}{where}"
            self.fail(message, "structure", find_transposition(actual, expected))
        elif actual.dtype != expected.dtype and not any_dtype:
            names = dtypes.name_of(actual.dtype), dtypes.name_of(expected.dtype)
            if "str" in names:
                self.fail("dtype {}, expected {}".format(*names), "structure")
            elif self._comparator.same_dtype:
                advice = self._comparator.advice_on_dtypes
                if self.setting.advice_on_integers and "int" in map(dtypes.kind_of, (actual.dtype, expected.dtype)):
                    advice = self.setting.advice_on_integers
                self.fail("dtype {}, expected {}; {}".format(*names, advice), "structure")
        return self._fault is None

    def verdict(self) -> Verdict:
        if self._elements:
            verdict = self._comparator.verdict()
            verdict.message += f"; {self._cause_of_nan}" if self._cause_of_nan else ""
            return verdict
        if self._had_values:
            raise DataError("every value is left out, by `mask`, by `ignore` or as padding, so nothing is judged")
        if not self._comparator.passes_empty:
            raise DataError(f"the output is empty, so mode {self.mode} has nothing to judge")
        return Verdict(True, {"compared": 0, "mismatches": 0, "max_abs_error": 0}, "both sides are empty")


def _build_item_context(context: OutputContext, labels: Any, unpadded: Any) -> OutputContext:
    """Nothing says that an item of a sequence or a map has a row for each sample."""
    exclusions = context.exclusions._replace(unpadded=unpadded)
    return OutputContext(Samples(labels=labels), None, exclusions, as_typed=context.as_typed)


def _copy_arrays(batch: Batch) -> Batch:
    """A user's mode may work in place, and other checks and cases read the same arrays."""
    return dataclasses.replace(
        batch, actual=batch.actual.copy(), expected=copy.copy(batch.expected), labels=copy.copy(batch.labels)
    )


def _describe_nan(batch: Batch) -> str | None:
    for name, side in (("the output", batch.actual), ("expected", batch.expected)):
        if side is not None and dtypes.holds_nan(side):
            count = sum(int(np.isnan(chunk).sum()) for (chunk,) in iter_chunks(side))
            return f"{name} holds {plural(count, 'NaN')} among {plural(side.size, 'value')}"
    return None


def _holds_stray_nan(batch: Batch, *, may_match: bool) -> bool:
    if not (may_match and batch.expected is not None and dtypes.holds_nan(batch.expected)):
        return dtypes.holds_nan(batch.actual)
    return any((np.isnan(a) & ~np.isnan(e)).any() for a, e in iter_chunks(batch.actual, batch.expected))


def _take_sample(value: Any, i: int, count: int) -> Any:
    """Return one sample as a batch of its own, if the value has an item for each."""
    if count_items(value) != count:
        return value
    item = get_item(value, i)
    return item[None] if isinstance(item, np.ndarray) else item


def _find_narrow_dtype(actual: Array, expected: Array) -> DType | None:
    narrow, wide = sorted((actual.dtype, expected.dtype), key=lambda dtype: dtype.itemsize)
    return narrow if wide == np.float64 and dtypes.is_narrow_float(narrow) else None


def _to_rows(actual: dict[Any, Any], expected: Value | Absent) -> tuple[Value, Value | Absent]:
    """A map of scalars, such as a classifier's probabilities, is one row in the order of its keys."""
    maps = [actual, expected] if isinstance(expected, dict) else [actual]
    sides: list[Any] = [[value for _, value in dtypes.sort_by_key(each)] for each in maps]
    if actual and all(isinstance(item, np.ndarray) and item.ndim == 0 for side in sides for item in side):
        sides = [np.stack(side)[None] for side in sides]
        if {side.dtype.name for side in sides} == {"float32", "float64"}:  # Python has only the one kind of float.
            sides = [side.astype(np.float64) for side in sides]
    return sides[0], sides[1] if len(sides) > 1 else ABSENT


def _describe_structure(value: Value) -> str:
    if isinstance(value, np.ndarray):
        return "a tensor"
    if isinstance(value, dict):
        return f"a map of {listing(sorted(map(str, value)), len(value))}"
    return "an empty optional" if value is None else f"a sequence of {len(value)}"
