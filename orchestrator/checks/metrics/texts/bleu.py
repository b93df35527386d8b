"""Give sacreBLEU's corpus score, as a fraction."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from orchestrator.checks.gating.gates import Gates
from orchestrator.checks.gating.scoring import Extremes, Numbers
from orchestrator.checks.metrics.base import SumMetric
from orchestrator.checks.metrics.texts.text_metric import TextMetric
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import import_library

_ORDERS = 4


class BleuOptions(Gates):
    tokenize: Literal["13a", "intl", "zh", "char", "none"] = Field("13a", description="sacreBLEU's tokenizer.")


class Bleu(SumMetric, TextMetric):
    """Its statistics are the answer's and the label's lengths; then, by order, the matching n-grams and all."""

    Options = BleuOptions

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._bleu = import_library("sacrebleu").BLEU(tokenize=options.tokenize, effective_order=True)

    def compute_statistics(self, answer: str, label: list[str]) -> Numbers:
        found = self._bleu.sentence_score(answer, label)
        return found.sys_len, found.ref_len, *found.counts, *found.totals

    def _score(self, totals: Sequence[float], *, of_one_sample: bool = False) -> float:
        lengths, matching, grams = map(round, totals[:2]), list(totals[2:-_ORDERS]), list(totals[-_ORDERS:])
        found = self._bleu.compute_bleu(matching, grams, *lengths, smooth_method="exp", effective_order=of_one_sample)
        return min(float(found.score) / 100, 1.0)

    def compute_values(self, totals: Array) -> Array:
        return np.array([self._score(draw) for draw in totals.T.tolist()])

    def find_extremes(self, samples: Sequence[Numbers], counts: Array) -> Extremes[Numbers]:
        longest = max(max(sample[:2]) for sample in samples)
        grams = [max(longest - order, 0) for order in range(_ORDERS)]
        return Extremes((longest, longest, *[0] * _ORDERS, *grams), (longest, longest, *grams, *grams))

    def score_sample(self, sample: Numbers) -> float:
        return self._score(sample, of_one_sample=True) if any(sample) else 1.0
