"""What a benchmark times under `generate`: whole answers, with a note of when each first token came."""

import time

import numpy as np

from orchestrator import dtypes
from orchestrator.data.datasets.base import DataBatch
from orchestrator.execution import timing
from orchestrator.execution.decoding.loop import DecodingLoop
from orchestrator.execution.side import Side


class TimedAnswer:
    """No token stops it, so that every model does the same work."""

    def __init__(self, side: Side, batch: DataBatch, tokens: int) -> None:
        self._loop, self._tokens = DecodingLoop(side, tokens), tokens
        self._loop.take(batch)
        self.seconds: list[tuple[float, float]] = []  # Of each call: to its first token, and from there to its end.

    def __call__(self) -> None:
        loop, started = self._loop, time.perf_counter()
        chosen = dtypes.widen(loop.logits_at(0)).argmax(axis=1)
        first = time.perf_counter()
        for step in range(1, self._tokens):
            loop.extend(step - 1, chosen)
            chosen = dtypes.widen(loop.logits_at(step)).argmax(axis=1)
        self.seconds.append((first - started, time.perf_counter() - first))


def token_figures(
    seconds: list[tuple[float, float]], tokens: int, throughput: float, percentile: float
) -> dict[str, float]:
    first, rest = np.sort(1000 * np.array(seconds).T)
    figures = {"ttft_ms": timing.nearest_rank(first, percentile), "tokens_per_second": throughput * tokens}
    return figures | ({"tpot_ms": timing.nearest_rank(rest, percentile) / (tokens - 1)} if tokens > 1 else {})
