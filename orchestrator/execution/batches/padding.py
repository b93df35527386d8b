"""Texts of unequal length in one batch: where their real tokens lie, and how they are padded anew."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array, PerSample, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import shorten
from orchestrator.datasets.base import DataBatch, Padding, rows_in
from orchestrator.tensors.plain import uneven
from orchestrator.tensors.plain.token_inputs import IDS, MASK


class Sample(NamedTuple):
    """One row of a batch's inputs, without its padding."""

    batch: DataBatch
    row: int
    tokens: slice | None = None
    by_token: frozenset[str] = frozenset()  # The inputs that have a value for each token.

    def value_of(self, name: str) -> Any:
        value = self.batch.inputs[name]
        row = value[self.row][None] if isinstance(value, PerSample) else value[self.row : self.row + 1]
        return row[:, self.tokens] if name in self.by_token else row


def has_rows(value: object, rows: int) -> bool:
    return isinstance(value, np.ndarray) and value.shape[:1] == (rows,)


def by_sample(batch: DataBatch) -> list[str]:
    """The inputs that have a row for each sample. The others, such as a sample rate, are the same for all."""
    rows = rows_in(batch.inputs)
    return [
        name
        for name, value in batch.inputs.items()
        if isinstance(value, PerSample) or (has_rows(value, rows) and name not in batch.constants)
    ]


def real_tokens(batch: DataBatch) -> Array | None:
    """[samples, tokens], false at padding. A hook may have dropped the mask and kept its shape."""
    mask = batch.input_named(MASK)
    if not (isinstance(mask, np.ndarray) and mask.ndim == 2 and _by_token(batch.inputs, mask)):
        return None
    return np.asarray(mask != 0) if len(mask) == rows_in(batch.inputs) else None


def _by_token(inputs: Values, mask: Array) -> frozenset[str]:
    return frozenset(name for name, x in inputs.items() if isinstance(x, np.ndarray) and x.shape[:2] == mask.shape)


def positions(batch: DataBatch) -> Array | None:
    """Counted from each text's first real token."""
    real, ids = real_tokens(batch), batch.inputs.get(IDS)
    if real is None and isinstance(ids, np.ndarray) and ids.ndim == 2:
        real = np.ones(ids.shape, bool)
    if real is None or not real.size:
        return None
    return np.asarray(np.arange(real.shape[1]) - real.argmax(axis=1)[:, None], np.int64).clip(min=0)


def samples_of(batch: DataBatch) -> list[Sample]:
    if (real := real_tokens(batch)) is None or not real.size:
        return [Sample(batch, row) for row in range(rows_in(batch.inputs))]
    starts, ends = real.argmax(axis=1), real.shape[1] - real[:, ::-1].argmax(axis=1)
    by_token = _by_token(batch.inputs, real)
    return [Sample(batch, row, slice(starts[row], ends[row]), by_token) for row in range(len(real))]


def joined(samples: Sequence[Sample], length: int | None = None) -> DataBatch:
    """Padded to `length`, or to the longest of them."""
    first = samples[0].batch
    inputs, padding = dict(first.inputs), first.padding or _padding_seen_in(samples)
    for name in by_sample(first):
        rows = [sample.value_of(name) for sample in samples]
        if name in samples[0].by_token:
            width = length or max(row.shape[1] for row in rows)
            rows = [_padded(row, width, padding.values.get(name, 0), on_left=padding.on_left) for row in rows]
        inputs[name] = uneven.join_batches(rows)
    known = {field: _of_each(samples, field) for field in ("texts", "details", "photos")}
    return dataclasses.replace(first, inputs=inputs, samples=len(samples), raw=None, for_reference=None, **known)


def _of_each(samples: Sequence[Sample], field: str) -> Any:
    columns = [getattr(sample.batch, field) or () for sample in samples]
    pairs = list(zip(columns, samples, strict=True))
    return [column[sample.row] for column, sample in pairs] if all(len(c) > each.row for c, each in pairs) else None


def pad_to(batch: DataBatch, length: int | None) -> None:
    """Only a tokenizer's tensors, since only it says what to pad with."""
    if length is None or batch.padding is None or IDS not in batch.inputs or (real := real_tokens(batch)) is None:
        return
    counts = real.sum(axis=1)
    if counts.max() > length:
        longest = int(counts.argmax())
        text = repr(shorten(batch.texts[longest], 60)) if batch.texts and longest < len(batch.texts) else "a text"
        raise DataError(
            f"{text} has {counts[longest]} tokens, and input {IDS!r} takes {length}; "
            f"`{batch.padding.length_key}: {length}` in `dataset` cuts texts to that"
        )
    if real.shape[1] != length:
        if MASK not in batch.inputs:  # It must go on saying where the real tokens lie.
            batch.inputs, batch.optional = batch.inputs | {MASK: batch.input_named(MASK)}, batch.optional | {MASK}
        batch.inputs = joined(samples_of(batch), length).inputs
        if batch.unlabelled is not None and getattr(batch.labels, "shape", None) == real.shape:
            batch.labels = _padded(np.asarray(batch.labels)[:, :length], length, batch.unlabelled, on_left=False)


def _padded(row: Array, width: int, value: Any, *, on_left: bool) -> Array:
    filler = np.full((len(row), width - row.shape[1], *row.shape[2:]), value, row.dtype)
    return np.concatenate([filler, row] if on_left else [row, filler], axis=1)


def _padding_seen_in(samples: Sequence[Sample]) -> Padding:
    """For data that came padded already."""
    for batch, row, tokens, by_token in samples:
        if tokens and by_token:
            width = batch.inputs[min(by_token)].shape[1]
            if tokens.start > 0 or tokens.stop < width:
                at = 0 if tokens.start else -1
                return Padding({name: batch.inputs[name][row, at] for name in by_token}, on_left=at == 0)
    return Padding({})
