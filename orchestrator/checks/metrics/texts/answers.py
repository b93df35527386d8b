"""Score as SQuAD does, by the words that an answer shares with its best label, or by an exact match."""

import re
import string
from collections import Counter

from orchestrator.checks.gating.scoring import Numbers
from orchestrator.checks.metrics.base import ShareMetric
from orchestrator.checks.metrics.texts.scripts import is_unspaced, space_out
from orchestrator.checks.metrics.texts.text_metric import TextMetric, drop_punctuation
from orchestrator.common import dtypes
from orchestrator.common.accents import compose
from orchestrator.common.dtypes import Values
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, doubt
from orchestrator.common.wording import shorten
from orchestrator.datasets.text.squad import END, START

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


class AnswerMatch(ShareMetric, TextMetric):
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
        self._doubt_empty_match(answer, label)
        if any(map(is_unspaced, [answer, *label])):  # MLQA's script scores Chinese so.
            answer, *label = (space_out(drop_punctuation(compose(text))) for text in (answer, *label))
        said, accepted = _split_words(answer), list(filter(None, map(_split_words, label))) or [[]]
        return max(self.compute_agreement(said, wanted) for wanted in accepted), 1

    def _doubt_empty_match(self, answer: str, label: list[str]) -> None:
        """SQuAD's script drops articles and signs, so any empty answer matches the label A."""
        if self.notices or not any(map(str.strip, label)) or any(map(_split_words, [answer, *label])):
            return
        if _keep_articles(answer) not in map(_keep_articles, label):
            what = f"the answer {shorten(answer, 20)!r} matches the label {shorten(label[0], 20)!r}"
            why = "since articles and signs are dropped; score such labels with `accuracy`"
            self.notices.append(doubt(f"{what}, {why}", Code.FROM_MODE))

    def compute_agreement(self, said: list[str], wanted: list[str]) -> float:
        return float(said == wanted)


class AnswerF1(AnswerMatch):
    def compute_agreement(self, said: list[str], wanted: list[str]) -> float:
        if not (said and wanted):
            return super().compute_agreement(said, wanted)
        return 2 * (Counter(said) & Counter(wanted)).total() / (len(said) + len(wanted))


def _split_words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", compose(text.lower()).translate(_WITHOUT_PUNCTUATION)).split()


def _keep_articles(text: str) -> list[str]:
    """Split a text that has no other words. If it has only signs, those are kept."""
    return text.lower().translate(_WITHOUT_PUNCTUATION).split() or text.split()
