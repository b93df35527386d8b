"""Makes a failing trial as plain and as small as it can be while it still fails."""

import bisect
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence

from orchestrator import minimiser
from orchestrator.execution.sweeps.schedule import Space, list_awkward_sizes
from orchestrator.records.sweeps import Trial

_MOST_SCANNED = 8192  # So many of a size's lowest values are tried, one by one.


class Shrinker:
    """It tries each size from below, so that most trials pass: one that crashes costs a new worker.

    A search by halves would not do, since a kernel that fails at 25 may pass at 48.
    """

    def __init__(self, trial: Trial, space: Space, fails: Callable[[Trial], bool]) -> None:
        self.smallest, self._space, self._fails = trial, space, fails
        self._passed: set[tuple[object, ...]] = set()

    def shrink(self) -> None:
        for lower in (self._try_awkward_sizes, self._try_all_sizes):
            before = None
            while self.smallest != before:
                before = self.smallest
                self._simplify()
                for name in self._space.sizes:
                    lower(name)

    def list_unscanned(self) -> list[str]:
        """List the sizes below which not every value was tried."""
        return [name for name in self._space.sizes if len(self._list_below(name)) > _MOST_SCANNED]

    def _try(self, **changes: Mapping[str, object]) -> bool:
        old = self.smallest
        trial = dataclasses.replace(old, **{key: getattr(old, key) | each for key, each in changes.items()})
        key = *trial.sizes.values(), *trial.layouts.values(), *trial.values.values()
        if trial == old or key in self._passed:
            return False
        if has_failed := self._fails(trial):
            self.smallest = trial
        else:
            self._passed.add(key)
        return has_failed

    def _simplify(self) -> None:
        for key, choices in (("layouts", self._space.layouts), ("values", self._space.values)):
            self._try(**{key: {name: each[0] for name, each in choices.items()}})
            for name, each in choices.items():
                self._try(**{key: {name: each[0]}})

    def _list_below(self, name: str) -> Sequence[int]:
        sizes = self._space.sizes[name]
        return sizes[: bisect.bisect_left(sizes, self.smallest.sizes[name])]

    def _take_first_failing(self, name: str, sizes: Iterable[int]) -> bool:
        return any(self._try(sizes={name: size}) for size in sizes)

    def _try_awkward_sizes(self, name: str) -> None:
        if below := self._list_below(name):
            self._take_first_failing(
                name, [size for size in list_awkward_sizes(self._space.sizes[name]) if size in below]
            )

    def _try_all_sizes(self, name: str) -> None:
        below = self._list_below(name)
        if not self._take_first_failing(name, below[:_MOST_SCANNED]):
            minimiser.find_first(below[_MOST_SCANNED:], lambda size: self._try(sizes={name: size}))
