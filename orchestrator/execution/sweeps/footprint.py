"""Refuses a sweep whose largest trial wouldn't fit into memory, before that trial is attempted."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.errors import CaseError
from orchestrator.common.wording import format_mebibytes
from orchestrator.execution.batches.trial_inputs import TrialInputs
from orchestrator.execution.sweeps.schedule import Sizes
from orchestrator.records.sweeps import Trial
from orchestrator.system.memory import measure_available

_COPIES, _WIDE_COPIES = 4, 2  # A trial holds at least so many of each tensor as it is, and in float64.
_SURELY_FITS = 2**28


class Footprint:
    def __init__(self, inputs: TrialInputs, highest: Sizes, ramp: list[Sizes], cap: int | None) -> None:
        self._highest, self._ramp, self._cap = highest, ramp, cap
        self._of_inputs, self._of_outputs = _weigh(inputs.list_extents(highest)), list[int]()
        self._require_room(self._of_inputs, "its inputs alone")

    def see_outputs(self, trial: Trial, outputs: Any) -> None:
        """The ramp's trials lie at equal steps on a log scale, and two more such steps lead to the highest sizes."""
        if self._ramp and trial.sizes == self._ramp[0]:
            self._ramp = self._ramp[1:]
            self._of_outputs.append(_weigh(_list_extents(outputs)))
            if not self._ramp and self._of_outputs[0]:
                smaller, larger = self._of_outputs
                self._require_room(self._of_inputs + larger**3 // smaller**2, "going by how its outputs grow")

    def _require_room(self, needed: int, how: str) -> None:
        room = self._cap or (measure_available() if needed > _SURELY_FITS else _SURELY_FITS)
        if needed > room:
            limit = f"`memory` is {format_mebibytes(room)}" if self._cap else f"{format_mebibytes(room)} are free"
            raise CaseError(
                "memory",
                f"the trial with {Trial(self._highest).describe()} is not attempted: it would need "
                f"{format_mebibytes(needed)} ({how}), and {limit}; lower the sweep's highest `sizes`",
            )


def _weigh(extents: Iterable[tuple[int, int]]) -> int:
    return sum(count * (_COPIES * itemsize + _WIDE_COPIES * 8) for count, itemsize in extents)


def _list_extents(value: Any) -> list[tuple[int, int]]:
    if isinstance(value, np.ndarray):
        return [(value.size, value.itemsize)]
    return [extent for part in dtypes.index_parts(value).values() for extent in _list_extents(part)]
