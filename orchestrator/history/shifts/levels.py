"""Find where a series of values moved to another level, and stayed there."""

import itertools
from collections.abc import Container
from typing import NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array

_ROUNDING = 1e-9  # Relative.
_CREEP_FROM = 3  # Steps one way, in as many runs.


class Shift(NamedTuple):
    start: int  # The first value that has left the old level.
    end: int  # The first at the new one. For a step, that is `start`.
    before: float
    after: float
    margin: float = 0.0  # Levels that differ by no more can't be told apart.
    is_relative: bool = False  # Then `margin` is that of the lower level, and grows with the level.

    @property
    def rises(self) -> bool:
        return self.after > self.before

    @property
    def span(self) -> tuple[float, float]:
        """Return the lowest and the highest value that can't be told from a level of this shift."""
        low, high = sorted((self.before, self.after))
        return low - self.margin, high + self.margin * (high / low if self.is_relative else 1)

    def move_by(self, places: int) -> "Shift":
        return self._replace(start=self.start + places, end=self.end + places)


def are_equal(values: Array | float, others: Array | float) -> Array:
    return np.isclose(values, others, rtol=_ROUNDING, atol=0)


def find_exact_shifts(values: Array, kept: Container[int] = ()) -> list[Shift]:
    """Find the steps of a noiseless series. One that the next run takes back counts only at the places `kept`."""
    steps: list[Shift] = []
    for start in map(int, np.flatnonzero(~are_equal(values[1:], values[:-1])) + 1):
        is_back = steps and steps[-1].start == start - 1 and are_equal(values[start], values[start - 2])
        if is_back and start - 1 not in kept:
            steps.pop()
        else:
            steps.append(Shift(start, start, float(values[start - 1]), float(values[start])))
    return [shift for streak in _group_streaks(steps) for shift in _as_creep(streak)]


def _group_streaks(steps: list[Shift]) -> list[list[Shift]]:
    """Group the steps that go the same way in one run after another."""
    streaks = [steps[:1]]
    for last, step in itertools.pairwise(steps):
        if step.start == last.start + 1 and step.rises == last.rises:
            streaks[-1].append(step)
        else:
            streaks.append([step])
    return streaks


def _as_creep(streak: list[Shift]) -> list[Shift]:
    if len(streak) < _CREEP_FROM:
        return streak
    return [Shift(streak[0].start, streak[-1].end, streak[0].before, streak[-1].after)]
