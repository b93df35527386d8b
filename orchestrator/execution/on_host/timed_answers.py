"""Under `generate`, a benchmark times whole answers, with a note of when each first token came."""

import time
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType, Values
from orchestrator.execution.on_host import timing
from orchestrator.execution.on_host.decoder_steps import GrowingTexts
from orchestrator.runtimes.base import Runtime
from orchestrator.tensors.plain.signature import copy_value

TOKENS = "tokens"  # The one output of a timed answer: [texts, steps].


class Route(NamedTuple):
    """How a side's `Feed` makes an input of the data that changes with each step."""

    source: str
    transpose: list[int] | None
    dtype: DType


class TimedAnswer(timing.Call):
    """No token stops it, so that every model does the same work."""

    def __init__(self, texts: GrowingTexts, tokens: int, routes: dict[str, Route], first_inputs: Values) -> None:
        super().__init__(self._answer)
        self._texts, self._tokens, self._routes, self._first_inputs = texts, tokens, routes, first_inputs
        self._seconds: list[tuple[float, float]] = []

    def take_seconds(self) -> list[tuple[float, float]]:
        """Return, for each call since this was last asked, the time to its first token and that of the rest."""
        seconds, self._seconds = self._seconds, []
        return seconds

    def _to_inputs(self, data: Values) -> Values:
        inputs = dict(self._first_inputs)
        for name, (source, transpose, dtype) in self._routes.items():
            inputs[name] = (data[source].transpose(transpose) if transpose else data[source]).astype(dtype, copy=False)
        return dict(copy_value(inputs))

    def read_outputs(self, runtime: Runtime, returned: Any) -> Values:
        return {TOKENS: np.stack(returned, axis=1)}

    def _answer(self) -> list[Array]:
        """Return the tokens that were chosen at each step."""
        texts, started = self._texts, time.perf_counter()
        chosen = [dtypes.widen(texts.compute_logits(0, self._to_inputs)).argmax(axis=1)]
        first = time.perf_counter()
        for step in range(1, self._tokens):
            texts.extend(step - 1, chosen[-1])
            chosen.append(dtypes.widen(texts.compute_logits(step, self._to_inputs)).argmax(axis=1))
        self._seconds.append((first - started, time.perf_counter() - first))
        return chosen
