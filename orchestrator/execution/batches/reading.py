"""Reads a case's batches: its dataset's, or one of its `inputs`, each with its part of `expected` and `labels`."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from orchestrator.common.dtypes import Value
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, warning
from orchestrator.common.wording import plural
from orchestrator.datasets.batches import DataBatch, InputForm, Samples, count_rows
from orchestrator.execution.batches import hooks
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch
from orchestrator.execution.job import Job
from orchestrator.plan.plans import Plan
from orchestrator.tensors.from_specs import Opener, find_untyped
from orchestrator.tensors.generators import Synthetic
from orchestrator.tensors.labels import as_labels, infer_label_info, read_labels
from orchestrator.tensors.plain.signature import UNKNOWN, TensorInfo
from orchestrator.tensors.sources import Source, Unread

_ENDLESS = 2**62


def read_batches(
    job: Job, opener: Opener, to_use_up: list["Cutter"], select_labels: Callable[[Samples], Samples]
) -> Iterator[CaseBatch]:
    """Yield the batches as they are read, the same for both sides.

    The case's own `expected` and `labels` are cut to match its dataset. Their cutters are added to `to_use_up`, all of
    which must end where the dataset does. A `limit` empties it.
    """
    plan, rows_before = job.plan, 0
    expected = None if plan.expected is None else opener.open_tensors(plan.expected, "expected")
    labels = None if plan.labels is None else opener.open_tensor(plan.labels, "labels", "labels")
    needs_details = hooks.any_takes_samples(plan)
    if plan.dataset is None:
        batches: Iterable[_Read] = [_Read(_read_inputs(plan, opener, expected, labels))]
    else:
        batches = _read_dataset(plan, opener, expected, labels, to_use_up)
    for data, also_expected, may_be_filled in batches:
        samples, job.total = select_labels(data.samples), data.samples.total or 0
        if needs_details:
            samples = samples._replace(details=_name_details(samples, rows_before))
        rows_before += max(samples.finished, samples.rows)
        if opener.titled_inputs and data.expected is None and samples.labels is None:
            _warn_of_titles(job, opener)
        as_read = SideBatch(data.inputs, samples, data.form, may_be_filled=may_be_filled)
        yield CaseBatch(as_read, as_read, as_read, data.expected, also_expected)
        job.enter("reading data", "data")


class _Read(NamedTuple):
    data: DataBatch
    also_expected: dict[str, Unread] | None = None
    is_short: bool = False


def _read_inputs(plan: Plan, opener: Opener, expected: dict[str, Source] | None, labels: Source | None) -> DataBatch:
    sources = {} if plan.inputs is None else opener.open_inputs(plan.inputs)
    inputs = opener.read_inputs(sources)
    return DataBatch(
        inputs,
        Samples(count_rows(inputs), labels=read_labels(labels) if labels else None),
        InputForm(adaptable=find_untyped(sources)),
        {name: Unread.whole(source) for name, source in expected.items()} if expected else None,
    )


def _read_dataset(
    plan: Plan, opener: Opener, expected: dict[str, Source] | None, labels: Source | None, to_use_up: list["Cutter"]
) -> Iterator[_Read]:
    assert plan.dataset is not None
    cutters = {name: Cutter(source) for name, source in (expected or {}).items()}
    label_cutter, labels_like = (Cutter(labels), infer_label_info(labels)) if labels else (None, UNKNOWN)
    to_use_up += [*cutters.values(), *([label_cutter] if label_cutter else [])]
    seen = full = 0
    for data in plan.dataset.batches(opener):
        samples, also_expected = data.samples, None
        if cutters:
            also_expected = data.expected
            data = data._replace(expected={name: cutter.cut_next(samples.rows) for name, cutter in cutters.items()})
        if label_cutter:
            if samples.labels is not None and not (samples.labels_are_optional or seen):
                opener.notices.append(warning("the dataset's labels give way to the case's", Code.UNUSED_LABELS))
            stated = as_labels(label_cutter.cut_next(samples.rows).read(labels_like), label_cutter.source)
            data = data.replace_samples(labels=stated, labels_are_optional=False)
        seen += max(samples.finished, samples.rows)
        entries = samples.rows if samples.windows else max(samples.finished, 1)
        full = max(full, samples.rows * plan.dataset.batch // entries)
        yield _Read(data, also_expected, is_short=samples.rows < full)
    if not seen:
        raise DataError("the dataset holds no samples")
    if plan.dataset.limit is not None and seen >= plan.dataset.limit:
        to_use_up.clear()


def _name_details(samples: Samples, start: int) -> list[dict[str, Any]]:
    names = samples.names or [f"sample {start + row}" for row in range(samples.rows)]
    return [{"name": name, **known} for name, known in zip(names, samples.details or [{}] * len(names), strict=True)]


def _warn_of_titles(job: Job, opener: Opener) -> None:
    """Lines that were taken for a table's title may have been samples, and only a fixed shape would show that."""
    for name, source in opener.titled_inputs.items():
        shape = opener.get_info(name).shape
        if shape is None or not all(isinstance(size, int) for size in shape):
            job.findings.notice(*source.doubt_titles())


class Cutter:
    """Hands out a tensor along its first axis: as much as each batch had inputs, whatever the model made of them."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._used = 0
        self._length: int | None = None

    def cut_next(self, count: int) -> Unread:
        rows, self._used = slice(self._used, self._used + count), self._used + count
        return Unread(self.source, functools.partial(self._read, rows))

    def _read(self, rows: slice, like: TensorInfo) -> Value:
        if self._length is None:
            # A constant has no length of its own, and lasts as long as it is needed.
            endless = isinstance(self.source, Synthetic) and self.source.shape is None
            self._length = _ENDLESS if endless else self.source.count_rows(like.replace_length(None))
        if rows.stop > self._length:
            raise DataError(f"{self.source.label} ends after {plural(self._length, 'sample')}, before the dataset does")
        if self._length == _ENDLESS and like.shape is None:
            like = dataclasses.replace(like, shape=(None,))
        return self.source.read(like.replace_length(self._length), rows)

    def require_all_used(self) -> None:
        if self._length not in (None, _ENDLESS, self._used):
            raise DataError(f"{self.source.label} has {self._length:,} samples, and the dataset only {self._used:,}")
