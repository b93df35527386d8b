"""Score word and character error rates: the edits that turn answers into labels, over the labels' length."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from orchestrator.checks.gating.gates import Gates
from orchestrator.checks.gating.scoring import Extremes, Numbers
from orchestrator.checks.metrics.base import ErrorMetric
from orchestrator.checks.metrics.texts.text_metric import TextMetric
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError, import_library


class ErrorRateOptions(Gates):
    normalize: bool = Field(False, description="Lower the case and drop punctuation first.")


class Cer(ErrorMetric, TextMetric):
    Options = ErrorRateOptions
    undefined_when = "the labels are all empty"

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._distance = import_library("rapidfuzz.distance.Levenshtein").distance

    def split_units(self, text: str) -> Sequence[str]:
        return text.strip()

    def compute_statistics(self, answer: str, label: list[str]) -> Numbers:
        if len(label) > 1:
            raise DataError(f"an error rate needs one label for a sample, not {len(label)}")
        texts = [answer, label[0]]
        said, wanted = map(self.split_units, map(_normalise, texts) if self.options.normalize else texts)
        return self._distance(said, wanted), len(wanted)

    def find_extremes(self, samples: Sequence[Numbers], counts: Array) -> Extremes[Numbers]:
        longest = max(length for _, length in samples)
        return Extremes((max(map(max, samples)), longest), (0, longest))

    def score_worthless(self) -> float:
        return 1.0


class Wer(Cer):
    def split_units(self, text: str) -> Sequence[str]:
        """Split as jiwer does, where a lone tab or line end is part of a word."""
        return [word for word in re.split(r"\s{2,}| ", text.strip()) if word]


def _normalise(text: str) -> str:
    return " ".join("".join(each for each in text.lower() if unicodedata.category(each)[0] != "P").split())
