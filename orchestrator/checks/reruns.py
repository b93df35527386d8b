"""Mode `rounding` has the reference answer a batch again: in float64, and on inputs that are changed a little."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from orchestrator.common.dtypes import Array, Values

STIRRED_STEPS = 4


class Nudged(NamedTuple):
    """These are the outputs in float64 after one element of an input was changed."""

    input_shape: tuple[int, ...]
    outputs: Values


class Reruns(Protocol):
    """All outputs go by the names of the pairing."""

    @property
    def truth(self) -> Values:
        """These are the outputs in float64."""

    def shake(self) -> Iterator[tuple[Values, Values]]:
        """Yield the outputs as they are and in float64, each time on inputs that are moved by one step."""

    def stir(self) -> Iterator[Values]:
        """Yield the outputs in float64, on inputs moved by up to `STIRRED_STEPS` of float32 or a finer type."""

    def nudge(self) -> Iterator[Nudged]:
        """Change each input in turn."""

    def drop_signs(self) -> Values | None:
        """Return the outputs in float64 on the inputs' magnitudes, or None if the reference refuses those."""


class OutputReruns(NamedTuple):
    """It picks the values that one check judges from each rerun."""

    runs: Reruns
    pick: Callable[[Values], Any]

    def narrow(self, select: Callable[[Any], Any]) -> "OutputReruns":
        return OutputReruns(self.runs, lambda outputs: select(self.pick(outputs)))

    def find_truth(self) -> Any:
        return self._find(self.runs.truth)

    def _find(self, outputs: Values | None) -> Any:
        """Return None where a rerun's outputs have another structure, as a count that depends on values may."""
        try:
            return None if outputs is None else self.pick(outputs)
        except (LookupError, AttributeError, TypeError):
            return None

    def _find_alike(self, outputs: Values | None) -> Array | None:
        found = self._find(outputs)
        return found if isinstance(found, np.ndarray) and found.shape == self.find_truth().shape else None

    def shake(self) -> Iterator[tuple[Array, Array]]:
        for outputs in self.runs.shake():
            own, truth = map(self._find_alike, outputs)
            if own is not None and truth is not None:
                yield own, truth

    def stir(self) -> Iterator[Array]:
        return (truth for outputs in self.runs.stir() if (truth := self._find_alike(outputs)) is not None)

    def measure_sums(self) -> tuple[float, float]:
        """Return how many input values go into one output value, and the share of their sum that doesn't cancel."""
        truth, terms = self.find_truth(), 1.0
        for shape, outputs in self.runs.nudge():
            if (nudged := self._find_alike(outputs)) is not None:
                inputs_for_each = float(np.prod(shape)) / truth.size
                reached = np.count_nonzero(np.abs(nudged - truth) > 0)
                terms = max(terms, min(reached * inputs_for_each, max((*shape, inputs_for_each))))
        if (unsigned := self._find_alike(self.runs.drop_signs())) is None:
            return terms, 1
        own_peak, unsigned_peak = (np.nan_to_num(np.abs(x), nan=0, posinf=0).max() for x in (truth, unsigned))
        return terms, float(own_peak / unsigned_peak) if unsigned_peak > own_peak else 1
