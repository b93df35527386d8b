"""Cut samples' texts to the part that tells them apart, since many begin alike, as with one system prompt."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence

from orchestrator.common.wording import shorten, to_printable
from orchestrator.records.explanations import Explanation

_IN_A_TABLE, _IN_A_MESSAGE = 300, 60
_LONGEST_SHARED_START = 100  # Even texts that fit lose a longer one.
_OTHERS_KEPT = 8


class Excerpts:
    """It remembers a few texts, so that even a lone sample has others to differ from."""

    def __init__(self, others: Iterable[str | None] = ()) -> None:
        self._others: set[str] = set()
        self.meet(others)

    def meet(self, texts: Iterable[str | None]) -> None:
        for text in filter(None, texts):
            if len(self._others) == _OTHERS_KEPT:
                return
            self._others.add(text)

    def quote(self, text: str) -> str:
        """Quote a sample's text for a message."""
        return repr(self._cut([text], _IN_A_MESSAGE)[0])

    def cut_texts_of(self, explanation: Explanation) -> None:
        """Cut the texts of its samples and its prompts, which checks keep whole."""
        named = [each for each in explanation.samples if each.text]
        for sample, text in zip(named, self._cut([each.text or "" for each in named], _IN_A_TABLE), strict=True):
            sample.text = text
        partings = explanation.partings
        for parting, text in zip(partings, self._cut([each.prompt for each in partings], _IN_A_TABLE), strict=True):
            parting.prompt = text

    def _cut(self, texts: Sequence[str], limit: int) -> list[str]:
        if not texts:
            return []
        texts = list(map(to_printable, texts))
        starts = _choose_starts([*{*texts, *map(to_printable, self._others)}], limit)
        return [shorten(f"…{text[starts[text] :]}" if starts[text] else text, limit) for text in texts]


def _choose_starts(texts: list[str], limit: int) -> dict[str, int]:
    """Choose where each of these distinct texts starts, so that its first difference from any other shows."""
    starts, reach = {}, limit // 2
    is_all_alike = len(texts) > 1 and _count_shared(texts) > _LONGEST_SHARED_START
    pending = [(texts, _find_start(texts, 0, limit) if is_all_alike else 0)]
    while pending:
        group, start = pending.pop()
        by_opening = defaultdict(list)
        for text in group:
            starts[text] = start
            by_opening[text[start : start + reach]].append(text)
        for alike in by_opening.values():
            if len(alike) > 1 and max(map(len, alike)) - start > limit:
                pending.append((alike, _find_start(alike, start, limit)))
    return starts


def _find_start(texts: list[str], earliest: int, limit: int) -> int:
    """Find the start of a word shortly before the texts part."""
    shared = earliest + _count_shared([text[earliest:] for text in texts])
    start = shared - min(limit // 4, 40)
    return max(texts[0].find(" ", start, shared) + 1, start)


def _count_shared(texts: list[str]) -> int:
    return len(os.path.commonprefix(texts))  # noqa: RUF071 (not of paths)
