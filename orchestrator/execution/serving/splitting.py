"""A server's text may not show how it was split into tokens. This looks for a split that the reference finds likely."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.datasets.tokens.spelling import Spelling
from orchestrator.execution.serving.shown_text import START, Places, ShownText

_MOST_RETREATS = 32  # Each costs the reference a pass over the prompt.
_MOST_BYTES_CUT = 3
_LIKELIEST = 8  # Only so many tokens of a step are tried as ones that the text doesn't show whole.


class Step(NamedTuple):
    token: int | None  # None if no token can go on with the text.
    gap: float
    best: int  # This is the reference's own choice.
    ends: bool = False  # The token stops the answer.


class _Path(NamedTuple):
    steps: tuple[Step, ...] = ()
    places: Places = START

    @property
    def tokens(self) -> list[int]:
        return [step.token for step in self.steps if step.token is not None]

    @property
    def at(self) -> int:
        return max(self.places).at

    def follows(self, hint: list[int]) -> bool:
        return self.tokens == hint[: len(self.steps)]


class Splitter:
    def __init__(self, text: ShownText, spelling: Spelling, stop: Collection[int], ends: Collection[int]) -> None:
        """`stop` tokens can be no part of an answer, and any of `ends` may be what ended it."""
        self._text, self._spelling, self._stop, self._ends = text, spelling, stop, ends

    def split(
        self,
        score: Callable[[list[int]], Array],
        hint: list[int],
        most_tokens: int,
        max_gap: float,
        *,
        is_full: bool = False,
    ) -> tuple[tuple[Step, ...], str]:
        """Return steps that are all within `max_gap` or, failing that, those that got furthest and went on from there.

        With them comes the text that they leave unspelt. The tokens of `hint` are tried first. An answer that
        `is_full` can end only at its last step.
        """

        def is_done(path: _Path) -> bool:
            is_at_the_limit = len(path.steps) == most_tokens and self._text.is_spelt(path.places)
            return is_at_the_limit or bool(path.steps and path.steps[-1].ends)

        def branch(path: _Path) -> list[_Path]:
            paths = self._branch(path, score(path.tokens), hint) if len(path.steps) < most_tokens else []
            if is_full and len(path.steps) + 1 < most_tokens:
                paths = [each for each in paths if not each.steps[-1].ends]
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
            # What the text doesn't show would explain away an early end, but for a character that the limit has cut.
            may_be_cut = most_tokens - len(path.steps) <= _MOST_BYTES_CUT
            ending = (each for each in onward if each.steps[-1].ends and not may_be_cut)
            path = next(ending, None) or next((each for each in onward if each.at > path.at), onward[0])
        if is_done(path) or any(step.gap > max_gap for step in path.steps):
            return path.steps, self._text.read_rest(path.places)
        best = path.steps[-1].best if len(path.steps) == most_tokens else int(score(path.tokens).argmax())
        return (*path.steps, Step(None, math.inf, best)), self._text.read_rest(path.places)

    def _branch(self, path: _Path, scores: Array, hint: list[int]) -> list[_Path]:
        """Return each way to go on by one token."""
        best, step = int(scores.argmax()), len(path.steps)
        hinted = hint[step : step + 1] if path.follows(hint) else []
        likeliest = np.argpartition(scores, -min(_LIKELIEST, len(scores)))[-_LIKELIEST:].tolist()

        def take(token: int, places: Places, *, ends: bool = False) -> _Path:
            return _Path((*path.steps, Step(token, float(scores[best]) - float(scores[token]), best, ends)), places)

        paths = []
        for token in dict.fromkeys((*self._text.list_fitting_tokens(path.places), *hinted, *likeliest)):
            if 0 <= token < len(scores) and token not in self._stop:
                places = self._text.advance(path.places, self._spelling.spell(token), is_first=not step)
                may_be_hidden = token in self._spelling.special and token in (best, *hinted)
                paths += [take(token, places or path.places)] if places or may_be_hidden else []
        if self._text.is_spelt(path.places) and (ends := [token for token in self._ends if token < len(scores)]):
            paths.append(take(max(ends, key=scores.__getitem__), path.places, ends=True))
        return paths
