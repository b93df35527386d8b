"""Runs a case's checks once more, on outputs that are wrong on purpose. The controls and `audit` do this.

That works for any mode. The built-in modes also work out on their way whether zeros would pass, because a second run
would double the cost of a large comparison. A test holds the two ways together.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from orchestrator.common.dtypes import TEXT, Array, Values, map_parts
from orchestrator.execution.checking.check_run import CheckRun
from orchestrator.execution.outputs.pairing import Pairing


class PlantedRun:
    def __init__(self, runs: Iterable[CheckRun], *, has_one_batch: bool) -> None:
        # A check against the dataset's own `expected` repeats another, with the same limits.
        self._twins = [run.start_twin() for run in runs if not run.is_also]
        self._has_one_batch, self._caught = has_one_batch, set[str]()

    @property
    def open_outputs(self) -> list[str]:
        """Some check still reads these. A check stops once each of its outputs is caught."""
        return list(dict.fromkeys(name for twin in self._twins for name in twin.outputs))

    def update(self, pairing: Pairing, planted: Values) -> None:
        faulty = dataclasses.replace(pairing, actual=pairing.actual | planted)
        self._advance(lambda twin: twin.update(faulty))

    def finish(self) -> set[str]:
        """Return the outputs in which a check has caught what was planted."""
        self._advance(CheckRun.conclude)
        return self._caught

    def _advance(self, step: Callable[[CheckRun], object]) -> None:
        for twin in self._twins:
            if not self._caught.issuperset(twin.outputs) and self._fails_in(step, twin):
                self._caught.update(twin.outputs)
        self._twins = [twin for twin in self._twins if not self._caught.issuperset(twin.outputs)]

    def _fails_in(self, step: Callable[[CheckRun], object], twin: CheckRun) -> bool:
        try:
            with np.errstate(all="ignore"):
                step(twin)
                if self._has_one_batch and not twin.has_failed:  # So that evidence doesn't pile up.
                    twin.conclude()
        except Exception:  # A user's mode may divide by these zeros, which is no pass either.
            return True
        return twin.has_failed


def plant(value: Any, fault: Callable[[Array], Array]) -> Any:
    """Apply a fault to each tensor of an output, which may be a sequence or a map."""
    if isinstance(value, list | dict):
        return map_parts(lambda item: plant(item, fault), value)
    return fault(value) if isinstance(value, np.ndarray) and value.size else value


def make_zeros(like: Array) -> Array:
    return np.full(like.shape, "", TEXT) if like.dtype == TEXT else np.zeros(like.shape, like.dtype)
