"""A batch as prompts: padded on the left, so that every answer starts in the same column."""

import dataclasses

import numpy as np

from orchestrator.common.dtypes import PerSample
from orchestrator.common.errors import DataError
from orchestrator.common.wording import listing
from orchestrator.datasets.base import DataBatch
from orchestrator.datasets.text.tokenizer import padded
from orchestrator.execution.batches import padding
from orchestrator.execution.decoding.limits import called
from orchestrator.tensors.plain.signature import described
from orchestrator.tensors.plain.token_inputs import CACHE_POSITIONS, IDS, MASK, POSITIONS, TYPES


def tokens_of(batch: DataBatch) -> list[list[int]]:
    """Of each text, without its padding."""
    ids, real = batch.inputs.get(IDS), padding.real_tokens(batch)
    rows = list(batch.inputs[IDS]) if isinstance(ids, PerSample) or getattr(ids, "ndim", 0) == 2 else []
    if not rows or any(row.ndim != 1 or row.dtype.kind not in "iu" for row in rows):
        raise DataError(
            f"`generate` needs prompts as {IDS!r}, whole numbers of the shape [texts, tokens], and the data has "
            f"{listing(described(batch.inputs))}"
        )
    if real is None and MASK in batch.inputs:
        raise DataError(f"`generate` needs {MASK!r} in the shape of {IDS!r}")
    return [(row if real is None else row[real[i]]).tolist() for i, row in enumerate(rows)]


def as_prompts(batch: DataBatch) -> DataBatch:
    tokens = tokens_of(batch)
    if [] in tokens:
        raise DataError(f"the prompt {called(batch, tokens.index([]))} has no tokens, so there is nothing to continue")
    others = {name: value for name, value in batch.inputs.items() if name not in (IDS, MASK, TYPES)}
    for name, value in others.items():
        if name == POSITIONS or getattr(value, "shape", ())[:2] == getattr(batch.inputs[IDS], "shape", None):
            raise DataError(f"{name!r} has a value for each token, and `generate` can't supply those of new tokens")
    pad = batch.padding.values.get(IDS, 0) if batch.padding else 0
    inputs = {
        IDS: padded(tokens, pad, on_left=True),
        MASK: padded([[1] * len(each) for each in tokens], 0, on_left=True),
    }
    made = {IDS, MASK, TYPES, POSITIONS, CACHE_POSITIONS}
    return dataclasses.replace(batch, inputs=inputs | others, adaptable=batch.adaptable | made)


def stretched(batch: DataBatch, shape: list[int]) -> DataBatch:
    """Its prompts, each repeated or cut to fill this shape with no padding."""
    if len(shape) != 2:
        raise DataError(f"`shapes` must give {IDS!r} as [prompts, tokens]")
    tokens = tokens_of(prompts := as_prompts(batch))
    ids = np.array([np.resize(tokens[row % len(tokens)], shape[1]) for row in range(shape[0])])
    return dataclasses.replace(prompts, inputs=prompts.inputs | {IDS: ids, MASK: np.ones_like(ids)}, texts=None)
