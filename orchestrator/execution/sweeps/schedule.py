"""Chooses a sweep's trials: awkward sizes first, and then layouts and values. A seed's trials must never change."""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from orchestrator.common.layouts import LayoutName
from orchestrator.records.sweeps import Trial, ValueFamily

T = TypeVar("T")
Sizes = dict[str, int]
# Past one of these, two smaller trials come before the largest, to foretell the size of its outputs.
_SAFE_SIZE, _SAFE_PRODUCT = 2**12, 2**24
_FEWEST_TO_CLIMB, _TURNS, _TILE = 256, 11, 8


@dataclass
class Space:
    """It lists all that a trial may have, with the simplest first."""

    sizes: Mapping[str, Sequence[int]]
    layouts: Mapping[str, Sequence[LayoutName]]
    values: Mapping[str, Sequence[ValueFamily]]

    def list_ramp(self) -> list[Sizes]:
        """Return sizes a quarter and half of the way up on a log scale, if the highest may be too large."""
        highest = [sizes[-1] for sizes in self.sizes.values()]
        if max(highest, default=0) <= _SAFE_SIZE and math.prod(highest) <= _SAFE_PRODUCT:
            return []
        return [{name: _climb(sizes, share) for name, sizes in self.sizes.items()} for share in (1 / 4, 1 / 2)]


def _climb(sizes: Sequence[int], share: float) -> int:
    if not isinstance(sizes, range) or len(sizes) < _FEWEST_TO_CLIMB:  # Rounding would make the steps unequal.
        return sizes[-1]
    return min(round(float(max(sizes[0], 1) ** (1 - share) * sizes[-1] ** share)), sizes[-1])


def list_awkward_sizes(sizes: Sequence[int]) -> list[int]:
    """List the ends, and the powers of two with their neighbours. Sizes that were listed are all awkward."""
    if not isinstance(sizes, range):
        return list(sizes)
    near = (2**power + step for power in range(sizes[-1].bit_length() + 1) for step in (-1, 0, 1))
    return sorted({sizes[0], sizes[-1], *(size for size in near if size in sizes)})


class Schedule:
    def __init__(self, space: Space, seed: int) -> None:
        self._space = space
        self._chance = random.Random(seed).random  # Python keeps only this method's numbers the same.
        self._awkward = {name: list_awkward_sizes(sizes) for name, sizes in space.sizes.items()}

    def draw_trials(self, count: int) -> Iterator[Trial]:
        first, space = self._list_first_sizes(), self._space
        layouts, values = (self._cycle_choices(each) for each in (space.layouts, space.values))
        plain = _take_simplest(space.layouts), _take_simplest(space.values)
        sizes: Sizes = {}
        for draw in range(count):
            sizes = first[draw] if draw < len(first) else self._draw_sizes(draw, sizes)
            if draw < min(len(first), count / 2):
                yield Trial(sizes, *plain, draw)
            else:
                yield Trial(sizes, next(layouts), next(values), draw)  # type: ignore[arg-type]

    def _list_first_sizes(self) -> list[Sizes]:
        lowest, highest = ({name: sizes[end] for name, sizes in self._space.sizes.items()} for end in (0, -1))
        corners = [lowest | {name: highest[name]} for name in lowest]
        orders = {name: self._shuffle(sizes) for name, sizes in self._awkward.items()}
        turns = range(max(map(len, orders.values()), default=0))
        mixed = [{name: order[turn % len(order)] for name, order in orders.items()} for turn in turns]
        listed = [lowest, *self._space.list_ramp(), highest, *corners, *mixed]
        return list({tuple(sizes.values()): sizes for sizes in listed}.values())

    def _shuffle(self, items: Sequence[T]) -> list[T]:
        return sorted(items, key=lambda _: self._chance())

    def _draw_sizes(self, draw: int, last: Sizes) -> Sizes:
        """Now and then, repeat the last sizes, which shows a cache that goes by shapes, or make the sizes equal."""
        turn = draw % _TURNS
        if turn == 0:
            return last
        sizes = {name: self._draw_size(name) for name in self._space.sizes}
        if turn == _TURNS // 2 and sizes:
            common = sizes[min(sizes, key=lambda name: self._space.sizes[name][-1])]
            return {name: common if common in self._space.sizes[name] else size for name, size in sizes.items()}
        return sizes

    def _draw_size(self, name: str) -> int:
        """Draw an awkward size, any size, one on a log scale, or a number of whole tiles, equally often."""
        way, share = divmod(4 * self._chance(), 1)
        sizes = self._space.sizes[name] if way else self._awkward[name]
        size = sizes[int((len(sizes) + 1) ** share) - 1 if way == 2 else int(len(sizes) * share)]
        return whole if way == 3 and (whole := size - size % _TILE) and whole in sizes else size

    def _cycle_choices(self, choices: Mapping[str, Sequence[T]]) -> Iterator[dict[str, T]]:
        """Give every choice to all inputs together and to each alone, and then mix them, in ever new orders."""
        simplest, turns = _take_simplest(choices), range(max(map(len, choices.values()), default=1))
        together = [{name: each[turn % len(each)] for name, each in choices.items()} for turn in turns]
        if sum(len(each) > 1 for each in choices.values()) <= 1:
            while True:
                yield from self._shuffle(together)
        alone = [simplest | {name: choice} for name, each in choices.items() for choice in each[1:]]
        while True:
            mixed = [{name: each[int(len(each) * self._chance())] for name, each in choices.items()} for _ in turns]
            yield from itertools.chain(self._shuffle(together), self._shuffle([*alone, *mixed, *together]))


def _take_simplest(choices: Mapping[str, Sequence[T]]) -> dict[str, T]:
    return {name: each[0] for name, each in choices.items()}
