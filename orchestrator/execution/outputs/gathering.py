"""Brings the outputs of the reference's groups back into the model's batch, with the model's padding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, PerSample, Values, index_parts, is_list_of_maps
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape, listing
from orchestrator.execution.batches.side_batch import GroupRow, SideBatch, has_rows
from orchestrator.execution.outputs.axes import Sighting, find_token_axes, spread_over
from orchestrator.tensors.plain.signature import TensorInfo
from orchestrator.tensors.plain.token_inputs import MASK
from orchestrator.tensors.sources import Source


class _Piece(NamedTuple):
    """A piece is a group's output, with the place of one sample in it."""

    value: Any
    row: int
    rows: int
    real: Array | None  # Which of the group's tokens are the sample's own.


def gather(places: Sequence[GroupRow], answer: Callable[[SideBatch], Values], batch: SideBatch) -> Values:
    """Return a `Gathered` for each output. `batch` is the model's."""
    pieces: dict[str, list[_Piece]] = {}
    for group, row in places:
        rows = group.samples.rows
        real = group.real[row] if group.real is not None and len(group.real) == rows else None
        for name, value in answer(group).items():
            pieces.setdefault(name, []).append(_Piece(value, row, rows, real))
    if unsteady := [name for name, each in pieces.items() if len(each) != len(places)]:
        raise DataError(f"only some of its batches have the output {listing(unsteady)}")
    return {name: Gathered(name, each, batch.real) for name, each in pieces.items()}


def read_by_sample(outputs: Values) -> Values:
    """Read and join outputs in which no axis counts tokens, even one that happens to be as long."""
    joined = {name: replace(x, real=None).join()[0] if isinstance(x, Gathered) else x for name, x in outputs.items()}
    return {name: x.read() if isinstance(x, Source) else x for name, x in joined.items()}


@dataclass(slots=True)
class Gathered:
    """It holds one output for a batch's samples, and is joined only once the model's shows which axes count tokens."""

    name: str
    pieces: list[_Piece]
    real: Array | None  # The token mask of the model's batch.

    def split_items(self) -> dict[Any, "Gathered"] | None:
        """Return its items, if it is a sequence or a map of tensors."""
        first = self.pieces[0].value
        if not isinstance(first, list | dict) or is_list_of_maps(first):
            return None
        if any(len(piece.value) != len(first) for piece in self.pieces):
            raise self._refuse("changes its length from batch to batch")
        return {
            key: Gathered(f"{self.name}.{key}", [x._replace(value=x.value[key]) for x in self.pieces], self.real)
            for key in index_parts(first)
        }

    def join(self, like: Any = None) -> tuple[Any, Any]:
        """Return the output, and where it isn't padding, as `Exclusions.unpadded` has that."""
        first = self.pieces[0].value
        if first is None:
            return None, None
        if self._has_an_item_for_each_sample(like):
            return PerSample(dtypes.get_item(piece.value, piece.row) for piece in self.pieces), None
        if (items := self.split_items()) is not None:
            others = index_parts(like)
            parts = {key: item.join(others.get(key)) for key, item in items.items()}
            values = {key: value for key, (value, _) in parts.items()}
            unpadded = [each for _, (_, each) in dtypes.sort_by_key(parts)]
            return values if isinstance(first, dict) else list(values.values()), unpadded
        pieces = [self._read(piece, like) for piece in self.pieces]
        if isinstance(first, list):
            return [piece.value[piece.row] for piece in pieces], None
        axes = self._find_token_axes(pieces, getattr(like, "shape", None))
        shapes = {tuple(n for axis, n in enumerate(x.value.shape) if axis and axis not in axes) for x in pieces}
        if len(shapes) > 1:
            hint = f", and no input {MASK!r} says which tokens are padding" if self.real is None else ""
            raise self._refuse(f"changes its shape from batch to batch{hint}")
        if not axes:
            return np.concatenate([piece.value[piece.row : piece.row + 1] for piece in pieces]), None
        return self._place(pieces, axes)

    @property
    def has_other_lengths(self) -> bool:
        """Tell whether a group is padded to another length, so that joining settles which of its axes count tokens."""
        return self.real is not None and any(
            x.real is not None and len(x.real) != self.real.shape[1] for x in self.pieces
        )

    def _has_an_item_for_each_sample(self, like: Any) -> bool:
        """A sequence of tensors doesn't: it is as long in any batch, and has a row for each sample in each item."""
        sized = [(like, len(self.pieces)), *((piece.value, piece.rows) for piece in self.pieces)]
        if not all(dtypes.count_items(value) == count for value, count in sized):
            return False
        lists = [value for value, _ in sized if isinstance(value, list) and not is_list_of_maps(value)]
        is_a_sequence = len(lists) == len(sized) and all(
            count == len(like) and has_rows(item, count) for value, count in sized for item in value
        )
        return bool(lists) and not is_a_sequence

    def _read(self, piece: _Piece, like: Any) -> _Piece:
        value = piece.value
        if isinstance(value, Source):
            value = value.read(TensorInfo.of(like if isinstance(like, np.ndarray) else None).replace_length(piece.rows))
        shape = (len(value),) if isinstance(value, list) else value.shape
        if shape[:1] != (piece.rows,):
            raise self._refuse(f"is {format_shape(shape)} for a batch of {piece.rows}, with no row for each sample")
        return piece._replace(value=value)

    def _find_token_axes(self, pieces: list[_Piece], wanted: tuple[int, ...] | None) -> tuple[int, ...]:
        sightings = [Sighting(x.value.shape, x.rows, len(x.real)) for x in pieces if x.real is not None]
        if self.real is None or not len(self.real) == len(sightings) == len(pieces):
            return ()
        rows, length = self.real.shape
        if wanted is None:  # Only the groups show their axes. If that misleads, the shape fails the case.
            shape, _, own_length = sightings[0]
            wanted = tuple(length if size == own_length else size for size in shape)
        return find_token_axes([*sightings, Sighting((rows, *wanted[1:]), rows, length)]) or ()

    def _place(self, pieces: list[_Piece], axes: tuple[int, ...]) -> tuple[Array, Array]:
        assert self.real is not None
        first, length = pieces[0].value, self.real.shape[1]
        shape = (len(pieces), *(length if axis in axes else first.shape[axis] for axis in range(1, first.ndim)))
        values = np.zeros(shape, first.dtype)

        def index(real: Array) -> tuple[Array, ...]:
            return np.ix_(*(real if axis in axes else np.arange(shape[axis]) for axis in range(1, axes[-1] + 1)))

        for row, (piece, real) in enumerate(zip(pieces, self.real, strict=True)):
            assert piece.real is not None
            if piece.real.sum() != real.sum():
                raise self._refuse(f"has {piece.real.sum()} tokens for a sample that has {real.sum()} in the model's")
            values[row][index(real)] = piece.value[piece.row][index(piece.real)]
        return values, spread_over(self.real, axes)

    def _refuse(self, why: str) -> DataError:
        return DataError(
            f"the reference's output {self.name!r} {why}, so its batches can't be joined; "
            "fix that in `postprocess`, or list it as `unchecked`"
        )
