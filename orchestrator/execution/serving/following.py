"""The reference follows a server's answer, and says how far each token lies below its own choice.

It follows the text, since that is what users get. The server's ids are only a first guess at the split.
"""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from orchestrator.checks.departures import Departure, Said, count_common, to_logits
from orchestrator.common import dtypes
from orchestrator.common.disk_arrays import note_reading
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.decoding.answerer import Decoding
from orchestrator.execution.decoding.step_logits import Answer
from orchestrator.execution.serving.shown_text import ShownText
from orchestrator.execution.serving.splitting import Splitter

_TAKEN_APART = (
    "the server sends a part of its answer as reasoning or as calls of tools, so the reference can't follow it; "
    "have the server leave that in the text, as llama-server does with `--reasoning-format none`"
)
_ADVICE = "; a quantised server may need a higher `max_gap`, or else check its model and its repetition penalties"
_RAN_ON = "; the server ran on to `max_new_tokens` where the reference stops; check the server's end tokens"


class Served(NamedTuple):
    spelt: bytes  # It is the text as it was sent or, if the server's own ids decode to that, their bytes.
    shown: str  # This is the output `text`.
    tokens: list[int]
    is_chat: bool
    is_taken_apart: bool = False
    is_full: bool = False  # By the server's count, nothing ended it before `max_new_tokens`.


class Following:
    """It follows the protocol `Departures`. Nothing runs until a check asks."""

    def __init__(self, reference: Decoding, batch: CaseBatch, lead: Sequence[Answer]) -> None:
        if batch.for_model.form.vocabulary is None:
            raise DataError("the reference can follow a server's answers only if the dataset has a `tokenizer`")
        self._reference, self._batch, self._lead = reference, batch, lead
        self._vocabulary = batch.for_model.form.vocabulary
        self._said = reference.drop_stops(lead)
        self.served: list[Served] = []
        self._known: dict[tuple[object, ...], Departure | None] = {}  # Its twins share this.

    def of(self, served: list[Served]) -> Self:
        """Return one for these answers. A text that is the reference's own has its tokens too."""
        twin = copy.copy(self)
        twin.served = [
            each._replace(tokens=said) if each.shown == self._vocabulary.text(said) else each
            for each, said in zip(served, self._said, strict=True)
        ]
        return twin

    def excuses_guesses(self, row: int, max_gap: float) -> bool:
        return Said(self._said[row], to_logits(self._lead[row].logits)).excuses_guesses(max_gap)

    def find_worst(self, row: int, tokens: list[int], max_gap: float) -> Departure | None:
        served, said = self.served[row], self._said[row]
        if served.is_taken_apart:
            raise DataError(_TAKEN_APART)
        if tokens != served.tokens:  # A hook or a control has changed them.
            text = self._vocabulary.text(tokens)
            served = Served(text.encode(), text, tokens, served.is_chat)
        has_run_on = served.is_full and len(self._lead[row].chosen) < self._reference.most_tokens
        if served.shown == self._vocabulary.text(said) and not has_run_on:
            return None
        if (key := (row, served.spelt, served.is_full, *tokens, max_gap)) not in self._known:
            self._known[key] = self._follow(row, served, max_gap)
        return self._known[key]

    def _follow(self, row: int, served: Served, max_gap: float) -> Departure | None:
        tokens, said = served.tokens, self._said[row]
        reference, job = self._reference, self._reference.side.job
        ends = reference.stop | self._vocabulary.end_ids
        spelling = self._vocabulary.spelling
        splitter = Splitter(ShownText(served.spelt, spelling, is_chat=served.is_chat), spelling, reference.stop, ends)
        scores = _Scores(reference, self._batch, row, self._lead[row])
        try:
            steps, unspelt = splitter.split(scores, tokens, reference.most_tokens, max_gap, is_full=served.is_full)
        finally:
            job.enter("comparing", "run")
        answer = [step.token for step in steps if step.token is not None and not step.ends]
        if answer == said and steps[-1].gap < math.inf:
            return None
        at = max(range(min(count_common(answer, said), len(steps) - 1), len(steps)), key=lambda i: steps[i].gap)
        worst, is_on_its_own = steps[at], answer[:at] == said[:at]
        theirs = said if is_on_its_own else [*answer[:at], *[worst.best] * (worst.best not in ends)]
        advice = _RAN_ON if served.is_full and worst.best in ends else _ADVICE
        return Departure(at, worst.gap, worst.token, answer, worst.best, theirs, unspelt, advice)


class _Scores:
    """It gives the reference's logits after any answer's start. Those along its own answer are known."""

    def __init__(self, reference: Decoding, batch: CaseBatch, row: int, lead: Answer) -> None:
        self._compute, self._lead = reference.open_continuation(batch, row), lead

    def __call__(self, tokens: list[int]) -> Array:
        is_known = len(tokens) < len(self._lead.logits) and tokens == self._lead.chosen[: len(tokens)]
        scores = dtypes.widen(note_reading(self._lead.logits[len(tokens)]) if is_known else self._compute(tokens))
        if not np.isfinite(scores.max()):
            raise DataError("the reference's logits hold NaN or overflow along the server's answer")
        return to_logits(scores[None]).ravel()
