"""Refuses texts that a language model can't take. Some runtimes would go on with zeros, or with nonsense."""

import contextlib
from collections.abc import Iterator

import numpy as np

from orchestrator.common.errors import CaseError, DataError, describe
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.sides.side import Side
from orchestrator.runtimes.decoding.decoder import Limits
from orchestrator.tensors.plain.token_inputs import IDS, POSITIONS


def find_limits(side: Side) -> Limits:
    """Return the model's limits, also where `feed` gives the tokens to inputs of other names."""
    own = side.loaded.limits()
    fed = {spec.source: own.by_input.get(name) for name, spec in side.feed.stated.items()}
    return Limits(fed.get(POSITIONS) or own.context, fed.get(IDS) or own.vocabulary)


def require_within(limits: Limits, batch: SideBatch) -> None:
    if (ids := batch.ids) is None:
        return
    real = batch.real
    lengths = np.full(len(ids), ids.shape[1]) if real is None else real.sum(axis=1)
    if limits.context and lengths.max() > limits.context:
        advice = f"; `{batch.form.padding.length_key}` in `dataset` cuts texts" if batch.form.padding else ""
        raise DataError(
            f"the text {batch.samples.quote(int(lengths.argmax()))} has {lengths.max():,} tokens, "
            f"which is longer than the model's context of {limits.context:,}{advice}"
        )
    if limits.vocabulary:
        require_in_vocabulary(limits.vocabulary, batch)


def require_in_vocabulary(size: int, batch: SideBatch) -> None:
    if (ids := batch.ids) is None:
        return
    outside = ids[(ids < 0) | (ids >= size)]
    if batch.form.vocabulary and (len(outside) or batch.form.vocabulary.size > size):
        raise DataError(
            f"the tokenizer has ids up to {max(batch.form.vocabulary.size - 1, int(ids.max())):,}, "
            f"beyond the model's vocabulary of {size:,} tokens; use the model's own `tokenizer`"
        )
    if len(outside):
        raise DataError(f"the token id {outside[0]} is beyond the model's vocabulary of {size:,} tokens")


@contextlib.contextmanager
def suspect_limits(limits: Limits, batch: SideBatch, more_tokens: int = 0) -> Iterator[None]:
    """Wrap a call. Where the model doesn't state a limit, the runtime's own error may be all that shows it."""
    try:
        yield
    except (CaseError, MemoryError):
        raise
    except Exception as error:
        if (limits.context and limits.vocabulary) or (ids := batch.ids) is None:
            raise
        raise CaseError(
            "run",
            f"{describe(error)}\nThe texts had {ids.shape[1] + more_tokens:,} tokens, with ids up to {ids.max():,}: "
            "see whether that is beyond the model's context or its vocabulary",
        ) from error
