"""`reference.batch`: the same samples in other batches, and their outputs back in the model's."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array, PerSample, Values, count_items, get_item, is_list_of_maps, sort_by_key
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape, listing
from orchestrator.datasets.base import DataBatch, Place
from orchestrator.execution.batches import padding
from orchestrator.tensors.plain.signature import TensorInfo
from orchestrator.tensors.plain.token_inputs import MASK
from orchestrator.tensors.sources import Source


def regrouped(
    batches: Iterable[tuple[DataBatch, DataBatch]], size: int | None, prepare: Callable[[DataBatch], None]
) -> Iterator[DataBatch]:
    """Takes each batch with the data that the reference starts from, and yields it once its samples have places.

    Without `size`, the batches keep their samples and only the padding changes.
    """
    waiting: deque[DataBatch] = deque()
    samples: deque[tuple[list[Place], padding.Sample]] = deque()

    def make_group(count: int) -> None:
        members = [samples.popleft() for _ in range(count)]
        group = padding.joined([sample for _, sample in members])
        group.may_be_filled |= size is not None
        prepare(group)
        real = padding.real_tokens(group)
        for row, (places, _) in enumerate(members):
            places.append(Place(group, row, None if real is None or len(real) != count else real[row]))

    for batch, source in batches:
        places: list[Place] = []
        samples.extend((places, sample) for sample in padding.samples_of(source))
        batch.for_reference = places if source.rows else source
        waiting.append(batch)
        while samples and len(samples) >= (size or 0):
            make_group(size or len(samples))
        while waiting and not (samples and samples[0][0] is waiting[0].for_reference):
            yield waiting.popleft()
    if samples:
        make_group(len(samples))
    yield from waiting


class Piece(NamedTuple):
    """A group's output, and what is known of one sample in it."""

    value: Any
    row: int
    rows: int
    real: Array | None


def gathered(places: Sequence[Place], run: Callable[[DataBatch], Values], batch: DataBatch) -> Values:
    pieces: dict[str, list[Piece]] = {}
    for group, row, real in places:
        for name, value in run(group).items():
            pieces.setdefault(name, []).append(Piece(value, row, group.rows, real))
    if unsteady := [name for name, each in pieces.items() if len(each) != len(places)]:
        raise DataError(f"only some of its batches have the output {listing(unsteady)}")
    in_the_models = padding.real_tokens(batch)
    return {name: Gathered(name, each, in_the_models) for name, each in pieces.items()}


