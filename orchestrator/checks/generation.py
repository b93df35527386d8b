"""Check that a model's answers are the reference's. At each step, it may differ only at a near tie."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from orchestrator import plugins
from orchestrator.checks.base import LED_ANSWERS, Mode, Passages, Share, Verdict, declare_directions, judge_share
from orchestrator.checks.numerics.scores import are_probabilities, as_logits, take_scores
from orchestrator.checks.running_check import OutputContext, RunningCheck, Setting
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_number, plural, shorten, to_printable
from orchestrator.records.explanations import Explanation, Parting
from orchestrator.specs.fields import Bound

TOKENS, TEXT, LOGITS = "tokens", "text", "logits"
_SHOWN, _LONGEST_TEXT, _MOST_BYTES_IN_A_CHARACTER = 50, 400, 4


class GenerationOptions(plugins.Options):
    min_accuracy: Share = Field(Fraction(1), description="The share of answers that are the same, or part at a tie.")
    max_gap: Bound = Field(0.1, description="Between the reference's log-probabilities of two tokens that nearly tie.")


class Generation(Mode):
    Options = GenerationOptions
    judges_zeros = True
    directions = declare_directions(higher="same mean_prefix", neither="samples near_ties")

    @classmethod
    def find_lack(cls, options: Any, given: set[str]) -> str | None:
        return None if LED_ANSWERS in given else "`generate`, a `model` and a `reference`"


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


class Departure(NamedTuple):
    """At this step, the model chooses another token than the reference."""

    step: int
    token: int
    gap: float
    answer: list[int]  # The reference's up to there, and what is known of the model's from there on.


class GenerationCheck(RunningCheck):
    runs = Generation

    def __init__(self, mode: Generation, setting: Setting) -> None:
        super().__init__(mode, setting)
        if setting.region or setting.left_out.mask or setting.left_out.ignore is not None:
            raise DataError(f"mode {setting.name} judges whole answers, so it takes no `region`, `mask` or `ignore`")
        self._options = mode.options
        self._counts: Counter[str] = Counter()
        self._partings: list[Parting] = []

    @property
    def has_failed(self) -> bool:
        has_lost_one = self._counts["same"] + self._counts["near_ties"] < self._counts["samples"]
        return self.has_fault or (has_lost_one and self._options.min_accuracy == 1)

    def update(self, actual: Values, expected: Values | None, context: OutputContext) -> None:
        passages, names = context.passages, context.samples.names
        assert expected and passages
        self.met_nan = dtypes.holds_nan(actual[LOGITS])
        if self.met_nan or dtypes.holds_nan(expected[LOGITS]):
            self.fail(f"the {'model' if self.met_nan else 'reference'}'s logits hold NaN")
            return
        pairs = zip(_read_answers(actual, passages), _read_answers(expected, passages), strict=True)
        for row, (own, theirs) in enumerate(pairs):
            common = count_common(own.tokens, theirs.tokens)
            if own.tokens == theirs.tokens:
                self._counts["same"] += 1
            else:
                prompt = names[row] if names else passages.before(row, 0)
                self._note_parting(_find_worst_departure(own, theirs, common), theirs, prompt, passages)
            excuses_zeros = theirs.measure_gaps(np.zeros(len(theirs.logits), np.int64)).max() <= self._options.max_gap
            self._counts.update(samples=1, common=common, zeros=int(excuses_zeros))

    def _note_parting(self, worst: Departure, theirs: Said, prompt: str, passages: Passages) -> None:
        self._counts["near_ties"] += (is_near := worst.gap <= self._options.max_gap)
        step, start = worst.step, theirs.tokens[: worst.step]
        # Each is spelt whole, since a token may hold only a part of a character.
        own_text, their_text = passages.spell(worst.answer), passages.spell(theirs.tokens)
        common = os.path.commonprefix([passages.spell_whole_characters(start), own_text, their_text])  # noqa: RUF071
        texts = {
            "prompt": prompt,
            "token": _spell_token(worst.token, worst.answer, step, common, passages),
            "reference_token": _spell_token(theirs.get_choice(step), theirs.tokens, step, common, passages),
            "rest": own_text[len(common) :],
            "reference_rest": their_text[len(common) :],
        }
        shown = {name: to_printable(shorten(text, _LONGEST_TEXT)) for name, text in texts.items()}
        shown["common"] = _keep_end(to_printable(common), _LONGEST_TEXT)
        parting = Parting(sample=self._counts["samples"], step=step, gap=worst.gap, near_tie=is_near, **shown)
        self._partings = sorted([*self._partings, parting], key=lambda each: -each.gap)[:_SHOWN]

    def verdict(self) -> Verdict:
        samples, same, near = (self._counts[key] for key in ("samples", "same", "near_ties"))
        least, mean_prefix = self._options.min_accuracy, self._counts["common"] / samples
        words = f"of {plural(samples, 'answer')}, {same:,} the same and {near:,} parting at a near tie"
        verdict = judge_share("answers that count", same + near, samples, least, words)
        verdict.metrics = {"samples": samples, "same": same, "near_ties": near, "mean_prefix": mean_prefix}
        verdict.zeros_would_pass = self._counts["zeros"] >= least * samples
        if not verdict.passed:
            verdict.message += f"; {self._describe_parting(self._partings[0])}"
        verdict.explanation = Explanation(partings=self._partings) if self._partings else None
        return verdict

    def _describe_parting(self, worst: Parting) -> str:
        own, theirs = (_keep_end(worst.common, 60) + shorten(rest, 60) for rest in (worst.rest, worst.reference_rest))
        return (
            f"the worst is sample {worst.sample:,} ({shorten(worst.prompt, 60)!r}): got {own!r}, expected {theirs!r}; "
            f"they part after {plural(worst.step, 'token')}, with {worst.token!r} for {worst.reference_token!r}, "
            f"which the reference puts {format_number(worst.gap, 3)} apart, above `max_gap`, {self._options.max_gap:g}"
        )


def _find_worst_departure(own: Said, theirs: Said, step: int) -> Departure:
    """Search from `step`, where the answers part. The model was led on along the reference's, so all count."""
    first = Departure(step, own.get_choice(step), theirs.measure_gap(own.get_choice(step), step), own.tokens)
    choices = own.logits.argmax(axis=1)
    # A token beyond the reference's vocabulary has no score there.
    width = theirs.logits.shape[1]
    gaps = np.where(choices < width, theirs.measure_gaps(choices.clip(max=width - 1)), np.inf)
    later = int(gaps.argmax())
    if later <= step or gaps[later] <= first.gap:
        return first
    token = int(choices[later])
    return Departure(later, token, float(gaps[later]), [*theirs.tokens[:later], token])


