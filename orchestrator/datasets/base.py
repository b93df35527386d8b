"""Every dataset format derives from `Dataset`."""

import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
from pydantic import Field

from orchestrator.common.dtypes import Labels, Values, count_items
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape, listing, plural
from orchestrator.datasets.batches import DataBatch, InputForm, Samples, count_rows
from orchestrator.specs.fields import BatchSize, Count
from orchestrator.specs.tensor_specs import Spec
from orchestrator.tensors.from_specs import Opener, find_untyped
from orchestrator.tensors.plain import uneven
from orchestrator.tensors.plain.signature import TensorInfo
from orchestrator.tensors.sources import Source, Unread

T = TypeVar("T")


@dataclass(slots=True)
class Item:
    """This is an entry of a format whose entries have a batch axis of their own."""

    inputs: dict[str, Source]
    expected: dict[str, Source] | None = None
    labels: Labels | None = None


class Dataset(Spec):
    batch: BatchSize = Field(1, description="Samples fed to the model at once.")
    limit: Count | None = Field(None, description="Use only this many samples, from the start.")

    # Of `expected` and `labels`, the format's own files always hold the first of these, and may hold the second.
    always_holds: ClassVar[tuple[str, ...]] = ()
    may_hold: ClassVar[tuple[str, ...]] = ()
    leaves_padding_out: ClassVar[bool] = False
    is_for_a_decoder: ClassVar[bool] = False  # It is judged by the logits for each of its tokens.
    is_running_text: ClassVar[bool] = False

    @abstractmethod
    def batches(self, opener: Opener) -> Iterator[DataBatch]: ...

    def states(self) -> set[str]:
        """Return which of `expected` and `labels` the suite itself asks for, by the format or by a key of that name."""
        return {*self.always_holds, *(key for key in ("expected", "labels") if getattr(self, key, None) is not None)}

    @property
    def has_processor(self) -> bool:
        return False

    def files_within(self) -> Iterator[Path]:
        """Yield the files that its own files name, and no key does."""
        return iter(())

    def state_token_axis(self, output: str, shape: tuple[int, ...], class_axis: int) -> int | None:
        """Return the axis on which this output must have its tokens, if it is what the dataset's task asks for."""
        return None

    def _cap(self, count: int) -> int:
        return min(count, self.limit or count)

    def _cut_into_batches(self, samples: Iterable[T]) -> Iterator[list[T]]:
        return self._cut_rows(itertools.islice(samples, self.limit))

    def _cut_rows(self, rows: Iterable[T]) -> Iterator[list[T]]:
        remaining = iter(rows)
        while batch := list(itertools.islice(remaining, self.batch)):
            yield batch

    def _join_items(self, items: Iterable[Item], opener: Opener, total: int | None = None) -> Iterator[DataBatch]:
        for batch in self._cut_into_batches(items):
            first = batch[0]
            if any(_list_names(item) != _list_names(first) for item in batch):
                raise DataError("the entries of one batch hold different tensors; use `batch: 1`")
            read = [opener.read_inputs(item.inputs) for item in batch]
            given = (item.labels for item in batch if item.labels is not None)
            labels = [np.atleast_1d(each) if isinstance(each, np.ndarray) else each for each in given]
            if len(labels) > 1:
                _require_aligned(read, labels)
            inputs = {name: _join([each[name] for each in read]) for name in first.inputs}
            samples = Samples(count_rows(inputs, len(batch)), len(batch), total and self._cap(total))
            yield DataBatch(
                inputs,
                samples._replace(labels=_join(labels) if labels else None),
                InputForm(adaptable=find_untyped(first.inputs)),
                {name: _join_expected(batch, name) for name in first.expected or ()} or None,
            )


def find_other_axis(shape: tuple[int, ...], class_axis: int) -> int | None:
    """Return the axis that counts neither samples nor classes, if there is just one."""
    return {1: 2, 2: 1}.get(class_axis % 3) if len(shape) == 3 else None


def _list_names(item: Item) -> tuple[object, ...]:
    return set(item.inputs), set(item.expected or ()), item.labels is None


def _require_aligned(inputs: list[Values], labels: list[Labels]) -> None:
    """Refuse uneven labels. Once joined, a label too few in one entry and one too many in the next would add up."""
    rows = [count_rows(each) for each in inputs]
    first = next((i for i, count in enumerate(rows) if count), 0)  # An empty entry sets no ratio.
    for count, own in zip(rows, labels, strict=True):
        if len(own) * rows[first] != len(labels[first]) * count:
            raise DataError(
                f"one entry has {plural(len(labels[first]), 'label')} for {plural(rows[first], 'sample')}, "
                f"and another {len(own):,} for {count:,}"
            )


def _join_expected(batch: list[Item], name: str) -> Unread:
    sources = [item.expected[name] for item in batch if item.expected]

    def read(like: TensorInfo) -> Any:
        like = like.replace_length(None) if len(batch) > 1 else like
        parts = [source.read(like) for source in sources]
        # An output that is a list for a batch of several entries has an item for each sample.
        return uneven.list_samples(parts) if like.container == "sequence" and len(parts) > 1 else _join(parts)

    return Unread(sources[0], read)


def _join(values: list[Any]) -> Any:
    if len(values) == 1:
        return values[0]
    if None in map(count_items, values):
        shapes = listing(dict.fromkeys(format_shape(getattr(value, "shape", "?")) for value in values), 4)
        raise DataError(f"entries of the shapes {shapes} can't be joined into a batch; use `batch: 1`")
    return uneven.join_batches(values)
