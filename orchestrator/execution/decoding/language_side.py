"""What a side does differently if it is a language model: its limits are checked, and its cache is kept from sight."""

import functools
from collections.abc import Callable

from orchestrator.common.dtypes import Values
from orchestrator.common.errors import DataError
from orchestrator.datasets.base import DataBatch, rows_in
from orchestrator.execution.decoding import limits
from orchestrator.execution.job import Job
from orchestrator.execution.sides.feed import Feed
from orchestrator.execution.sides.loaded_models import Loaded
from orchestrator.runtimes.decoding.decoder import LOGITS, Limits
from orchestrator.tensors.plain.token_inputs import IDS, POSITIONS


class LanguageSide:
    def __init__(self, job: Job, feed: Feed, loaded: Loaded) -> None:
        self._feed, self._loaded, self._is_stated = feed, loaded, job.plan.models_language
        if self._is_stated:
            feed.cache.require_no_encoder()
            if (length := feed.fixed_length) and (job.plan.generate or length == 1):
                raise DataError(
                    f"its {IDS!r} has the fixed length {length}; texts of any length need an export in which that "
                    "is open, such as Optimum's merged one"
                )

    @functools.cached_property
    def limits(self) -> Limits:
        own = self._loaded.limits()
        fed = {spec.source: own.by_input.get(name) for name, spec in self._feed.stated.items()}
        return Limits(fed.get(POSITIONS) or own.context, fed.get(IDS) or own.vocabulary)

    def applies_to(self, batch: DataBatch) -> bool:
        return self._is_stated or self._loaded.runtime.takes_only_tokens or bool(self._feed.supplied(batch.inputs))

    def admit(self, batch: DataBatch) -> Values:
        """Refuses what the model can't take. Returns its empty cache, if that is for us to supply."""
        if self.applies_to(batch):
            limits.require_within(self.limits, batch)
        if not self._feed.supplied(batch.inputs):
            return {}
        self._feed.cache.require_no_encoder()
        return self._feed.cache.empty(rows_in(batch.inputs))

    def watched(self, call: Callable[[], Values], batch: DataBatch) -> Values:
        """A call, which may be the first to show a limit."""
        with limits.suspecting(self.limits, batch):
            outputs = call()
        shape: tuple[int, ...] = getattr(outputs.get(LOGITS), "shape", ())
        if self._feed.supplied(batch.inputs) and len(shape) == 3:
            limits.require_in_vocabulary(shape[2], batch)
        return outputs

    def without_cache(self, outputs: Values, batch: DataBatch) -> Values:
        """A graph that takes no cache may still give one out, which the other side has nothing to match."""
        feeds = [feed for feed in (self._feed, self._feed.other) if feed]
        is_hidden = self._is_stated or any(feed.supplied(batch.inputs) for feed in feeds)
        if not is_hidden or self._feed.stated_cache(batch.inputs):
            return outputs
        return {name: value for name, value in outputs.items() if not self._feed.cache.is_output(name)}