def _spell_token(token: int, answer: list[int], step: int, common: str, passages: Passages) -> str:
    """Spell a token. One that holds a part of a character is shown as that character."""
    alone = passages.spell([token])
    if passages.spell_whole_characters([token]) == alone:
        return alone
    ends = range(step + 1, min(step + _MOST_BYTES_IN_A_CHARACTER, len(answer)) + 1)
    return next(filter(None, (passages.spell_whole_characters(answer[:end])[len(common) :] for end in ends)), alone)


def _read_answers(outputs: Values, passages: Passages) -> list[Said]:
    tokens, logits = outputs[TOKENS], outputs[LOGITS]
    if getattr(logits, "shape", ())[:-1] != passages.real.shape or dtypes.count_items(tokens) != len(logits):
        raise DataError(f"it needs {TOKENS!r} and {LOGITS!r} in the shapes that `generate` gives them")
    parts = zip(tokens, dtypes.widen(logits), passages.real.sum(axis=1), strict=True)
    return [Said(np.ravel(each).tolist(), _as_logits(rows[:steps])) for each, rows, steps in parts]


def _as_logits(scores: Array) -> Array:
    return as_logits(scores, "probabilities" if are_probabilities(scores) else "logits")


def count_common(first: Sequence[object], second: Sequence[object]) -> int:
    """Count the items before the first that differs."""
    return next((i for i, (a, b) in enumerate(itertools.zip_longest(first, second)) if a != b), len(first))


def _keep_end(text: str, limit: int) -> str:
    return text if len(text) <= limit else "…" + text[1 - limit :]
