"""Mode `generation` asks where each answer departs furthest from what the reference would say."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from orchestrator.checks.numerics.scores import are_probabilities, as_logits, take_scores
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

    def measure_zeros(self, row: int) -> float:
        """Return the widest gap of a model whose logits are all zero."""


def to_logits(scores: Array) -> Array:
    return as_logits(scores, "probabilities" if are_probabilities(scores) else "logits")


class Said(NamedTuple):
    """This is one side's part in one sample."""

    tokens: list[int]
    logits: Array  # For each step along the reference's answer, with that of its stop token.

    def get_choice(self, step: int) -> int:
        """Return the token chosen where both answers still agree on all before. Past the end, it is a stop token."""
        return self.tokens[step] if step < len(self.tokens) else int(self.logits[step].argmax())

    def measure_gap(self, token: int, step: int) -> float:
        """Return the gap between `token` and the chosen one. Logits and log-probabilities differ by the same."""
        scores, chosen = self.logits[step], self.get_choice(step)
        is_a_rival = token != chosen and 0 <= token < len(scores)
        return abs(float(scores[chosen]) - float(scores[token])) if is_a_rival else math.inf

    def measure_gaps(self, tokens: Array) -> Array:
        """Return how far one token for each step lies below the best."""
        return np.asarray(self.logits.max(axis=1) - take_scores(self.logits, tokens).astype(np.float64))

    def measure_zeros(self) -> float:
        return float(self.measure_gaps(np.zeros(len(self.logits), np.int64)).max())


class AlongTheReference:
    """The model was led along the reference's answers, so its choice at each of their steps counts."""

    def __init__(self, own: list[Said], theirs: list[Said]) -> None:
        self._own, self._theirs = own, theirs

    def measure_zeros(self, row: int) -> float:
        return self._theirs[row].measure_zeros()

    def find_worst(self, row: int, tokens: list[int], max_gap: float) -> Departure | None:
        own, theirs = self._own[row], self._theirs[row]
        if tokens == theirs.tokens:
            return None
        step = count_common(tokens, theirs.tokens)
        token, answer = own.get_choice(step), tokens
        gap, choices = theirs.measure_gap(token, step), own.logits.argmax(axis=1)
        # A token beyond the reference's vocabulary has no score there.
        width = theirs.logits.shape[1]
        gaps = np.where(choices < width, theirs.measure_gaps(choices.clip(max=width - 1)), np.inf)
        if (later := int(gaps.argmax())) > step and gaps[later] > gap:
            step, token, gap = later, int(choices[later]), float(gaps[later])
            answer = [*theirs.tokens[:step], token]
        return Departure(step, gap, token, answer, theirs.get_choice(step), theirs.tokens)


def count_common(first: Sequence[object], second: Sequence[object]) -> int:
    """Count the items before the first that differs."""
    return next((i for i, (a, b) in enumerate(itertools.zip_longest(first, second)) if a != b), len(first))
