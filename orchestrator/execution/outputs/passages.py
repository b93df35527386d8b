"""Keeps the texts behind a batch of logits, so that a check can show a token in its context."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.common.wording import shorten
from orchestrator.datasets.tokens.spelling import BROKEN
from orchestrator.datasets.tokens.vocabulary import Vocabulary
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.on_host.decoder_steps import Barred

_TOKENS_SHOWN = 16
_MOST_CUT = 16  # More tokens than this that spell no character are garbage, and not part of one.
_NONE_BARRED = Barred()


@dataclass(slots=True)
class TokenPassages:
    tokens: list[list[int]]
    given: list[int]  # How many of each text's tokens the first row of logits follows.
    real: Array  # [samples, positions], false where there is no such row.
    vocabulary: Vocabulary | None
    barred: Barred = _NONE_BARRED
    sources: Sequence[str] = ()  # These name what an encoder has read for each text.

    @classmethod
    def of_windows(cls, batch: SideBatch) -> Self | None:
        ids, real = batch.ids, batch.real
        return None if ids is None or real is None else cls(ids.tolist(), [1] * len(ids), real, batch.form.vocabulary)

    @classmethod
    def of_answers(cls, prompts: list[list[int]], answers: list[list[int]], vocabulary: Vocabulary | None) -> Self:
        lengths = np.array(list(map(len, answers)))
        tokens = [prompt + answer for prompt, answer in zip(prompts, answers, strict=True)]
        return cls(tokens, list(map(len, prompts)), np.arange(lengths.max()) < lengths[:, None], vocabulary)

    def lower_barred(self, logits: Array, step: int) -> Array:
        return self.barred.lower(logits, step)

    def spell(self, ids: list[int]) -> str:
        text = self._decode(ids)
        if not (text.startswith(BROKEN) or text.endswith(BROKEN)):
            return text
        start, end = self._find_whole_characters(ids)
        before, after = ("".join(f"<id {each}>" for each in part) for part in (ids[:start], ids[end:]))
        return before + self._decode(ids[start:end]) + after

    def spell_whole_characters(self, ids: list[int]) -> str:
        start, end = self._find_whole_characters(ids)
        return self._decode(ids[start:end])

    def _find_whole_characters(self, ids: list[int]) -> tuple[int, int]:
        start, end = 0, len(ids)
        while max(start, len(ids) - _MOST_CUT) < end and self._decode(ids[start:end]).endswith(BROKEN):
            end -= 1
        while start < min(end, _MOST_CUT) and self._decode(ids[start:end]).startswith(BROKEN):
            start += 1
        return start, end

    def _decode(self, ids: list[int]) -> str:
        return self.vocabulary.text(ids) if self.vocabulary else " ".join(map(str, ids))

    def before(self, sample: int, position: int) -> str:
        end = self.given[sample] + position
        source = f"{shorten(self.sources[sample], 40)} → " if sample < len(self.sources) else ""
        shown = self.tokens[sample][max(end - _TOKENS_SHOWN, self.given[sample] if source else 0) : end]
        return source + "…" * (len(shown) == _TOKENS_SHOWN < end) + self.spell(shown)
