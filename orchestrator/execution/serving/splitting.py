"""A server's text may not show how it was split into tokens. This looks for a split that the reference finds likely."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.datasets.text.spelling import BROKEN, Spelling

_MOST_RETREATS = 32  # Each costs the reference a pass over the prompt.
_LIKELIEST = 8  # Only so many tokens of a step are tried as ones that the text doesn't show whole.


class Step(NamedTuple):
    token: int | None  # None if no token can go on with the text.
    gap: float
    best: int  # This is the reference's own choice.
    ends: bool = False  # The token stops the answer.


class _Path(NamedTuple):
    steps: tuple[Step, ...] = ()
    at: int = 0  # They spell so many of the text's bytes.
    unseen: bytes = b""  # They spell these too, after the text's end.

    @property
    def tokens(self) -> list[int]:
        return [step.token for step in self.steps if step.token is not None]

    def follows(self, hint: list[int]) -> bool:
        return self.tokens == hint[: len(self.steps)]


class Splitter:
    """A server may hide special tokens, trim a chat's answer, and drop a character that `max_new_tokens` has cut."""

    def __init__(
        self, spelling: Spelling, text: str, is_chat: bool, stop: Collection[int], ends: Collection[int]
    ) -> None:
        """`stop` tokens can be no part of an answer, and any of `ends` may be what ended it."""
        self._spelling, self._is_chat, self._stop, self._ends = spelling, is_chat, stop, ends
        self._text, self._whole = text.encode(), len(text.rstrip(BROKEN).encode())

    def split(
        self, score: Callable[[list[int]], Array], hint: list[int], most_tokens: int, max_gap: float
    ) -> tuple[tuple[Step, ...], str]:
        """Return steps that are all within `max_gap` or, failing that, those that got furthest and went on from there.

        With them comes the text that they leave unspelt. The tokens of `hint` are tried first.
        """

        def is_done(path: _Path) -> bool:
            is_full = len(path.steps) == most_tokens and path.at == len(self._text)
            return is_full or bool(path.steps and path.steps[-1].ends)

        def branch(path: _Path) -> list[_Path]:
            paths = self._branch(path, score(path.tokens), hint) if len(path.steps) < most_tokens else []
            return sorted(paths, key=lambda each: (not each.follows(hint), each.steps[-1].gap))

        waiting, furthest, retreats = [_Path()], _Path(), 0
        while waiting and retreats <= _MOST_RETREATS:
            if is_done(path := waiting.pop()):
                return path.steps, ""
            near = [each for each in branch(path) if each.steps[-1].gap <= max_gap]
            waiting += reversed(near)
            retreats += not near
            furthest = path if path.at > furthest.at else furthest
        path = furthest
        while not is_done(path) and (onward := branch(path)):
            path = onward[0]
        if is_done(path) or any(step.gap > max_gap for step in path.steps):
            return path.steps, self._text[path.at :].decode(errors="ignore")
        best = path.steps[-1].best if len(path.steps) == most_tokens else int(score(path.tokens).argmax())
        return (*path.steps, Step(None, math.inf, best)), self._text[path.at :].decode(errors="ignore")

    def _branch(self, path: _Path, scores: Array, hint: list[int]) -> list[_Path]:
        """Return each way to go on by one token."""
        best, step = int(scores.argmax()), len(path.steps)
        hinted = hint[step : step + 1] if path.follows(hint) else []
        likeliest = np.argpartition(scores, -min(_LIKELIEST, len(scores)))[-_LIKELIEST:].tolist()
        starts = list(self._spelling.list_starts(self._text, path.at))
        if not path.at:
            starts += self._spelling.list_starts(b" " + self._text, 0)

        def take(token: int, at: int, unseen: bytes, *, ends: bool = False) -> _Path:
            return _Path((*path.steps, Step(token, float(scores[best]) - float(scores[token]), best, ends)), at, unseen)

        paths = []
        for token in dict.fromkeys((*starts, *hinted, *likeliest)):
            if not 0 <= token < len(scores) or token in self._stop:
                continue
            if place := self._fit(self._spelling.spell(token), path):
                paths.append(take(token, *place))
            elif token in self._spelling.special and token in (best, *hinted):
                paths.append(take(token, path.at, path.unseen))
        if path.at == len(self._text) and (ends := [token for token in self._ends if token < len(scores)]):
            paths.append(take(max(ends, key=scores.__getitem__), path.at, path.unseen, ends=True))
        return paths

    def _fit(self, piece: bytes, path: _Path) -> tuple[int, bytes] | None:
        """Return where the text is after a token of these bytes, and what is unseen, or None if it doesn't fit."""
        text, at = self._text, path.at
        if not piece:
            return None
        if not (at or path.unseen or text.startswith(piece) or piece.startswith(text[: self._whole] or b"\xff")):
            is_first = self._spelling.drops_first_space and not path.steps
            piece = piece.lstrip() if self._is_chat else piece.removeprefix(b" " * is_first)
        if not path.unseen and text.startswith(piece, at):
            return at + len(piece), b""
        if not piece.startswith(rest := text[at : self._whole]):
            return None
        unseen = path.unseen + piece[len(rest) :]
        left = unseen.decode(errors="ignore")  # A part of a character leaves nothing.
        shows_as_broken = at < len(text) and self._whole < len(text)
        if (left.strip() if self._is_chat else left) or (shows_as_broken and len(left.encode()) == len(unseen)):
            return None
        return len(text), unseen
