"""The worst row's KL(softmax e ‖ softmax a), in nats."""

from typing import Any

import numpy as np
from pydantic import Field

from orchestrator.comparators.base import Batch, Verdict
from orchestrator.comparators.chunks import row_chunks
from orchestrator.comparators.rows import ClassScores, WorstRows
from orchestrator.comparators.selection import ClassOptions
from orchestrator.dtypes import Array
from orchestrator.fields import Bound
from orchestrator.results import Explanation


class KlOptions(ClassOptions):
    max: Bound = Field(description="The largest divergence that passes, in nats.")


class Kl(ClassScores):
    Options = KlOptions
    kinds = frozenset({"int", "float"})

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._worst = WorstRows(lowest=False)
        self._zeros_would_pass = True

    def update(self, batch: Batch) -> None:
        assert batch.expected is not None
        with np.errstate(all="ignore"):
            for start, (a, e) in row_chunks(batch.actual, batch.expected):
                log_p = _log_softmax(e)
                self._worst.add(batch, start, _divergence(log_p, _log_softmax(a)))
                if self._zeros_would_pass:
                    uniform = _log_softmax(np.where((a == -np.inf) & (e == -np.inf), -np.inf, 0.0))
                    self._zeros_would_pass = bool(_divergence(log_p, uniform).max() <= self.options.max)

    def verdict(self) -> Verdict:
        kl = self._worst.value
        passed = kl <= self.options.max
        message = (
            f"KL {kl:.6g} in the worst, {self._worst.place}, {'within' if passed else 'above'} {self.options.max:g}"
        )
        explanation = None if passed else Explanation(samples=self._worst.samples)
        return Verdict(passed, {"kl": kl}, message, explanation=explanation, zeros_would_pass=self._zeros_would_pass)


def _log_softmax(scores: Array) -> Array:
    """Scores of +inf share all the mass. A row of only −inf has no distribution, and comes out as NaN."""
    scores = scores.astype(np.float64)
    shifted = np.where(scores == np.inf, 0.0, scores - scores.max(axis=-1, keepdims=True))
    log_p: Array = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return log_p


def _divergence(log_p: Array, log_q: Array) -> Array:
    terms = np.where(log_p == -np.inf, 0.0, np.exp(log_p) * (log_p - log_q))
    total = terms.sum(axis=-1)
    return np.where(np.isnan(total), np.inf, np.maximum(total, 0))
