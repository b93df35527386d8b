"""Score perplexity, which is e to the mean negative log-likelihood of the labelled tokens."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orchestrator.checks.base import declare_directions
from orchestrator.checks.gating.gates import Gates
from orchestrator.checks.gating.scoring import Extremes, Numbers
from orchestrator.checks.metrics.base import SumMetric
from orchestrator.checks.metrics.samples import as_tensor
from orchestrator.checks.numerics.chunks import measure_rows
from orchestrator.checks.numerics.scores import (
    ScoreOptions,
    as_logits,
    classify_scores,
    find_best_classes,
    shift,
    take_scores,
    weigh,
)
from orchestrator.checks.numerics.threaded_chunks import Scratch, map_rows
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_number, format_shape, plural
from orchestrator.records.explanations import Sample


class PerplexityOptions(Gates, ScoreOptions):
    pass


class Surprise(NamedTuple):
    nats: float
    tokens: int


class Perplexity(SumMetric):
    Options = PerplexityOptions
    label_kind = "class"
    higher_is_better = is_a_fraction = False
    takes_infinity = True
    perfect = None
    directions = declare_directions(neither="tokens")
    undefined_when = "a labelled token has no probability at all"

    @classmethod
    def reads_logits(cls) -> bool:
        return True

    _vocabulary = 0

    def read_label(self, label: Any) -> Array:
        try:
            return dtypes.convert(as_tensor(label, "a label"), np.dtype(np.int64)).reshape(-1)
        except DataError as error:
            raise DataError(f"labels must be token ids: {error}") from None

    def stand_in(self, output: Any) -> Array:
        return self.read_label(find_best_classes(self._read_logits(output))[0])

    def _read_logits(self, output: Any) -> Array:
        logits = as_tensor(output)
        if logits.dtype.kind != "f" or measure_rows(logits)[1] < 2:
            got = f"{dtypes.name_of(logits.dtype)} {format_shape(logits.shape)}"
            raise DataError(f"perplexity needs logits, a float for each token of the vocabulary, and got {got}")
        return logits

    def read(self, output: Any, label: Array) -> Surprise:
        scores = self._read_logits(output)
        logits = as_logits(scores, self.options.scores or classify_scores(scores))
        rows, self._vocabulary = measure_rows(logits)
        if rows != len(label):
            raise DataError(f"{plural(len(label), 'label')} for {plural(rows, 'row')} of logits")
        if len(outside := label[(label < 0) | (label >= self._vocabulary)]):
            advice = "`ignore` leaves a label out" if outside[0] < 0 else "use the model's own `tokenizer`"
            raise DataError(f"label {outside[0]} is beyond the model's vocabulary of {self._vocabulary:,}; {advice}")
        return Surprise(float(map_rows(_compute_nats, logits, label)[0].sum()) if rows else 0.0, rows)

    def compute_statistics(self, answer: Surprise, label: Array) -> Numbers:
        return answer

    def compute_values(self, totals: Array) -> Array:
        return np.asarray(np.exp(totals[0] / totals[1]))

    def find_extremes(self, samples: Sequence[Numbers], counts: Array) -> Extremes[Numbers]:
        """Take a bad window to have twice the perplexity, or the worst that was seen, since a loss has no limit."""
        nats, tokens = np.array(samples).T
        usual, longest = (nats @ counts) / (tokens @ counts), tokens.max()
        worst = max(usual + math.log(2), (nats / np.maximum(tokens, 1)).max())
        return Extremes((worst * longest, longest), (usual * longest, longest))

    def describe(self, answer: Surprise | Array) -> str:
        if isinstance(answer, Surprise):
            return f"{format_number(answer.nats / max(answer.tokens, 1), 4)} nats a token"
        return plural(len(answer), "token")

    def describe_miss(self, sample: Sample) -> str:
        theirs = "" if sample.reference_value is None else f", against {format_number(sample.reference_value, 4)}"
        return f"perplexity {format_number(sample.value, 4)}{theirs}"

    def compute_more_figures(self, samples: Sequence[Numbers], counts: Array) -> dict[str, float]:
        return {"tokens": round(np.array(samples)[:, 1] @ counts)}

    def score_worthless(self) -> float:
        return float(self._vocabulary)


def _compute_nats(scratch: Scratch, scores: Array, labels: Array) -> tuple[Array]:
    _, shifted = shift(scratch, scores)
    return (np.log(weigh(scratch, shifted)[1]) - take_scores(shifted, labels[:, 0]),)
