"""What every dataset format has in common."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from pydantic import Field

from orchestrator.common.dtypes import Array, Labels, PerSample, Values, count_items
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape, listing, plural
from orchestrator.datasets.text.vocabulary import Vocabulary
from orchestrator.specs.fields import Count
from orchestrator.specs.tensor_specs import Spec
from orchestrator.tensors.from_specs import Opener, find_untyped
from orchestrator.tensors.plain import uneven
from orchestrator.tensors.plain.signature import TensorInfo
from orchestrator.tensors.sources import Source, Unread

T = TypeVar("T")


class Padding(NamedTuple):
    """How a tokenizer pads."""

    values: Mapping[str, Any]  # By input; 0 for any other.
    on_left: bool = False
    has_token: bool = True  # Otherwise the id is that of some word.
    length_key: str = "max_length"  # The dataset's, which cuts its texts.


class Picture(NamedTuple):
    """An input that holds images, which each side takes in its own form."""

    name: str
    grey_axis: int | None  # Of a lone channel.
    is_unit_range: bool  # Its values are bytes over 255.


class Place(NamedTuple):
    """Of a sample, among the reference's own batches."""

    batch: "DataBatch"
    row: int
    real: Array | None  # Which of that batch's tokens are this sample's own.


class Window(NamedTuple):
    """A row that shows a question with a part of its passage."""

    context: str  # The whole passage.
    first: int  # Where the part starts, among the row's tokens.
    offsets: Sequence[tuple[int, int]]  # In the passage, for each token of the part.
    tokens: int  # In the row, without padding.
    is_last: bool  # Of this question.
    may_be_empty: bool  # Some questions of the dataset have no answer.


@dataclass(slots=True)
class DataBatch:
    """One batch, as the data gives it."""

    inputs: Values
    expected: dict[str, Unread] | None = None
    also_expected: dict[str, Unread] | None = None  # The dataset's own, where the case states `expected` too.
    labels: Labels | None = None
    unlabelled: int | None = None  # Where labels go by token: the one for a token that has none.
    classes: Mapping[int, str] | None = None  # Their names.
    texts: Sequence[str] | None = None  # What each row is called.
    details: Sequence[dict[str, Any]] | None = None  # What else is known of each, for hooks.
    photos: Sequence[Callable[..., Array]] | None = None  # Each reads its row's image, for a report.
    windows: Sequence[Window] | None = None  # Where a sample may take several rows.
    adaptable: frozenset[str] = frozenset()  # Inputs that came without a dtype.
    optional: frozenset[str] = frozenset()  # Inputs that nobody asked for by name, so that no side need take them.
    labels_are_optional: bool = False  # Likewise, no check need read them.
    samples: int = 1
    total: int | None = None  # Samples in the dataset, where that is known.
    padding: Padding | None = None
    vocabulary: Vocabulary | None = None
    picture: Picture | None = None
    constants: frozenset[str] = frozenset()  # Inputs whose first axis doesn't count samples, whatever its size.
    may_be_filled: bool = False  # Up to a model's fixed size.
    raw: "DataBatch | None" = None  # Before `preprocess`.
    for_reference: "DataBatch | list[Place] | None" = None  # Where the reference doesn't take it as it is.
    rows: int = field(init=False)  # Along the first input's first axis, as the dataset gave it.

    def __post_init__(self) -> None:
        self.rows = rows_in(self.inputs, self.samples)

    def input_named(self, name: str) -> Any:
        """After `preprocess` or, failing that, before. None if there is no such input."""
        return self.inputs.get(name, self.raw and self.raw.inputs.get(name))


@dataclass(slots=True)
class Item:
    """An entry of a format whose entries have a batch axis of their own."""

    inputs: dict[str, Source]
    expected: dict[str, Source] | None = None
    labels: Labels | None = None


class Dataset(Spec):
    batch: Count = Field(1, description="Samples fed to the model at once.")
    limit: Count | None = Field(None, description="Use only this many samples, from the start.")

    leaves_padding_out: ClassVar[bool] = False
    is_running_text: ClassVar[bool] = False  # For a language model to predict.

    @abstractmethod
    def batches(self, opener: Opener) -> Iterator[DataBatch]: ...

    @abstractmethod
    def may_provide(self) -> set[str]:
        """Which of `expected` and `labels` its batches may have."""

    def states(self) -> set[str]:
        """Which of those the suite itself asks for."""
        return self.may_provide()

    def files_within(self) -> Iterator[Path]:
        """Those that its own files name, and no key does."""
        return iter(())

    def _given(self, **keys: object) -> set[str]:
        return {key for key, value in keys.items() if value is not None}

    def _capped(self, count: int) -> int:
        return min(count, self.limit or count)

    def _batched(self, samples: Iterable[T]) -> Iterator[list[T]]:
        remaining = itertools.islice(samples, self.limit)
        while batch := list(itertools.islice(remaining, self.batch)):
            yield batch

    def _joined(self, items: Iterable[Item], opener: Opener, total: int | None = None) -> Iterator[DataBatch]:
        for batch in self._batched(items):
            first = batch[0]
            if any(_keys(item) != _keys(first) for item in batch):
                raise DataError("the entries of one batch hold different tensors; use `batch: 1`")
            read = [opener.read_inputs(item.inputs) for item in batch]
            labels = [_with_an_axis(item.labels) for item in batch if item.labels is not None]
            if len(labels) > 1:
                _require_aligned(read, labels)
            yield DataBatch(
                inputs={name: _join([each[name] for each in read]) for name in first.inputs},
                expected={name: _joined_expected(batch, name) for name in first.expected or ()} or None,
                labels=_join(labels) if labels else None,
                adaptable=find_untyped(first.inputs),
                samples=len(batch),
                total=total and self._capped(total),
            )


def rows_in(inputs: Values, default: int = 1) -> int:
    first = next(iter(inputs.values()), None)
    shape = (len(first),) if isinstance(first, PerSample) else getattr(first, "shape", ())
    return shape[0] if shape else default


def _with_an_axis(labels: Labels) -> Labels:
    return np.atleast_1d(labels) if isinstance(labels, np.ndarray) else labels


def _keys(item: Item) -> tuple[object, ...]:
    return set(item.inputs), set(item.expected or ()), item.labels is None


def _require_aligned(inputs: list[Values], labels: list[Labels]) -> None:
    """Once joined, a label too few in one entry and one too many in the next would add up."""
    rows = [rows_in(each) for each in inputs]
    first = next((i for i, count in enumerate(rows) if count), 0)  # An empty entry sets no ratio.
    for count, own in zip(rows, labels, strict=True):
        if len(own) * rows[first] != len(labels[first]) * count:
            raise DataError(
                f"one entry has {plural(len(labels[first]), 'label')} for {plural(rows[first], 'sample')}, "
                f"and another {len(own):,} for {count:,}"
            )


def _joined_expected(batch: list[Item], name: str) -> Unread:
    sources = [item.expected[name] for item in batch if item.expected]

    def read(like: TensorInfo) -> Any:
        like = like.with_length(None) if len(batch) > 1 else like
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
