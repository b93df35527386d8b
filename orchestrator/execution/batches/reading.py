"""A case's batches: its dataset's, or one of its `inputs`, each with its part of `expected` and `labels`."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from orchestrator.common.dtypes import Value
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice, warning
from orchestrator.common.wording import plural
from orchestrator.datasets.base import DataBatch
from orchestrator.execution.batches import hooks
from orchestrator.execution.checking.first_answer import FEWEST_DIFFERENT
from orchestrator.execution.checking.modes import mode_of
from orchestrator.plan.plans import Plan
from orchestrator.tensors.from_specs import Opener, find_untyped
from orchestrator.tensors.generators import Synthetic
from orchestrator.tensors.labels import as_labels, infer_label_info, read_labels
from orchestrator.tensors.plain.signature import TensorInfo
from orchestrator.tensors.sources import Source, Unread

_ENDLESS = 2**62


def batches_of(plan: Plan, opener: Opener, to_use_up: list["Cutter"]) -> Iterator[DataBatch]:
    """The case's batches, with its own `expected` and `labels` cut to match where it has a dataset.

    Their cutters are added to `to_use_up`, all of which must end where the dataset does. A `limit` empties it.
    """
    expected = None if plan.expected is None else opener.tensors(plan.expected, "expected")
    labels = None if plan.labels is None else opener.tensor(plan.labels, "labels", "labels")
    needs_details = hooks.any_takes_samples(plan)
    if plan.dataset is None:
        inputs = {} if plan.inputs is None else opener.inputs(plan.inputs)
        batch = DataBatch(
            opener.read_inputs(inputs),
            expected={name: Unread.whole(source) for name, source in expected.items()} if expected else None,
            labels=read_labels(labels) if labels else None,
            adaptable=find_untyped(inputs),
        )
        if needs_details:
            batch.details = _details_of(batch, 0)
        yield batch
        return
    cutters = {name: Cutter(source) for name, source in (expected or {}).items()}
    label_cutter = Cutter(labels) if labels else None
    to_use_up += [*cutters.values(), *([label_cutter] if label_cutter else [])]
    labels_like = infer_label_info(labels) if labels else None
    seen = full = 0
    classes: set[int] | None = set()
    for batch in plan.dataset.batches(opener):
        if cutters:
            batch.also_expected = batch.expected
            batch.expected = {name: cutter.next_rows(batch) for name, cutter in cutters.items()}
        if label_cutter and labels_like:
            if batch.labels is not None and not (batch.labels_are_optional or seen):
                opener.notices.append(warning("the dataset's labels give way to the case's", Code.UNUSED_LABELS))
            batch.labels = as_labels(label_cutter.next_rows(batch).read(labels_like), label_cutter.source)
            batch.labels_are_optional = False
        if needs_details:
            batch.details = _details_of(batch, seen)
        seen += max(batch.samples, batch.rows)
        entries = batch.rows if batch.windows else max(batch.samples, 1)
        full = max(full, batch.rows * plan.dataset.batch // entries)
        batch.may_be_filled = batch.rows < full
        classes = _classes_with(batch, classes)
        yield batch
    if not seen:
        raise DataError("the dataset holds no samples")
    if plan.dataset.limit is not None and seen >= plan.dataset.limit:
        to_use_up.clear()
        if classes and len(classes) == 1 and seen >= FEWEST_DIFFERENT and _scores_by_labels(plan):
            text = f"`limit` leaves only samples of class {min(classes)}, so one constant answer would pass"
            opener.notices.append(Notice(f"{text}; raise it, or mix the samples", Code.CONSTANT_PASS))


def _classes_with(batch: DataBatch, so_far: set[int] | None) -> set[int] | None:
    """Return the classes that the labels have held, or None once they are anything but one and the same class."""
    labels = batch.labels
    if so_far is None or len(so_far) > 1 or not (isinstance(labels, np.ndarray) and labels.dtype.kind in "iu"):
        return None
    return so_far | set(labels.ravel().tolist()) if labels.size == batch.rows else None


def _scores_by_labels(plan: Plan) -> bool:
    return plan.compare is None or any(mode_of(spec).accepts_labels for spec in plan.compare)


def _details_of(batch: DataBatch, start: int) -> list[dict[str, Any]]:
    names = batch.texts or [f"sample {start + row}" for row in range(batch.rows)]
    return [{"name": name, **known} for name, known in zip(names, batch.details or [{}] * len(names), strict=True)]


class Cutter:
    """Hands out a tensor along its first axis: as much as each batch had inputs, whatever the model made of them."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._used = 0
        self._length: int | None = None

    def next_rows(self, batch: DataBatch) -> Unread:
        rows, self._used = slice(self._used, self._used + batch.rows), self._used + batch.rows
        return Unread(self.source, functools.partial(self._read, rows))

    def _read(self, rows: slice, like: TensorInfo) -> Value:
        if self._length is None:
            # A constant has no length of its own, and lasts as long as it is needed.
            endless = isinstance(self.source, Synthetic) and self.source.shape is None
            self._length = _ENDLESS if endless else self.source.length(like.with_length(None))
        if rows.stop > self._length:
            raise DataError(f"{self.source.label} ends after {plural(self._length, 'sample')}, before the dataset does")
        if self._length == _ENDLESS and like.shape is None:
            like = dataclasses.replace(like, shape=(None,))
        return self.source.read(like.with_length(self._length), rows)

    def require_all_used(self) -> None:
        if self._length not in (None, _ENDLESS, self._used):
            raise DataError(f"{self.source.label} has {self._length:,} samples, and the dataset only {self._used:,}")
