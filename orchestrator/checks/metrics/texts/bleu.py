"""Give sacreBLEU's corpus score, as a fraction."""

import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from pydantic import Field

from orchestrator.checks.gating.gates import Gates
from orchestrator.checks.gating.scoring import Extremes, Numbers
from orchestrator.checks.metrics.base import SumMetric
from orchestrator.checks.metrics.texts.scripts import is_chinese, is_unspaced
from orchestrator.checks.metrics.texts.text_metric import TextMetric
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import import_library

_ORDERS = 4


class BleuOptions(Gates):
    tokenize: Literal["13a", "intl", "zh", "char", "none"] | None = Field(
        None, description="sacreBLEU's tokenizer. By default it follows the script of each sample's label."
    )


class Bleu(SumMetric, TextMetric):
    """Its statistics start with the answer's and the label's lengths, and whether the label has the longest n-gram.

    Then come, by order, the matching n-grams and all.
    """

    Options = BleuOptions

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._bleu = import_library("sacrebleu").BLEU
        self._get_scorer = functools.cache(lambda tokenize: self._bleu(tokenize=tokenize, effective_order=True))

    def compute_statistics(self, answer: str, label: list[str]) -> Numbers:
        scorer = self._get_scorer(self.options.tokenize or _choose_tokenizer(" ".join(label)))
        found = scorer.sentence_score(answer, label)
        is_long = any(len(scorer.tokenizer(each).split()) >= _ORDERS for each in label)
        return found.sys_len, found.ref_len, is_long, *found.counts, *found.totals

    def _score(self, totals: Sequence[float], *, of_one_sample: bool = False) -> float:
        lengths, matching, grams = map(round, totals[:2]), list(totals[3:-_ORDERS]), list(totals[-_ORDERS:])
        is_short = of_one_sample or not totals[2]  # All four orders would give even the labels themselves 0.
        found = self._bleu.compute_bleu(matching, grams, *lengths, smooth_method="exp", effective_order=is_short)
        return min(float(found.score) / 100, 1.0)

    def compute_values(self, totals: Array) -> Array:
        return np.array([self._score(draw) for draw in totals.T.tolist()])

    def find_extremes(self, samples: Sequence[Numbers], counts: Array) -> Extremes[Numbers]:
        longest = max(max(sample[:2]) for sample in samples)
        grams = [max(longest - order, 0) for order in range(_ORDERS)]
        sizes = longest, longest, max(sample[2] for sample in samples)
        return Extremes((*sizes, *[0] * _ORDERS, *grams), (*sizes, *grams, *grams))

    def score_sample(self, sample: Numbers) -> float:
        return self._score(sample, of_one_sample=True) if any(sample) else 1.0


def _choose_tokenizer(label: str) -> str:
    """Choose among those that need no dictionary. `13a` would take a clause without spaces for one word."""
    if not is_unspaced(label):
        return "13a"
    return "zh" if is_chinese(label) else "char"
