"""The tensors that a case states itself: `inputs`, `actual`, `expected` and `labels`."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator

import numpy as np

from orchestrator.data.datasets.base import Feed, Reader
from orchestrator.data.generators import Generated
from orchestrator.data.signature import TensorInfo
from orchestrator.data.sources import Source
from orchestrator.data.tensors import LABEL_DTYPE, Opener, read_labels, untyped
from orchestrator.dtypes import Value
from orchestrator.errors import DataError
from orchestrator.suite.case import Case
from orchestrator.wording import plural

_ENDLESS = 2**62


def feeds_of(case: Case, opener: Opener, others: Iterable["Cutter"] = ()) -> Iterator[Feed]:
    """The case's batches, with its own `expected` and `labels` cut to match where it has a dataset.

    Those, and the `others` that the caller cuts, must end where the dataset does.
    """
    expected = None if case.expected is None else opener.tensors(case.expected, "expected")
    labels = None if case.labels is None else opener.tensor(case.labels, "labels", "labels")
    if case.dataset is None:
        inputs = {} if case.inputs is None else opener.inputs(case.inputs)
        yield Feed(
            opener.read_inputs(inputs),
            expected={name: source.read for name, source in expected.items()} if expected else None,
            labels=read_labels(labels) if labels else None,
            adaptable=untyped(inputs),
        )
        return
    cutters = {name: Cutter(source) for name, source in (expected or {}).items()}
    label_cutter = Cutter(labels) if labels else None
    seen = 0
    for feed in case.dataset.feeds(opener):
        if cutters:
            feed.expected = {name: cutter.reader(feed) for name, cutter in cutters.items()}
        if label_cutter:
            feed.labels = np.asarray(label_cutter.reader(feed)(TensorInfo(dtype=LABEL_DTYPE)))
        seen += max(feed.samples, feed.rows)
        yield feed
    if not seen:
        raise DataError("the dataset holds no samples")
    if case.dataset.limit is None or seen < case.dataset.limit:
        for cutter in (*cutters.values(), *others, *([label_cutter] if label_cutter else [])):
            cutter.require_all_used()


class Cutter:
    """Hands out a tensor along its first axis: as much as each batch had inputs, whatever the model made of them."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._used = 0
        self._length: int | None = None

    def reader(self, feed: Feed) -> Reader:
        rows, self._used = slice(self._used, self._used + feed.rows), self._used + feed.rows
        return functools.partial(self._read, rows)

    def _read(self, rows: slice, like: TensorInfo) -> Value:
        if self._length is None:
            # A constant has no length of its own, and lasts as long as it is needed.
            endless = isinstance(self.source, Generated) and self.source.shape is None
            self._length = _ENDLESS if endless else self.source.length(like.with_length(None))
        if rows.stop > self._length:
            raise DataError(f"{self.source.label} ends after {plural(self._length, 'sample')}, before the dataset does")
        if self._length == _ENDLESS and like.shape is None:
            like = dataclasses.replace(like, shape=(None,))
        return self.source.read(like.with_length(self._length), rows)

    def require_all_used(self) -> None:
        if self._length not in (None, _ENDLESS, self._used):
            raise DataError(f"{self.source.label} has {self._length:,} samples, and the dataset only {self._used:,}")
