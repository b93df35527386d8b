"""Score word and character error rates: the edits that turn answers into labels, over the labels' length."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import Field

from orchestrator.checks.gating.gates import Gates
from orchestrator.checks.gating.scoring import Extremes, Numbers
from orchestrator.checks.metrics.base import ErrorMetric
from orchestrator.checks.metrics.texts.scripts import is_unspaced, space_out
from orchestrator.checks.metrics.texts.text_metric import TextMetric, drop_punctuation
from orchestrator.common.accents import compose
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError, import_library


class ErrorRateOptions(Gates):
    normalize: bool = Field(
        False, description="Lower the case, compose accents, turn dashes into spaces and drop other punctuation first."
    )


class WerOptions(ErrorRateOptions):
    tokenize: Literal["none"] | None = Field(
        None, description="`none` splits only at spaces, even in Chinese, Japanese or Thai."
    )


class Cer(ErrorMetric, TextMetric):
    Options = ErrorRateOptions
    undefined_when = "the labels are all empty"

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.normalises_words = options.normalize
        self._distance = import_library("rapidfuzz.distance.Levenshtein").distance

    def split_units(self, text: str, label: str) -> Sequence[str]:
        return text.strip()

    def compute_statistics(self, answer: str, label: list[str]) -> Numbers:
        if len(label) > 1:
            raise DataError(f"an error rate needs one label for a sample, not {len(label)}")
        texts = [answer, label[0]]
        texts = list(map(_normalise, texts)) if self.options.normalize else texts
        said, wanted = (self.split_units(text, label[0]) for text in texts)
        return self._distance(said, wanted), len(wanted)

    def find_extremes(self, samples: Sequence[Numbers], counts: Array) -> Extremes[Numbers]:
        longest = max(length for _, length in samples)
        return Extremes((max(map(max, samples)), longest), (0, longest))

    def score_worthless(self) -> float:
        return 1.0


class Wer(Cer):
    Options = WerOptions

    def split_units(self, text: str, label: str) -> Sequence[str]:
        """Split spaced scripts as jiwer does, where a lone tab or line end is part of a word."""
        if self.options.tokenize is None and is_unspaced(label):
            return space_out(text).split()
        return [word for word in re.split(r"\s{2,}| ", text.strip()) if word]


def _normalise(text: str) -> str:
    spaced = "".join(" " if unicodedata.category(each) == "Pd" else each for each in compose(text.lower()))
    return " ".join(drop_punctuation(spaced).split())
