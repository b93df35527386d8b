"""Check that a model's answers are the reference's. At each step, it may differ only at a near tie."""

import math
import os
from collections import Counter
from fractions import Fraction
from typing import Any

import numpy as np
from pydantic import Field

from orchestrator import plugins
from orchestrator.checks.base import LED_ANSWERS, Mode, Passages, Share, Verdict, declare_directions, judge_share
from orchestrator.checks.departures import AlongTheReference, Departure, Departures, Said, count_common, to_logits
from orchestrator.checks.running_check import OutputContext, RunningCheck, Setting
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values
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


class GenerationCheck(RunningCheck):
    runs = Generation

    def __init__(self, mode: Generation, setting: Setting) -> None:
        super().__init__(mode, setting)
        if setting.region or setting.left_out.mask or setting.left_out.ignore is not None:
            raise DataError(f"mode {setting.name} judges whole answers, so it takes no `region`, `mask` or `ignore`")
        self._options = mode.options
        self._counts: Counter[str] = Counter()
        self._partings: list[Parting] = []
        self._advice = ""

    @property
    def has_failed(self) -> bool:
        has_lost_one = self._counts["same"] + self._counts["near_ties"] < self._counts["samples"]
        return self.has_fault or (has_lost_one and self._options.min_accuracy == 1)

    def update(self, actual: Values, expected: Values | None, context: OutputContext) -> None:
        passages, names = context.passages, context.samples.names
        assert expected and passages
        departures = context.departures or self._read_departures(actual, expected, passages)
        if departures is None:
            return
        if not dtypes.count_items(actual[TOKENS]) == dtypes.count_items(expected[TOKENS]) == len(passages.real):
            raise DataError(f"it needs {TOKENS!r} in the shape that `generate` gives them")
        max_gap = self._options.max_gap
        for row, (own, theirs) in enumerate(zip(_list_tokens(actual), _list_tokens(expected), strict=True)):
            if worst := departures.find_worst(row, own, max_gap):
                self._note_parting(worst, names[row] if names else passages.before(row, 0), passages)
            excuses_zeros = departures.excuses_guesses(row, max_gap)
            self._counts.update(
                samples=1, same=int(not worst), common=count_common(own, theirs), zeros=int(excuses_zeros)
            )

    def _read_departures(self, actual: Values, expected: Values, passages: Passages) -> Departures | None:
        self.met_nan = dtypes.holds_nan(actual[LOGITS])
        if self.met_nan or dtypes.holds_nan(expected[LOGITS]):
            self.fail(f"the {'model' if self.met_nan else 'reference'}'s logits hold NaN")
            return None
        return AlongTheReference(_read_answers(actual, passages), _read_answers(expected, passages))

    def _note_parting(self, worst: Departure, prompt: str, passages: Passages) -> None:
        self._counts["near_ties"] += (is_near := worst.gap <= self._options.max_gap)
        step, start, theirs = worst.step, worst.answer[: worst.step], worst.reference_answer
        # Each is spelt whole, since a token may hold only a part of a character.
        own_text, their_text = passages.spell(worst.answer) + worst.unspelt, passages.spell(theirs)
        common = os.path.commonprefix([passages.spell_whole_characters(start), own_text, their_text])  # noqa: RUF071
        texts = {
            "token": "" if worst.token is None else _spell_token(worst.token, worst.answer, step, common, passages),
            "reference_token": _spell_token(worst.reference_token, theirs, step, common, passages),
            "rest": own_text[len(common) :],
            "reference_rest": their_text[len(common) :],
        }
        shown = {name: to_printable(shorten(text, _LONGEST_TEXT)) for name, text in texts.items()}
        shown["prompt"] = prompt  # `excerpts` cuts it, once the others are known.
        shown["common"] = _keep_end(to_printable(common), _LONGEST_TEXT)
        parting = Parting(sample=self._counts["samples"], step=step, gap=worst.gap, near_tie=is_near, **shown)
        self._partings = sorted([*self._partings, parting], key=lambda each: -each.gap)[:_SHOWN]
        if self._partings[0] is parting:
            self._advice = worst.advice

    def verdict(self) -> Verdict:
        samples, same, near = (self._counts[key] for key in ("samples", "same", "near_ties"))
        least, mean_prefix = self._options.min_accuracy, self._counts["common"] / samples
        words = f"the model gives the reference's answer to {same:,} of {plural(samples, 'prompt')}"
        words += f", and differs only at a near tie in {near:,} more" if near else ""
        verdict = judge_share("answers that count", same + near, samples, least, words)
        verdict.metrics = {"samples": samples, "same": same, "near_ties": near, "mean_prefix": mean_prefix}
        verdict.zeros_would_pass = self._counts["zeros"] >= least * samples
        if not verdict.passed:
            verdict.message += f"; {self._describe_parting(self._partings[0])}{self._advice}"
        verdict.explanation = Explanation(partings=self._partings) if self._partings else None
        return verdict

    def _describe_parting(self, worst: Parting) -> str:
        own, theirs = (_keep_end(worst.common, 60) + shorten(rest, 60) for rest in (worst.rest, worst.reference_rest))
        prompt = self.excerpts.quote(worst.prompt)
        found = f"the worst is sample {worst.sample:,} ({prompt}): got {own!r}, expected {theirs!r}"
        if not worst.token and worst.gap == math.inf:
            return f"{found}; after {plural(worst.step, 'token')}, no token can go on with that text or end it there"
        return (
            f"{found}; after {plural(worst.step, 'token')} the model chooses {worst.token!r} and the reference "
            f"{worst.reference_token!r}; the reference's log-probabilities of the two are "
            f"{format_number(worst.gap, 3)} apart, which is above `max_gap: {self._options.max_gap:g}`"
        )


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
    parts = zip(_list_tokens(outputs), logits, passages.real.sum(axis=1), strict=True)
    return [Said(each, to_logits(rows[:steps]), passages.lower_barred) for each, rows, steps in parts]


def _list_tokens(outputs: Values) -> list[list[int]]:
    return [np.ravel(each).tolist() for each in outputs[TOKENS]]


def _keep_end(text: str, limit: int) -> str:
    return text if len(text) <= limit else "…" + text[1 - limit :]
