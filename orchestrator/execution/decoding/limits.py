"""Refuses texts that a language model can't take. Some runtimes would go on with zeros, or with nonsense."""

import contextlib
from collections.abc import Iterator

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.common.errors import CaseError, DataError, describe
from orchestrator.common.wording import shorten
from orchestrator.datasets.base import DataBatch
from orchestrator.execution.batches import padding
from orchestrator.runtimes.decoding.decoder import Limits
from orchestrator.tensors.plain.token_inputs import IDS


def ids_of(batch: DataBatch) -> Array | None:
    ids = batch.inputs.get(IDS)
    return ids if isinstance(ids, np.ndarray) and ids.ndim == 2 and ids.size and ids.dtype.kind in "iu" else None


def called(batch: DataBatch, row: int) -> str:
    return (
        repr(shorten(batch.texts[row], 60)) if batch.texts and row < len(batch.texts) else f"in row {row} of its batch"
    )


def require_within(limits: Limits, batch: DataBatch) -> None:
    if (ids := ids_of(batch)) is None:
        return
    real = padding.real_tokens(batch)
    lengths = np.full(len(ids), ids.shape[1]) if real is None else real.sum(axis=1)
    if limits.context and lengths.max() > limits.context:
        advice = f"; `{batch.padding.length_key}` in `dataset` cuts texts" if batch.padding else ""
        raise DataError(
            f"the text {called(batch, int(lengths.argmax()))} has {lengths.max():,} tokens, "
            f"which is longer than the model's context of {limits.context:,}{advice}"
        )
    if limits.vocabulary:
        require_in_vocabulary(limits.vocabulary, batch)


def require_in_vocabulary(size: int, batch: DataBatch) -> None:
    if (ids := ids_of(batch)) is None:
        return
    outside = ids[(ids < 0) | (ids >= size)]
    if batch.vocabulary and (len(outside) or batch.vocabulary.size > size):
        raise DataError(
            f"the tokenizer has ids up to {max(batch.vocabulary.size - 1, int(ids.max())):,}, "
            f"beyond the model's vocabulary of {size:,} tokens; use the model's own `tokenizer`"
        )
    if len(outside):
        raise DataError(f"the token id {outside[0]} is beyond the model's vocabulary of {size:,} tokens")


@contextlib.contextmanager
def suspecting(limits: Limits, batch: DataBatch, more_tokens: int = 0) -> Iterator[None]:
    """Around a call. Where the model doesn't state a limit, the runtime's own error may be all that shows it."""
    try:
        yield
    except (CaseError, MemoryError):
        raise
    except Exception as error:
        if (limits.context and limits.vocabulary) or (ids := ids_of(batch)) is None:
            raise
        raise CaseError(
            "run",
            f"{describe(error)}\nThe texts had {ids.shape[1] + more_tokens:,} tokens, with ids up to {ids.max():,}: "
            "see whether that is beyond the model's context or its vocabulary",
        ) from error
