"""Score as SQuAD does, by the words that an answer shares with its best label, or by an exact match."""

import math
import re
import string
from collections import Counter
from typing import Any

import numpy as np

from orchestrator.checks.gating.scoring import Numbers
from orchestrator.checks.metrics.base import ShareMetric
from orchestrator.checks.metrics.samples import Parts, as_tensor
from orchestrator.checks.metrics.texts.scripts import is_unspaced, space_out
from orchestrator.checks.metrics.texts.text_metric import TextMetric, drop_punctuation
from orchestrator.common import dtypes
from orchestrator.common.accents import compose
from orchestrator.common.dtypes import Values
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, doubt
from orchestrator.common.wording import format_shape, shorten
from orchestrator.datasets.batches import Window
from orchestrator.datasets.text.squad import END, START

_LONGEST_ANSWER = 30  # Tokens, as in BERT's own script.
_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)


class _Best:
    """This keeps one side's best answer over the windows of one question."""

    _score, _text, _score_of_none = -math.inf, "", math.inf

    def add(self, output: dict[str, Any], window: Window) -> None:
        starts, ends = (as_tensor(output[name], name).astype(np.float64).reshape(-1) for name in (START, END))
        if not len(starts) == len(ends) == window.tokens:
            raise DataError(f"{START} is {format_shape(output[START].shape)}, for a text of {window.tokens} tokens")
        # The first token stands for no answer, which must hold in every window.
        self._score_of_none = min(self._score_of_none, starts[0] + ends[0]) if window.may_be_empty else -math.inf
        inside = slice(window.first, window.first + len(window.offsets))
        ends = np.append(ends[inside], np.full(_LONGEST_ANSWER - 1, -np.inf))
        scores = starts[inside, None] + np.lib.stride_tricks.sliding_window_view(ends, _LONGEST_ANSWER)
        start, further = divmod(int(scores.argmax()), _LONGEST_ANSWER)
        if scores[start, further] > self._score:
            self._score = scores[start, further]
            self._text = window.context[window.offsets[start][0] : window.offsets[start + further][1]]

    @property
    def answer(self) -> Any:
        return np.array("" if self._score_of_none > self._score else self._text, object)


class Spans:
    def __init__(self) -> None:
        self._sides = _Best(), _Best()

    def join(self, part: Parts, window: Window) -> Parts | None:
        """Return the whole sample, once its last window is in."""
        for output, best in zip(part[:2], self._sides, strict=True):
            if isinstance(output, dict) and START in output:
                best.add(output, window)
            elif output is not None and not window.is_last:
                raise DataError(
                    f"its passage takes several windows, and only {START} and {END} can tell which has the answer; "
                    "`rename` the outputs so, or raise `max_length`"
                )
        if not window.is_last:
            return None
        sides, self._sides = zip(part[:2], self._sides, strict=True), (_Best(), _Best())
        output, reference = (best.answer if isinstance(output, dict) else output for output, best in sides)
        return Parts(output, reference, part.label)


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
