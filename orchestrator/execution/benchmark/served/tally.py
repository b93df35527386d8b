"""Notes a few numbers of each timed request, and sums them up."""

import math
from array import array
from typing import Any

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.execution.answering.caller import Reply
from orchestrator.execution.benchmark import figures
from orchestrator.execution.on_host.timing import pick_percentile
from orchestrator.records.results import Stretch

_COLUMNS = np.dtype([(name, np.float32) for name in ("due", "latency", "first", "pace", "failed")])  # In milliseconds.
_UNKNOWN_ROW = array("f", [math.nan] * len(_COLUMNS.names or ()))
_MOST_STRETCHES = 120


class Tally:
    """One thread at a time may use it."""

    def __init__(self) -> None:
        self._rows = array("f")
        self.began = self.ended = 0.0
        self.samples = self.tokens = self.prompt_tokens = self.cached_tokens = 0

    def add(self, request: int, due: float, ended: float, reply: Reply | None, samples: int) -> None:
        """There is no reply if the request failed."""
        first = reply.first_text_at - due if reply and reply.first_text_at else math.nan
        pace = reply.seconds_a_token if reply and reply.seconds_a_token is not None else math.nan
        row = array("f", [*(1000 * seconds for seconds in (due - self.began, ended - due, first, pace)), not reply])
        start = request * len(row)
        while len(self._rows) <= start:  # Requests end in any order.
            self._rows += _UNKNOWN_ROW
        self._rows[start : start + len(row)], self.ended = row, max(self.ended, ended)
        if reply:
            self.samples, self.tokens = self.samples + samples, self.tokens + reply.tokens
            self.prompt_tokens += reply.prompt_tokens
            self.cached_tokens += reply.cached_tokens

    @property
    def _table(self) -> Array:
        return np.frombuffer(self._rows, _COLUMNS)

    @property
    def latencies(self) -> Array:
        """They are in the order of the requests, and a failed one has the time that it took."""
        return np.array(self._table["latency"])

    @property
    def answered_latencies(self) -> Array:
        """A quick refusal would flatter the figures, so failed requests count only if there are no others."""
        answered = self._table["latency"][self._table["failed"] == 0]
        return answered if answered.size else self.latencies

    def sum_up(self, percentile: float, duration_ms: float | None = None) -> dict[str, Any]:
        duration_ms = duration_ms or 1000 * (self.ended - self.began)
        summed = figures.sum_up(percentile, self.answered_latencies, duration_ms, self.samples)
        return summed | {
            "iterations": len(self._table),
            "ttft_ms": _pick(self._table["first"], percentile),
            "tpot_ms": _pick(self._table["pace"], percentile),
            "tokens_per_second": 1000 * self.tokens / duration_ms if self.tokens else None,
        }

    def list_stretches(self) -> list[Stretch]:
        return [
            Stretch(
                at_ms=round(float(part["due"][0]), 1),
                requests=len(part),
                median_ms=round(pick_percentile(np.sort(part["latency"]), 50), 3),
                max_ms=round(float(part["latency"].max()), 3),
                ttft_ms=(first := _pick(part["first"], 50)) and round(first, 3),
                errors=int(part["failed"].sum()),
            )
            for part in np.array_split(self._table, min(len(self._table), _MOST_STRETCHES))
        ]


def _pick(values: Array, percentile: float) -> float | None:
    known = np.sort(values[~np.isnan(values)])
    return pick_percentile(known, percentile) if known.size else None