@dataclass(slots=True)
class Gathered:
    """One output for a batch's samples. It is joined late: the model's shows which of its axes count tokens."""

    name: str
    pieces: list[Piece]
    real: Array | None  # Of the model's batch.

    def items(self) -> dict[Any, "Gathered"] | None:
        """If it is a sequence or a map of tensors."""
        first = self.pieces[0].value
        if not isinstance(first, list | dict) or is_list_of_maps(first):
            return None
        if any(len(piece.value) != len(first) for piece in self.pieces):
            raise self._unjoinable("changes its length from batch to batch")
        return {
            key: Gathered(f"{self.name}.{key}", [x._replace(value=x.value[key]) for x in self.pieces], self.real)
            for key in (first if isinstance(first, dict) else range(len(first)))
        }

    def joined(self, like: Any = None) -> tuple[Any, Any]:
        """With what isn't padding in it, as `Samples.unpadded` has it."""
        first = self.pieces[0].value
        if first is None:
            return None, None
        if self._has_an_item_for_each_sample(like):
            return PerSample(get_item(piece.value, piece.row) for piece in self.pieces), None
        if (items := self.items()) is not None:
            others = dict(enumerate(like)) if isinstance(like, list) else like if isinstance(like, dict) else {}
            parts = {key: item.joined(others.get(key)) for key, item in items.items()}
            values = {key: value for key, (value, _) in parts.items()}
            unpadded = [each for _, (_, each) in sort_by_key(parts)]
            return values if isinstance(first, dict) else list(values.values()), unpadded
        pieces = [self._read(piece, like) for piece in self.pieces]
        if isinstance(first, list):
            return [piece.value[piece.row] for piece in pieces], None
        axes = self._token_axes(pieces, getattr(like, "shape", None))
        shapes = {tuple(n for axis, n in enumerate(x.value.shape) if axis and axis not in axes) for x in pieces}
        if len(shapes) > 1:
            hint = f", and no input {MASK!r} says which tokens are padding" if self.real is None else ""
            raise self._unjoinable(f"changes its shape from batch to batch{hint}")
        if not axes:
            return np.concatenate([piece.value[piece.row : piece.row + 1] for piece in pieces]), None
        return self._placed(pieces, axes)

    def _has_an_item_for_each_sample(self, like: Any) -> bool:
        """As opposed to a sequence of tensors, which is as long in any batch, and has a row for each sample in each."""
        sized = [(like, len(self.pieces)), *((piece.value, piece.rows) for piece in self.pieces)]
        if not all(count_items(value) == count for value, count in sized):
            return False
        lists = [value for value, _ in sized if isinstance(value, list) and not is_list_of_maps(value)]
        is_a_sequence = len(lists) == len(sized) and all(
            count == len(like) and padding.has_rows(item, count) for value, count in sized for item in value
        )
        return bool(lists) and not is_a_sequence

    def _read(self, piece: Piece, like: Any) -> Piece:
        value = piece.value
        if isinstance(value, Source):
            value = value.read(TensorInfo.of(like if isinstance(like, np.ndarray) else None).with_length(piece.rows))
        shape = (len(value),) if isinstance(value, list) else value.shape
        if shape[:1] != (piece.rows,):
            raise self._unjoinable(f"is {format_shape(shape)} for a batch of {piece.rows}, with no row for each sample")
        return piece._replace(value=value)

    def _token_axes(self, pieces: list[Piece], wanted: tuple[int, ...] | None) -> list[int]:
        lengths = [-1 if piece.real is None else len(piece.real) for piece in pieces]
        if self.real is None or len(self.real) != len(pieces):
            return []
        rank, length = pieces[0].value.ndim, self.real.shape[1]
        axes = [
            axis
            for axis in range(1, rank)
            if all(piece.value.shape[axis : axis + 1] == (own,) for piece, own in zip(pieces, lengths, strict=True))
            and (wanted is None or wanted[axis : axis + 1] == (length,))
        ]
        if set(lengths) == {length}:  # A size may equal the length by chance, so leave out only the usual axis.
            return [axis for axis in axes if axis == 1 and rank > 2]
        return axes

    def _placed(self, pieces: list[Piece], axes: list[int]) -> tuple[Array, Array]:
        assert self.real is not None
        first, length = pieces[0].value, self.real.shape[1]
        shape = (len(pieces), *(length if axis in axes else first.shape[axis] for axis in range(1, first.ndim)))
        values, unpadded = np.zeros(shape, first.dtype), np.zeros(shape[: axes[-1] + 1], bool)

        def index(real: Array) -> tuple[Array, ...]:
            return np.ix_(*(real if axis in axes else np.arange(shape[axis]) for axis in range(1, axes[-1] + 1)))

        for row, (piece, real) in enumerate(zip(pieces, self.real, strict=True)):
            assert piece.real is not None
            if piece.real.sum() != real.sum():
                raise self._unjoinable(
                    f"has {piece.real.sum()} tokens for a sample that has {real.sum()} in the model's"
                )
            values[row][index(real)] = piece.value[piece.row][index(piece.real)]
            unpadded[row][index(real)] = True
        return values, unpadded

    def _unjoinable(self, why: str) -> DataError:
        return DataError(
            f"the reference's output {self.name!r} {why}, so its batches can't be joined; "
            "fix that in `postprocess`, or list it as `unchecked`"
        )
