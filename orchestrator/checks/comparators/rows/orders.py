"""Find where two orders of one row's scores part, and put both in words."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array

_PLACES_SHOWN, _PLACES_BEFORE = 8, 3
_GROWTH = 16


class Order(NamedTuple):
    """This holds a row's first places, with the highest score first."""

    columns: Array
    ties: Array  # Whether each ties with the next.

    @classmethod
    def of(cls, scores: Array, other: Array, count: int) -> "Order":
        """Break ties as the other side has them, so that a tie alone makes no two orders look different."""
        contenders = np.flatnonzero(scores >= np.partition(scores, -count)[-count])
        reversed_order = np.lexsort((-contenders, other[contenders], scores[contenders]))
        columns = contenders[reversed_order[::-1][:count]]
        return cls(columns, np.append(scores[columns[1:]] == scores[columns[:-1]], False))

    def describe(self, name_of: Callable[[int], str], around: int, width: int) -> str:
        start = around - _PLACES_BEFORE if around + 2 > _PLACES_SHOWN else 0
        stop = min(start + _PLACES_SHOWN, len(self.columns))
        words = [f"({start:,} higher) …"] if start else []
        for place in range(start, stop):
            words += [name_of(int(self.columns[place])), "=" if self.ties[place] else ">"]
        return " ".join([*words, "…"] if stop < width else words[:-1])


def find_parting(actual: Array, expected: Array) -> tuple[Order, Order, int]:
    """Return both orders of a row that fails, and the first place at which they differ."""
    width, count = len(expected), _GROWTH
    while True:  # Most part early, and sorting a language model's whole row is slow.
        count = min(count, width)
        own, theirs = Order.of(actual, expected, count), Order.of(expected, actual, count)
        place = int(np.append((own.columns != theirs.columns) | (own.ties & ~theirs.ties), True).argmax())
        if count == width or place + _PLACES_SHOWN < count:
            return own, theirs, min(place, width - 1)
        count *= _GROWTH
