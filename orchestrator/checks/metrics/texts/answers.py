"""Score as SQuAD does, by the words that an answer shares with its best label, or by an exact match."""

import re
import string
from collections import Counter

from orchestrator.checks.gating.scoring import Numbers
from orchestrator.checks.metrics.sums import Share
from orchestrator.checks.metrics.texts.text_metric import TextMetric
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values
from orchestrator.common.errors import DataError
from orchestrator.datasets.text.squad import END, START

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


class AnswerMatch(Share, TextMetric):
    @classmethod
    def list_joint_outputs(cls, options: object, outputs: Values) -> list[str]:
        return [START, END] if START in outputs and END in outputs else []

    def read(self, output: object, label: list[str]) -> str:
        if isinstance(output, dict) and START in output:
            raise DataError(f"only a `squad` dataset knows the text that {START} and {END} point into")
        if getattr(output, "dtype", dtypes.TEXT).kind == "f" and dtypes.count_items(output):
            raise DataError(f"this metric needs text, or the outputs {START} and {END}; `rename` can name them so")
        return super().read(output, label)

    def compute_statistics(self, answer: str, label: list[str]) -> Numbers:
        said, accepted = _split_words(answer), list(filter(None, map(_split_words, label))) or [[]]
        return max(self.compute_agreement(said, wanted) for wanted in accepted), 1

    def compute_agreement(self, said: list[str], wanted: list[str]) -> float:
        return float(said == wanted)


class AnswerF1(AnswerMatch):
    def compute_agreement(self, said: list[str], wanted: list[str]) -> float:
        if not (said and wanted):
            return super().compute_agreement(said, wanted)
        return 2 * (Counter(said) & Counter(wanted)).total() / (len(said) + len(wanted))


def _split_words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()
