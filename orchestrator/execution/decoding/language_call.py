"""One call of a language model has its limits checked, an empty cache supplied, and its cache kept from sight."""

import functools

from orchestrator.common.dtypes import Values
from orchestrator.common.errors import DataError
from orchestrator.execution.answering.one_call import OneCall
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.decoding import limits
from orchestrator.execution.sides.side import Side
from orchestrator.runtimes.decoding.decoder import LOGITS, Limits
from orchestrator.tensors.plain.token_inputs import IDS


class LanguageCall(OneCall):
    """If the case doesn't state that it models language, only one of its sides may be a decoder."""

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self._is_stated = side.job.plan.models_language
        if self._is_stated:
            side.enter("feeding", "data")
            side.feed.cache.require_no_encoder()
            if (length := side.feed.fixed_length) and (side.job.plan.generate or length == 1):
                raise DataError(
                    f"its {IDS!r} has the fixed length {length}; texts of any length need an export in which that "
                    "is open, such as Optimum's merged one"
                )

    @functools.cached_property
    def limits(self) -> Limits:
        return limits.find_limits(self.side)

    def _has_limits(self, batch: SideBatch) -> bool:
        side = self.side
        return self._is_stated or side.runtime.takes_only_tokens or bool(side.feed.find_supplied(batch.inputs))

    def _feed(self, batch: SideBatch) -> Values:
        side, cache = self.side, {}
        side.enter("feeding", "data")
        if self._has_limits(batch):
            limits.require_within(self.limits, batch)
        if side.feed.find_supplied(batch.inputs):
            side.feed.cache.require_no_encoder()
            cache = side.feed.cache.empty(batch.rows)
        return side.feed_call(batch, cache)

    def _call(self, inputs: Values, batch: SideBatch) -> Values:
        if not self._has_limits(batch):
            return self.side.call(inputs)
        with limits.suspect_limits(self.limits, batch):
            outputs = self.side.call(inputs, may_remember=False)  # The logits of a corpus would fill any memory.
        shape: tuple[int, ...] = getattr(outputs.get(LOGITS), "shape", ())
        if self.side.feed.find_supplied(batch.inputs) and len(shape) == 3:
            limits.require_in_vocabulary(shape[2], batch)
        return outputs

    def _select_outputs(self, outputs: Values, batch: SideBatch) -> Values:
        """A graph that takes no cache may still give one out, which the other side has nothing to match."""
        own = self.side.feed
        is_hidden = self._is_stated or any(feed.find_supplied(batch.inputs) for feed in (own, own.other) if feed)
        if not is_hidden or own.find_stated_cache(batch.inputs):
            return outputs
        return {name: value for name, value in outputs.items() if not own.cache.is_output(name)}
