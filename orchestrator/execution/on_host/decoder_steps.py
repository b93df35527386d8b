"""Runs one batch of texts on a decoder, a token at a time, and times whole answers for a benchmark."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape
from orchestrator.execution.on_host import timing
from orchestrator.runtimes.base import Runtime
from orchestrator.runtimes.decoding.decoder import Decoder
from orchestrator.tensors.plain.signature import copy_value
from orchestrator.tensors.plain.token_inputs import CACHE_POSITIONS, IDS, KEPT_LOGITS, MASK, POSITIONS, TYPES


class Barred(NamedTuple):
    """These tokens are never chosen, and those not as an answer's first. Their logits stay as they are."""

    always: Sequence[int] = ()
    at_first: Sequence[int] = ()

    def lower(self, logits: Array, step: int) -> Array:
        """Return the scores by which a step chooses. NaN stays NaN, so that it still shows."""
        scores, tokens = dtypes.widen(logits), [*self.always, *(() if step else self.at_first)]
        if not tokens:
            return scores
        scores = scores.astype(np.promote_types(scores.dtype, np.float32))
        with np.errstate(invalid="ignore"):
            scores[..., [token for token in tokens if token < scores.shape[-1]]] -= np.inf
        return scores


@dataclass
class GrowingTexts:
    decoder: Decoder
    uses_cache: bool
    required: Collection[str]  # The data that the model can't do without.
    width: int  # The prompts' columns. The rest of each array is room for the answers.
    ids: Array
    mask: Array
    positions: Array
    barred: Barred

    def slice_data(self, start: int, end: int) -> Values:
        made = {IDS: self.ids[:, start:end], MASK: self.mask[:, :end], POSITIONS: self.positions[:, start:end]}
        if TYPES in self.required:  # GPT-2's modules take them, and would add their embedding.
            made[TYPES] = np.zeros_like(made[IDS])
        if CACHE_POSITIONS in self.required:
            made[CACHE_POSITIONS] = np.arange(start, end)
        return made | {name: np.array(1) for name in KEPT_LOGITS if name in self.required}

    def compute_logits(self, step: int, to_inputs: Callable[[Values], Values]) -> Array:
        """Steps come in order, from 0, with `extend` between them."""
        end = self.width + step
        start = end - 1 if step and self.uses_cache else 0
        if not start:
            self.decoder.start(*self.ids.shape)
        logits = self.decoder.step(to_inputs(self.slice_data(start, end)))
        if not step:
            self._require_logits(logits)
        return logits

    def choose(self, step: int, logits: Array) -> Array:
        return np.asarray(self.barred.lower(logits, step).argmax(axis=1))

    def extend(self, step: int, tokens: Array) -> None:
        self.ids[:, self.width + step] = tokens

    def _require_logits(self, logits: Array) -> None:
        shape: tuple[int, ...] = getattr(logits, "shape", ())
        if len(shape) != 2 or shape[0] != len(self.ids) or shape[1] < 2 or dtypes.kind_of(logits.dtype) == "str":
            raise DataError(f"`generate` needs a score for each token of the vocabulary, and got {format_shape(shape)}")


TOKENS = "tokens"  # The one output of a timed answer: [texts, steps].


class Route(NamedTuple):
    """A route says how a side's `Feed` makes an input of the data that changes with each step."""

    source: str
    transpose: list[int] | None
    dtype: DType


class TimedAnswer(timing.Call):
    """No token stops it, so that every model does the same work."""

    def __init__(self, texts: GrowingTexts, tokens: int, routes: dict[str, Route], first_inputs: Values) -> None:
        super().__init__(self._answer)
        self._texts, self._tokens, self._routes, self._first_inputs = texts, tokens, routes, first_inputs
        self._seconds: list[tuple[float, ...]] = []

    def take_seconds(self) -> list[tuple[float, ...]]:
        """Return, for each call since this was last asked, the time to its first token and that of the rest."""
        seconds, self._seconds = self._seconds, []
        return seconds

    def _to_inputs(self, data: Values) -> Values:
        inputs = dict(self._first_inputs)
        for name, (source, transpose, dtype) in self._routes.items():
            value = (data[source].transpose(transpose) if transpose else data[source]).astype(dtype, copy=False)
            copies = inputs[name].shape[: inputs[name].ndim - value.ndim]
            inputs[name] = np.broadcast_to(value, copies + value.shape) if copies else value
        return dict(copy_value(inputs))

    def read_outputs(self, runtime: Runtime, returned: Any) -> Values:
        return {TOKENS: np.stack(returned, axis=1)}

    def _answer(self) -> list[Array]:
        """Return the tokens that were chosen at each step."""
        texts, started = self._texts, time.perf_counter()
        chosen = [texts.choose(0, texts.compute_logits(0, self._to_inputs))]
        first = time.perf_counter()
        for step in range(1, self._tokens):
            texts.extend(step - 1, chosen[-1])
            chosen.append(texts.choose(step, texts.compute_logits(step, self._to_inputs)))
        self._seconds.append((first - started, time.perf_counter() - first))
        return chosen


class TimedEncodedAnswer(TimedAnswer):
    """The encoder's time counts towards the first token, and is noted by itself too."""

    def __init__(self, texts: GrowingTexts, tokens: int, source: Values, mask: Array | None) -> None:
        super().__init__(texts, tokens, {}, {})
        self._source, self._mask = source, mask

    def _to_inputs(self, data: Values) -> Values:
        return data

    def _answer(self) -> list[Array]:
        started = time.perf_counter()
        self._texts.decoder.encode(self._source, self._mask)
        encoding = time.perf_counter() - started
        chosen, (first, rest) = super()._answer(), self._seconds.pop()
        self._seconds.append((encoding + first, rest, encoding))
        return chosen
