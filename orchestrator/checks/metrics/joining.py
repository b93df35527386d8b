"""A sample may take several rows, which may come in several batches. A `Joiner` makes one of them for a metric."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from orchestrator.checks.metrics.samples import Parts, as_tensor
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape
from orchestrator.datasets.batches import Samples, Window
from orchestrator.datasets.text.squad import END, START

_LONGEST_ANSWER = 30  # Tokens, as in BERT's own script.


class Joined(NamedTuple):
    sample: Parts | None  # None if nothing of it is judged.
    name: str | None


class Joiner:
    """Here each row is a sample of its own."""

    def join(self, part: Joined, batch: Samples, row: int) -> Joined | None:
        """Take a row, and return its sample if that is now whole."""
        return part


class Choices(Joiner):
    """A choice that ties with the right one beats it, or a constant model would pass where the first is right."""

    def join(self, part: Joined, batch: Samples, row: int) -> Joined | None:
        if (sample := part.sample) is None or getattr(sample.label, "size", 0) != 1 or sample.label.dtype.kind != "i":
            return part
        texts = (batch.details[row]["choices"] if batch.details else None) or ()
        output, reference = (_lose_ties(each, int(sample.label.item()), texts) for each in sample[:2])
        return part._replace(sample=sample._replace(output=output, reference=reference))


def _lose_ties(scores: Any, label: int, texts: Sequence[str]) -> Any:
    """A copy of the right choice is no rival."""
    is_scored = isinstance(scores, np.ndarray) and scores.shape == (len(texts),) and scores.dtype.kind == "f"
    if not (is_scored and label in range(len(scores))):
        return scores
    settled = np.where([text == texts[label] for text in texts], -np.inf, scores).astype(scores.dtype)
    settled[label] = np.nextafter(scores, -np.inf)[label] if scores[label] in settled else scores[label]
    return settled


class Spans(Joiner):
    """It finds the best answer in all the windows on a question's passage."""

    def __init__(self) -> None:
        self._sides = _Best(), _Best()

    def join(self, part: Joined, batch: Samples, row: int) -> Joined | None:
        assert batch.windows is not None
        sample, window = part.sample, batch.windows[row]
        if sample is None:
            return part if window.is_last else None
        for output, best in zip(sample[:2], self._sides, strict=True):
            if isinstance(output, dict) and START in output:
                best.add(output, window)
            elif output is not None and not window.is_last:
                raise DataError(
                    f"its passage takes several windows, and only {START} and {END} can tell which has the answer; "
                    "`rename` the outputs so, or raise `max_length`"
                )
        if not window.is_last:
            return None
        sides, self._sides = zip(sample[:2], self._sides, strict=True), (_Best(), _Best())
        output, reference = (best.answer if isinstance(output, dict) else output for output, best in sides)
        return part._replace(sample=Parts(output, reference, sample.label))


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
