"""SQuAD's two scores: the words that an answer shares with its best label, and whether it matches one."""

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
    def outputs_read_together(cls, options: object, outputs: Values) -> list[str]:
        return [START, END] if START in outputs and END in outputs else []

    def read(self, output: object, label: list[str]) -> str:
        if isinstance(output, dict) and START in output:
            raise DataError(f"only a `squad` dataset knows the text that {START} and {END} point into")
        if getattr(output, "dtype", dtypes.TEXT).kind == "f" and dtypes.count_items(output):
            raise DataError(f"this metric needs text, or the outputs {START} and {END}; `rename` can name them so")
        return super().read(output, label)

    def statistics(self, answer: str, label: list[str]) -> Numbers:
        said, accepted = _words(answer), list(filter(None, map(_words, label))) or [[]]
        return max(self.agreement(said, wanted) for wanted in accepted), 1

    def agreement(self, said: list[str], wanted: list[str]) -> float:
        return float(said == wanted)


class AnswerF1(AnswerMatch):
    def agreement(self, said: list[str], wanted: list[str]) -> float:
        if not (said and wanted):
            return super().agreement(said, wanted)
        return 2 * (Counter(said) & Counter(wanted)).total() / (len(said) + len(wanted))


def _words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_WITHOUT_PUNCTUATION)).split()
