"""Reads a case's batches: its dataset's, or one of its `inputs`, each with its part of the stored tensors."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from orchestrator.common.dtypes import Value, Values
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, warning
from orchestrator.common.wording import plural
from orchestrator.datasets.batches import DataBatch, InputForm, Samples, count_rows
from orchestrator.datasets.formats import AnyDataset
from orchestrator.execution.batches import hooks
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch
from orchestrator.execution.batches.trial_inputs import TrialInputs
from orchestrator.execution.job import Job
from orchestrator.records.sweeps import Trial
from orchestrator.tensors.from_specs import Opener, find_layouts, find_untyped
from orchestrator.tensors.generators import Synthetic
from orchestrator.tensors.labels import as_labels, infer_label_info, read_labels
from orchestrator.tensors.plain.signature import UNKNOWN, TensorInfo
from orchestrator.tensors.sources import Source, Unread

_ENDLESS = 2**62
_LABELS_GIVE_WAY = warning("the dataset's labels give way to the case's", Code.UNUSED_LABELS)


class BatchReader:
    """The case's own `actual`, `expected` and `labels` are cut to match its dataset, and must end where that does."""

    def __init__(self, job: Job, opener: Opener, select_labels: Callable[[Samples], Samples]) -> None:
        self._job, self._opener, self._select_labels, plan = job, opener, select_labels, job.plan
        self._actual = {} if plan.actual is None else opener.open_tensors(plan.actual, "actual")
        self._expected = {} if plan.expected is None else opener.open_tensors(plan.expected, "expected")
        self._labels = None if plan.labels is None else opener.open_tensor(plan.labels, "labels", "labels")
        self._needs_details = hooks.any_takes_samples(plan)
        self._to_use_up: list[_Cutter] = []
        self._seen, self.notices = 0, opener.notices

    def read(self) -> Iterable[CaseBatch]:
        """Return the batches as they are read, the same for both sides."""
        dataset, sweep = self._job.plan.dataset, self._job.plan.sweep
        if sweep is None:
            return self._read_dataset(dataset) if dataset else [self._read_inputs()]
        if sweep.only is None:
            raise DataError("this command takes one set of inputs, and a `sweep` has many; give it a case without one")
        return [self.build_trial(sweep.only, self.trial_inputs.make(sweep.only))]

    @functools.cached_property
    def trial_inputs(self) -> TrialInputs:
        plan = self._job.plan
        assert plan.sweep is not None and isinstance(plan.inputs, dict)
        return TrialInputs(plan.sweep, plan.inputs, self._opener)

    def build_trial(self, trial: Trial, inputs: Values) -> CaseBatch:
        data = DataBatch(inputs, Samples(count_rows(inputs)), self.trial_inputs.describe_form(trial))
        batch = self._build_batch(data, {}, {name: Unread.whole(source) for name, source in self._expected.items()})
        guarded = batch.as_read._replace(guarding=self.trial_inputs.choose_guarding(trial))
        return batch._replace(as_read=guarded, for_model=guarded, for_reference=guarded)

    def require_all_used(self) -> None:
        """Call it once the last batch has been run, since stored outputs are read only then."""
        for cutter in self._to_use_up:
            cutter.require_all_used()

    def _read_inputs(self) -> CaseBatch:
        stated, opener = self._job.plan.inputs, self._opener
        sources = {} if stated is None else opener.open_inputs(stated)
        inputs = opener.read_inputs(sources)
        samples = Samples(count_rows(inputs), labels=read_labels(self._labels) if self._labels else None)
        data = DataBatch(inputs, samples, InputForm(adaptable=find_untyped(sources), layouts=find_layouts(sources)))
        actual = {name: Unread.whole(source) for name, source in self._actual.items()}
        return self._build_batch(data, actual, {name: Unread.whole(source) for name, source in self._expected.items()})

    def _read_dataset(self, dataset: AnyDataset) -> Iterator[CaseBatch]:
        actual = {name: _Cutter(source) for name, source in self._actual.items()}
        expected = {name: _Cutter(source) for name, source in self._expected.items()}
        labels = _Cutter(self._labels) if self._labels else None
        labels_like, full = infer_label_info(self._labels) if self._labels else UNKNOWN, 0
        for data in dataset.batches(self._opener):
            samples, self._job.total = data.samples, data.samples.total or 0
            if labels:
                if samples.labels is not None and not (samples.labels_are_optional or self._seen):
                    self._opener.notices.append(_LABELS_GIVE_WAY)
                stated = as_labels(labels.cut_next(samples.rows).read(labels_like), labels.source)
                data = data.replace_samples(labels=stated, labels_are_optional=False)
            entries = samples.rows if samples.are_parts else max(samples.finished, 1)
            full = max(full, samples.rows * dataset.batch // entries)
            parts = ({name: x.cut_next(samples.rows) for name, x in each.items()} for each in (actual, expected))
            yield self._build_batch(data, *parts, is_short=samples.rows < full)
            self._job.enter("reading data", "data")
        if not self._seen:
            raise DataError("the dataset holds no samples")
        # A `limit` on scattered groups leaves out rows in between, so stored ones could be out of step.
        has_gaps = samples.members and samples.members[-1].row >= self._seen
        if dataset.limit is None or (self._job.total if samples.members else self._seen) < dataset.limit or has_gaps:
            self._to_use_up = [*actual.values(), *expected.values(), *([labels] if labels else [])]

    def _build_batch(
        self, data: DataBatch, actual: dict[str, Unread], expected: dict[str, Unread], *, is_short: bool = False
    ) -> CaseBatch:
        samples = self._select_labels(data.samples)
        if self._needs_details:
            samples = samples._replace(details=_name_details(samples, self._seen))
        self._seen += max(samples.finished, samples.rows)
        own, also = (expected, data.expected) if expected else (data.expected, None)
        if own is None and samples.labels is None:
            self._warn_of_titles()
        rows = samples.choices.rows if samples.choices else samples
        as_read = SideBatch(data.inputs, rows, data.form, may_be_filled=is_short)
        return CaseBatch(as_read, as_read, as_read, own, also, actual, samples if samples.choices else None)

    def _warn_of_titles(self) -> None:
        """Lines that were taken for a table's title may have been samples, and only a fixed shape would show that."""
        for name, source in self._opener.titled_inputs.items():
            shape = self._opener.get_info(name).shape
            if shape is None or not all(isinstance(size, int) for size in shape):
                self._job.findings.notice(*source.doubt_titles())


def adopt_batches(job: Job, batches: Iterable[DataBatch]) -> Iterator[CaseBatch]:
    """Yield batches that a side needs on the way to its answers, and that have no part in the stored tensors."""
    assert job.plan.dataset is not None
    job.enter("reading data", "data")
    for data in batches:
        samples = data.samples._replace(details=_name_details(data.samples, 0))
        as_read = SideBatch(data.inputs, samples, data.form, may_be_filled=samples.rows < job.plan.dataset.batch)
        yield CaseBatch(as_read, as_read, as_read)
        job.enter("reading data", "data")


def _name_details(samples: Samples, start: int) -> list[dict[str, Any]]:
    names = samples.names or [f"sample {start + row}" for row in range(samples.rows)]
    return [{"name": name, **known} for name, known in zip(names, samples.details or [{}] * len(names), strict=True)]


class _Cutter:
    """It hands out a tensor along its first axis: as many rows as each batch had, whatever the model made of them."""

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
