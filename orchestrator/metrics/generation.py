"""Whether a model's answers are the reference's. They may part only where the reference itself nearly did."""

import math
from collections import Counter
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from orchestrator import dtypes, plugins
from orchestrator.comparators.base import LED_ANSWERS, Mode, Passages, Share, Verdict
from orchestrator.comparators.running_check import RunningCheck
from orchestrator.comparators.selection import LeftOut
from orchestrator.data.datasets.base import DataBatch
from orchestrator.dtypes import Array, Values
from orchestrator.errors import DataError
from orchestrator.explanations import Explanation, Parting
from orchestrator.fields import Bound
from orchestrator.results import Margin
from orchestrator.wording import number, percent, plural, printable, shorten

TOKENS, TEXT, LOGITS = "tokens", "text", "logits"
VIEWS = frozenset({TOKENS, TEXT, LOGITS})  # Of one answer.
_SHOWN, _LONGEST_TEXT = 50, 400


class GenerationOptions(plugins.Options):
    min_accuracy: Share = Field(Fraction(1), description="The share of answers that are the same, or part at a tie.")
    max_gap: Bound = Field(0.1, description="Between the reference's log-probabilities of two tokens that nearly tie.")


class Generation(Mode):
    Options = GenerationOptions

    @classmethod
    def lacks(cls, options: Any, given: set[str]) -> str | None:
        return None if LED_ANSWERS in given else "`generate`, a `model` and a `reference`"


class Said(NamedTuple):
    """One side's part in one sample."""

    tokens: list[int]
    logits: Array  # Along the reference's answer.

    def choice_at(self, step: int) -> int:
        """Where the two answers still have all earlier tokens in common. Past its end, that is a stop token."""
        return self.tokens[step] if step < len(self.tokens) else int(self.logits[step].argmax())

    def gap_to(self, token: int, step: int) -> float:
        """From the token that it chose. Logits and log-probabilities differ by the same."""
        scores, chosen = self.logits[step], self.choice_at(step)
        is_a_rival = token != chosen and 0 <= token < len(scores)
        return abs(float(scores[chosen]) - float(scores[token])) if is_a_rival else math.inf


class GenerationCheck(RunningCheck):
    def __init__(self, name: str, mode: Generation, region: str | None, left_out: LeftOut) -> None:
        super().__init__(name, mode, TOKENS, region, left_out)
        if region or left_out.mask or left_out.ignore is not None:
            raise DataError(f"mode {name} judges whole answers, so it takes no `region`, `mask` or `ignore`")
        self._options = mode.options
        self._counts: Counter[str] = Counter()
        self._partings: list[Parting] = []

    def update(self, actual: Values, expected: Values, batch: DataBatch, passages: Passages) -> None:
        for side, outputs in (("the model's", actual), ("the reference's", expected)):
            if dtypes.holds_nan(outputs[LOGITS]):
                self.fail(f"{side} logits hold NaN")
        if self._fault:
            return
        pairs = zip(_answers_in(actual, passages), _answers_in(expected, passages), strict=True)
        for row, (own, theirs) in enumerate(pairs):
            common = _common_start(own.tokens, theirs.tokens)
            if own.tokens == theirs.tokens:
                self._counts["same"] += 1
            else:
                prompt = batch.texts[row] if batch.texts else passages.before(row, 0)
                self._note_parting(own, theirs, common, prompt, passages)
            zeros = _common_start([0] * len(theirs.tokens), theirs.tokens)
            excuses_zeros = zeros == len(theirs.tokens) or theirs.gap_to(0, zeros) <= self._options.max_gap
            self._counts.update(samples=1, common=common, zeros=excuses_zeros)

    def _note_parting(self, own: Said, theirs: Said, step: int, prompt: str, passages: Passages) -> None:
        gap = theirs.gap_to(own.choice_at(step), step)
        self._counts["near_ties"] += (is_near := gap <= self._options.max_gap)
        texts = {
            "prompt": prompt,
            "token": passages.spell([own.choice_at(step)]),
            "reference_token": passages.spell([theirs.choice_at(step)]),
            "rest": passages.spell(own.tokens[step:]),
            "reference_rest": passages.spell(theirs.tokens[step:]),
        }
        common = passages.spell(own.tokens[:step])
        for name, side in (("rest", own), ("reference_rest", theirs)):  # Spelt alone, it may lose its leading space.
            if (whole := passages.spell(side.tokens)).startswith(common):
                texts[name] = whole.removeprefix(common)
        shown = {name: printable(shorten(text, _LONGEST_TEXT)) for name, text in texts.items()}
        shown["common"] = printable(_end_of(common, _LONGEST_TEXT))
        self._partings.append(Parting(sample=self._counts["samples"], step=step, gap=gap, near_tie=is_near, **shown))
        self._partings = sorted(self._partings, key=lambda parting: -parting.gap)[:_SHOWN]

    def verdict(self) -> Verdict:
        samples, same, near = (self._counts[key] for key in ("samples", "same", "near_ties"))
        needed = self._options.min_accuracy * samples
        metrics = {"samples": samples, "same": same, "near_ties": near, "mean_prefix": self._counts["common"] / samples}
        verdict = Verdict(same + near >= needed, metrics, zeros_would_pass=self._counts["zeros"] >= needed)
        share, floor = (same + near) / samples, float(self._options.min_accuracy)
        verdict.margins = [Margin.at_least("answers that count", share, floor, is_share=True)]
        verdict.message = (
            f"of {plural(samples, 'answer')}, {same:,} the same and {near:,} parting at a near tie "
            f"({percent(share, floor)}), {'at least' if verdict.passed else 'below'} {percent(floor, share)}"
        )
        if not verdict.passed:
            verdict.message += f"; {self._in_words(self._partings[0])}"
        verdict.explanation = Explanation(partings=self._partings) if self._partings else None
        return verdict

    def _in_words(self, worst: Parting) -> str:
        own, theirs = (_end_of(worst.common, 60) + shorten(rest, 60) for rest in (worst.rest, worst.reference_rest))
        return (
            f"the worst is sample {worst.sample:,} ({shorten(worst.prompt, 60)!r}): got {own!r}, expected {theirs!r}; "
            f"they part after {plural(worst.step, 'token')}, with {worst.token!r} for {worst.reference_token!r}, "
            f"which the reference puts {number(worst.gap, 3)} apart, above `max_gap`, {self._options.max_gap:g}"
        )


def _answers_in(outputs: Values, passages: Passages) -> list[Said]:
    tokens, logits = outputs[TOKENS], outputs[LOGITS]
    if getattr(logits, "shape", ())[:-1] != passages.real.shape or dtypes.item_count(tokens) != len(logits):
        raise DataError(f"it needs {TOKENS!r} and {LOGITS!r} in the shapes that `generate` gives them")
    return [Said(np.ravel(each).tolist(), rows) for each, rows in zip(tokens, dtypes.widen(logits), strict=True)]


def _common_start(first: list[int], second: list[int]) -> int:
    length = min(len(first), len(second))
    return int(np.append(np.array(first[:length]) != second[:length], True).argmax())


def _end_of(text: str, limit: int) -> str:
    return shorten(text[::-1], limit)[::-1]
