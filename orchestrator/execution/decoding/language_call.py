"""One call of a language model has its limits checked, an empty cache supplied, and its cache kept from sight.

Past a limit, some runtimes would go on with zeros, or with nonsense.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import numpy as np

from orchestrator.common.dtypes import Values
from orchestrator.common.errors import CaseError, DataError, describe
from orchestrator.common.wording import format_shape
from orchestrator.execution.answering.one_call import OneCall
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.decoding.own_tokenizer import TokenizerCheck
from orchestrator.execution.sides.export_settings import find_context_beside
from orchestrator.execution.sides.side import Side
from orchestrator.runtimes.decoding.cache_ports import AFTER_AN_ENCODER
from orchestrator.runtimes.decoding.decoder import LOGITS, Limits
from orchestrator.tensors.plain.token_inputs import IDS, POSITIONS

_NEEDS_ANSWERS = f"An encoder-decoder needs `generate`, or {AFTER_AN_ENCODER!r} among its data"


class LanguageCall(OneCall):
    """If the case doesn't state that it models language, only one of its sides may be a decoder."""

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self._is_stated, self._tokenizers = side.job.plan.models_language, TokenizerCheck(side)
        if self._is_stated:
            self._require_a_decoder()

    def _require_a_decoder(self) -> None:
        side = self.side
        side.enter("feeding", "data")
        side.feed.cache.require_no_encoder()
        if (length := side.feed.fixed_length) and (side.job.plan.generate or length == 1):
            raise DataError(
                f"its {IDS!r} has the fixed length {length}; texts of any length need an export in which that "
                "is open, such as Optimum's merged one"
            )

    @functools.cached_property
    def limits(self) -> Limits:
        return find_limits(self.side)

    def _has_limits(self, batch: SideBatch) -> bool:
        side = self.side
        return self._is_stated or side.runtime.takes_only_tokens or bool(side.feed.find_supplied(batch.inputs))

    def _feed(self, batch: SideBatch) -> Values:
        side, cache = self.side, {}
        side.enter("feeding", "data")
        if self._has_limits(batch):
            require_within(self.limits, batch)
            self._tokenizers.compare_texts(batch)
        if side.feed.find_supplied(batch.inputs):
            side.feed.cache.require_no_encoder()
            cache = side.feed.cache.make_first_inputs(batch.rows)
        return side.feed_call(batch, cache)

    def _call(self, inputs: Values, batch: SideBatch) -> Values:
        if not self._has_limits(batch):
            return self.side.call(inputs, batch)
        if self.limits.counts_tokens and batch.real is not None and not batch.real[:, 0].all():
            raise DataError("it takes a count of tokens, so it would read padding on the left as text; set `batch: 1`")
        if self.side.feed.cache.has_window and batch.real is not None and not batch.real.all():
            raise DataError("its cache holds only a sliding window, which takes no padding; set `batch: 1`")
        lacks_answers = self.side.runtime.has_an_encoder and AFTER_AN_ENCODER not in inputs
        with suspect_limits(self.limits, batch), advising(lambda: _NEEDS_ANSWERS if lacks_answers else None):
            outputs = self.side.call(inputs, batch, may_remember=False)  # A corpus's logits would fill any memory.
        shape: tuple[int, ...] = getattr(outputs.get(LOGITS), "shape", ())
        if self.side.feed.find_supplied(batch.inputs) and len(shape) == 3:
            require_in_vocabulary(shape[2], batch)
        if self._is_stated and not self.side.plan.postprocess:
            _require_logits_for_each_token(shape, batch)
        return outputs

    def _select_outputs(self, outputs: Values, batch: SideBatch) -> Values:
        """A graph that takes no cache may still give one out, which the other side has nothing to match."""
        own = self.side.feed
        is_hidden = self._is_stated or any(feed.find_supplied(batch.inputs) for feed in (own, own.other) if feed)
        if not is_hidden or own.find_stated_cache(batch.inputs):
            return outputs
        return {name: value for name, value in outputs.items() if not own.cache.is_output(name)}


def find_limits(side: Side) -> Limits:
    """Return the model's limits, also where `feed` gives the tokens to inputs of other names."""
    own = side.loaded.limits()
    fed = {spec.source: own.by_input.get(name) for name, spec in side.feed.stated.items()}
    context = fed.get(POSITIONS) or own.context or find_context_beside(side.job, side.loaded)
    return own._replace(context=context, vocabulary=fed.get(IDS) or own.vocabulary)


def _require_logits_for_each_token(shape: tuple[int, ...], batch: SideBatch) -> None:
    if (ids := batch.ids) is not None and ids.shape[1] > 1 and shape[1:-1] in ((), (1,)) and len(shape) > 1:
        raise DataError(
            f"its {LOGITS!r} are {format_shape(shape)}, for only the last of {ids.shape[1]:,} tokens, and a running "
            "text needs them for each; export the model with all its logits, or test this one with `generate`"
        )


def require_within(limits: Limits, batch: SideBatch) -> None:
    if (ids := batch.ids) is None:
        return
    lengths = np.full(len(ids), ids.shape[1]) if batch.real is None else batch.real.sum(axis=1)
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
def advising(advise: Callable[[], str | None]) -> Iterator[None]:
    """Add a line to a runtime's own error. It is worded only then, since this wraps every step of an answer."""
    try:
        yield
    except (CaseError, MemoryError):
        raise
    except Exception as error:
        if (advice := advise()) is None:
            raise
        raise CaseError("run", f"{describe(error)}\n{advice}") from error


def suspect_limits(limits: Limits, batch: SideBatch, more_tokens: int = 0) -> AbstractContextManager[None]:
    """Wrap a call. Where the model doesn't state a limit, the runtime's own error may be all that shows it."""

    def advise() -> str | None:
        if (limits.context and limits.vocabulary) or (ids := batch.ids) is None:
            return None
        return (
            f"The texts had {ids.shape[1] + more_tokens:,} tokens, with ids up to {ids.max():,}: "
            "see whether that is beyond the model's context or its vocabulary"
        )

    return advising(advise)
