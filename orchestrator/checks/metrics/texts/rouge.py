"""Score the mean ROUGE-L F1, by the longest run of words that both texts have in the same order."""

import functools
import unicodedata
from typing import Any, Literal

from pydantic import Field

from orchestrator.checks.gating.gates import Gates
from orchestrator.checks.gating.scoring import Numbers
from orchestrator.checks.metrics.base import ShareMetric
from orchestrator.checks.metrics.texts.scripts import space_out
from orchestrator.checks.metrics.texts.text_metric import TextMetric
from orchestrator.common.accents import compose
from orchestrator.common.errors import import_library

_LONGEST_UNSTEMMED = 3  # Letters, as in rouge-score.


class RougeOptions(Gates):
    variant: Literal["rougeL", "rougeLsum"] = Field("rougeL", description="`rougeLsum` takes each line as a sentence.")
    stem: bool = Field(False, description="Cut English words to their stems, with Porter's stemmer.")


class _Words:
    """This has the method that rouge-score asks of a tokenizer."""

    def __init__(self, *, stem: bool) -> None:
        self._stem = functools.lru_cache(2**16)(import_library("nltk.stem").PorterStemmer().stem) if stem else str

    def tokenize(self, text: str) -> list[str]:
        """Split into runs of letters, digits and marks: the vowels of many scripts are marks."""
        kept = "".join(each if unicodedata.category(each)[0] in "LNM" else " " for each in compose(text.lower()))
        return [self._stem(word) if len(word) > _LONGEST_UNSTEMMED else word for word in space_out(kept).split()]


class Rouge(ShareMetric, TextMetric):
    Options = RougeOptions

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._words, self._by_lines = _Words(stem=options.stem), None
        self._in_common = import_library("rapidfuzz.distance.LCSseq").similarity
        if options.variant == "rougeLsum":
            scorers = import_library("rouge_score.rouge_scorer")
            self._by_lines = scorers.RougeScorer(["rougeLsum"], tokenizer=self._words)

    def compute_statistics(self, answer: str, label: list[str]) -> Numbers:
        if answer.strip() and answer.strip() in map(str.strip, label):  # It may have no words, as an emoji hasn't.
            return 1.0, 1
        if self._by_lines:
            return max(self._by_lines.score(wanted, answer)["rougeLsum"].fmeasure for wanted in label), 1
        said, accepted = self._words.tokenize(answer), map(self._words.tokenize, label)
        return max(2 * self._in_common(said, wanted) / max(len(said) + len(wanted), 1) for wanted in accepted), 1
