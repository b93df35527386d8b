"""Finds where the texts' padding lies in a batch's outputs."""

from collections.abc import Callable
from typing import NamedTuple

from orchestrator.common.dtypes import Array, Values
from orchestrator.execution.batches.side_batch import CaseBatch, has_rows
from orchestrator.execution.outputs.axes import Sighting, find_token_axes, spread_over
from orchestrator.execution.outputs.flattening import flatten
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.plan.plans import Plan


class ExtraAnswer(NamedTuple):
    """A side gave these outputs for texts of another length than its batch's."""

    outputs: Values
    rows: int
    length: int
    is_the_references: bool


class PaddingFinder:
    """It asks the sides once for texts of another length, and sees which axes follow.

    If no side can answer, only what the dataset's task lays down is known to have padding.
    """

    def __init__(self, plan: Plan, ask: Callable[[CaseBatch], ExtraAnswer | None]) -> None:
        self._plan, self._ask = plan, ask
        self._extra: ExtraAnswer | None = None
        self._has_asked = False
        self._axes: dict[str, tuple[int, ...]] = {}  # These are the token axes that an output has shown.

    def find_unpadded(self, pairing: Pairing) -> dict[str, Array | None]:
        """Return where each output isn't padding, or None if it has none. Those that can't be told are left out."""
        real, found = pairing.batch.for_model.real, dict(pairing.unpadded)
        if real is None or real.all():
            return found
        rows, length = real.shape
        for name, output in pairing.actual.items():
            if name in found or not (has_rows(output, rows) and length in output.shape[1:]):
                continue
            if not self._has_asked:
                self._extra, self._has_asked = self._ask(pairing.batch), True
            names, sighting = pairing.get_names(name), Sighting(output.shape, rows, length)
            if (axes := find_token_axes([sighting, *self._list_extra_sightings(names, sighting)])) is not None:
                self._axes[name] = axes
            if axes := self._axes.get(name, self._find_stated_axes(names, output.shape, length)):
                found[name] = spread_over(real, axes)
            elif name in self._axes:
                found[name] = None
        return found

    def _list_extra_sightings(self, names: tuple[str, str], usual: Sighting) -> list[Sighting]:
        if (extra := self._extra) is None:
            return []
        outputs, own_first = flatten(extra.outputs, names), names if extra.is_the_references else names[::-1]
        shape = next((getattr(outputs[name], "shape", None) for name in own_first if name in outputs), None)
        ignores_its_inputs = shape == usual.shape and extra.rows != usual.rows
        return [Sighting(shape, extra.rows, extra.length)] if shape and not ignores_its_inputs else []

    def _find_stated_axes(self, names: tuple[str, str], shape: tuple[int, ...], length: int) -> tuple[int, ...]:
        stated = (getattr(check.options, "axis", None) for check in self._plan.find_checks(*names))
        class_axis = next((axis for axis in stated if isinstance(axis, int)), -1)
        axis = self._plan.dataset and self._plan.dataset.state_token_axis(names[0], shape, class_axis)
        return (axis,) if axis and shape[axis] == length else ()
