"""Mode `generation` asks where each answer departs furthest from what the reference would say."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from orchestrator.checks.numerics.scores import are_probabilities, as_logits
from orchestrator.common import dtypes
from orchestrator.common.disk_arrays import note_reading
from orchestrator.common.dtypes import Array


class Departure(NamedTuple):
    """At this step, the model chooses another token than the reference."""

    step: int
    gap: float
    token: int | None  # It is None where no token can spell the model's text within `max_new_tokens`.
    answer: list[int]  # What both share up to there, and what is known of the model's from there on.
    reference_token: int
    reference_answer: list[int]
    unspelt: str = ""  # This text follows `answer`.
    advice: str = ""  # It ends the message of a failure.


class Departures(Protocol):
    """It covers one batch. The reference's logits lie along its own answers, or it follows a server's."""

    def find_worst(self, row: int, tokens: list[int], max_gap: float) -> Departure | None:
        """Return None if that answer is the reference's own."""

    def excuses_guesses(self, row: int, max_gap: float) -> bool:
        """Tell whether a model that knows nothing would stay within the gap."""


def to_logits(scores: Array) -> Array:
    return as_logits(scores, "probabilities" if are_probabilities(scores) else "logits")


class Said(NamedTuple):
    """This is one side's part in one sample. Its logits are read a step at a time."""

    tokens: list[int]
    logits: Array  # For each step along the reference's answer, with that of its stop token.
    lower_barred: Callable[[Array, int], Array] = lambda scores, _step: scores

    def read_scores(self, step: int) -> Array:
        return self.lower_barred(dtypes.widen(note_reading(self.logits[step])), step)

    def get_choice(self, step: int) -> int:
        """Return the token chosen where both answers still agree on all before. Past the end, it is a stop token."""
        return self.tokens[step] if step < len(self.tokens) else int(self.read_scores(step).argmax())

    def measure_gap(self, token: int, step: int) -> float:
        """Return the gap between `token` and the chosen one. Logits and log-probabilities differ by the same."""
        scores, chosen = self.read_scores(step), self.get_choice(step)
        is_a_rival = token != chosen and 0 <= token < len(scores)
        return abs(float(scores[chosen]) - float(scores[token])) if is_a_rival else math.inf

    def list_likeliest(self) -> list[int]:
        return [int(self.read_scores(step).argmax()) for step in range(len(self.logits))]

    def measure_gaps(self, tokens: list[int]) -> Array:
        """Return how far one token for each step lies below the best. One beyond the vocabulary has no score."""
        steps = zip(map(self.read_scores, range(len(self.logits))), tokens, strict=True)
        return np.array([float(x.max()) - float(x[token]) if token < len(x) else math.inf for x, token in steps])

    def excuses_guesses(self, max_gap: float) -> bool:
        """Tell whether most tokens are near ties at each step, or the first is, which logits of zero would choose."""
        steps = map(self.read_scores, range(len(self.logits)))
        are_near = (float(scores.max()) - scores.astype(np.float64) <= max_gap for scores in steps)
        return all(near[0] or near.mean() > 0.5 for near in are_near)


class AlongTheReference:
    """The model was led along the reference's answers, so its choice at each of their steps counts."""

    def __init__(self, own: list[Said], theirs: list[Said]) -> None:
        self._own, self._theirs = own, theirs

    def excuses_guesses(self, row: int, max_gap: float) -> bool:
        return self._theirs[row].excuses_guesses(max_gap)

    def find_worst(self, row: int, tokens: list[int], max_gap: float) -> Departure | None:
        own, theirs = self._own[row], self._theirs[row]
        if tokens == theirs.tokens:
            return None
        step = count_common(tokens, theirs.tokens)
        token, answer, advice = own.get_choice(step), tokens, ""
        gap, choices = theirs.measure_gap(token, step), own.list_likeliest()
        gaps = theirs.measure_gaps(choices)
        if (later := int(gaps.argmax())) > step and gaps[later] > gap:
            advice = f"; the model was led there along the reference's answer, which it first leaves at step {step:,}"
            step, token, gap = later, choices[later], float(gaps[later])
            answer = [*theirs.tokens[:step], token]
        return Departure(step, gap, token, answer, theirs.get_choice(step), theirs.tokens, advice=advice)


def count_common(first: Sequence[object], second: Sequence[object]) -> int:
    """Count the items before the first that differs."""
    return next((i for i, (a, b) in enumerate(itertools.zip_longest(first, second)) if a != b), len(first))
