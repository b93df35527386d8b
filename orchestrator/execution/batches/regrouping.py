"""Takes batches apart into rows without their padding, and joins rows into batches of another size or length."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array, PerSample
from orchestrator.common.errors import DataError
from orchestrator.datasets.batches import Padding
from orchestrator.execution.batches.side_batch import CaseBatch, GroupRow, SideBatch
from orchestrator.execution.batches.token_mask import find_token_axis, select_token_inputs
from orchestrator.tensors.plain import uneven
from orchestrator.tensors.plain.token_inputs import IDS

_ADDITIVE_PADDING = -10_000  # As BERT has it, and float16 can hold it.


class Row(NamedTuple):
    batch: SideBatch
    at: int  # Its place in the batch.
    tokens: slice  # From its first real token to its last.

    @property
    def length(self) -> int:
        return int(self.tokens.stop - self.tokens.start)

    def shorten(self, length: int) -> "Row":
        return self._replace(tokens=slice(self.tokens.start, self.tokens.start + length))

    def get_input(self, name: str) -> Any:
        value = self.batch.inputs[name]
        return value[self.at][None] if isinstance(value, PerSample) else value[self.at : self.at + 1]


def split_rows(batch: SideBatch) -> list[Row]:
    if (real := batch.real) is None or not real.size:
        return [Row(batch, row, slice(None)) for row in range(batch.rows)]
    starts, ends = real.argmax(axis=1), real.shape[1] - real[:, ::-1].argmax(axis=1)
    return [Row(batch, row, slice(starts[row], ends[row])) for row in range(len(real))]


def join_rows(rows: Sequence[Row], length: int | None = None) -> SideBatch:
    """Make one batch of them, padded to `length` or to the longest."""
    first = rows[0].batch
    columns = {name: [row.get_input(name) for row in rows] for name in first.list_row_inputs()}
    masks, real = [row.batch.real[row.at][None] for row in rows if row.batch.real is not None], None
    if len(masks) == len(rows):
        padding = _find_padding(rows)

        def pad(parts: list[Array], value: Any, axis: int = 1) -> list[Array]:
            texts = [part.swapaxes(1, axis)[:, row.tokens] for part, row in zip(parts, rows, strict=True)]
            width = length or max(text.shape[1] for text in texts)
            return [_pad(text, width, value, on_left=padding.on_left).swapaxes(1, axis) for text in texts]

        real = np.concatenate(pad(masks, False))
        for name, parts in columns.items():
            if axis := find_token_axis(first.inputs[name], first.real):
                columns[name] = pad(parts, padding.values.get(name, 0), axis)
    fields = "names", "details", "prompts", "photos", "originals", "scored_tokens"
    known: dict[str, Any] = {field: _collect(rows, field) for field in fields}
    return first._replace(
        inputs=first.inputs | {name: uneven.join_batches(parts) for name, parts in columns.items()},
        samples=first.samples._replace(rows=len(rows), finished=len(rows), **known),
        real=real,
    )


def pad_to(batch: SideBatch, length: int | None) -> SideBatch:
    """Pad a tokenizer's tensors to a model's fixed length. Nothing says what other data is to be padded with."""
    real, padding, samples = batch.real, batch.form.padding, batch.samples
    if length is None or padding is None or real is None or IDS not in batch.inputs:
        return batch
    counts = real.sum(axis=1)
    if counts.max() > length:
        raise DataError(
            f"{samples.quote(int(counts.argmax()))} has {counts.max()} tokens, and input {IDS!r} takes {length}; "
            f"`{padding.length_key}: {length}` in `dataset` cuts texts to that"
        )
    if real.shape[1] == length:
        return batch
    if batch.mask_name not in batch.inputs:  # A hook dropped it, and a check may still name it as its `mask`.
        form = batch.form._replace(optional=batch.form.optional | {batch.mask_name})
        batch = batch._replace(inputs=batch.inputs | {batch.mask_name: real.astype(np.int64)}, form=form)
    if samples.unlabelled is not None and getattr(samples.labels, "shape", None) == real.shape:
        labels = _pad(np.asarray(samples.labels)[:, :length], length, samples.unlabelled, on_left=False)
        samples = samples._replace(labels=labels)
    return join_rows(split_rows(batch), length)._replace(samples=samples)


def _pad(text: Array, width: int, value: Any, *, on_left: bool) -> Array:
    padding = np.full((len(text), width - text.shape[1], *text.shape[2:]), value, text.dtype)
    return np.concatenate([padding, text] if on_left else [text, padding], axis=1)


def _find_padding(rows: Sequence[Row]) -> Padding:
    """Go by the tokenizer, and otherwise by the padding that the rows came with."""
    first, seen = rows[0].batch, Padding({})
    for batch, at, tokens in rows:
        if batch.real is not None and batch.real.size and (tokens.start or not batch.real[at, -1]):
            edge = 0 if tokens.start else -1
            values = {name: x[at, edge] for name, x in select_token_inputs(batch.inputs, batch.real).items()}
            seen = Padding(values, on_left=bool(tokens.start))
            break
    mask, padding = first.inputs.get(first.mask_name), first.form.padding or seen
    additive = {first.mask_name: _ADDITIVE_PADDING} if mask is not None and not mask[first.real].any() else {}
    return padding._replace(values={**additive, **seen.values, **padding.values})


def _collect(rows: Sequence[Row], field: str) -> list[Any] | None:
    """Return each row's item of one of the samples' sequences, if all have one."""
    pairs = [(getattr(row.batch.samples, field) or (), row.at) for row in rows]
    return [items[index] for items, index in pairs] if all(index < len(items) for items, index in pairs) else None


def regroup(
    batches: Iterable[tuple[CaseBatch, SideBatch]], size: int | None, prepare: Callable[[SideBatch], SideBatch]
) -> Iterator[CaseBatch]:
    """Take each batch with the data that the reference starts from, and yield it once its samples are in groups.

    Without `size`, each batch makes one group, and only its padding changes.
    """
    waiting: deque[tuple[CaseBatch, SideBatch]] = deque()
    rows: deque[Row] = deque()
    placed: deque[GroupRow] = deque()

    def make_group(count: int) -> None:
        group = join_rows([rows.popleft() for _ in range(count)])
        if group.form.processing and group.samples.originals:
            inputs, form = group.form.processing.prepare(group.samples.originals)
            group = group._replace(form=form).replace_inputs(inputs)
        group = prepare(group._replace(may_be_filled=group.may_be_filled or size is not None))
        placed.extend(GroupRow(group, row) for row in range(count))

    def release() -> Iterator[CaseBatch]:
        while waiting and waiting[0][1].rows <= len(placed):
            batch, start = waiting.popleft()
            yield batch._replace(for_reference=[placed.popleft() for _ in range(start.rows)] or start)

    for batch, start in batches:
        waiting.append((batch, start))
        rows.extend(split_rows(start))
        while rows and len(rows) >= (size or 0):
            make_group(size or len(rows))
        yield from release()
    if rows:
        make_group(len(rows))
    yield from release()
