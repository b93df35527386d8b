"""Score the mean ROUGE-L F1, by the longest run of words that both texts have in the same order."""

import unicodedata
from typing import Any

from orchestrator.checks.gating.scoring import Numbers
from orchestrator.checks.metrics.base import ShareMetric
from orchestrator.checks.metrics.texts.text_metric import TextMetric
from orchestrator.common.errors import import_library


class Rouge(ShareMetric, TextMetric):
    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._in_common = import_library("rapidfuzz.distance.LCSseq").similarity

    def compute_statistics(self, answer: str, label: list[str]) -> Numbers:
        said, accepted = _split_words(answer), map(_split_words, label)
        return max(2 * self._in_common(said, wanted) / max(len(said) + len(wanted), 1) for wanted in accepted), 1


def _split_words(text: str) -> list[str]:
    """Split into runs of letters, digits and marks: the vowels of many scripts are marks."""
    return "".join(each if unicodedata.category(each)[0] in "LNM" else " " for each in text.lower()).split()
