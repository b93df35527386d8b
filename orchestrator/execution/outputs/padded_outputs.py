"""Finds the padding in the outputs of a case that leaves padding out."""

from collections.abc import Callable
from typing import Any, NamedTuple

from orchestrator.common.dtypes import Array, Values
from orchestrator.execution.batches.side_batch import CaseBatch, has_rows
from orchestrator.execution.outputs.axes import Sighting, find_token_axes, spread_over
from orchestrator.execution.outputs.flattening import flatten
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.plan.plans import Plan


class ShortAnswer(NamedTuple):
    """A side gave these outputs for a shorter text than its batch's."""

    outputs: Values
    rows: int
    length: int
    is_the_references: bool


class PaddingFinder:
    """It asks a side once for a shorter text, and sees which axes follow.

    If no side can be asked, only what the dataset's task lays down has its padding left out. The rest is judged whole.
    """

    def __init__(self, plan: Plan, answer_shorter: Callable[[CaseBatch], ShortAnswer | None]) -> None:
        self._plan, self._answer_shorter = plan, answer_shorter
        self._short: ShortAnswer | None = None

    def find_unpadded(self, pairing: Pairing) -> dict[str, Array]:
        """Return where each output isn't padding, but for those that pairing has settled."""
        real, found = pairing.batch.for_model.real, {}
        if real is None or real.all():
            return {}
        rows, length = real.shape
        shapes = {name: x.shape for name, x in pairing.actual.items() if has_rows(x, rows) and length in x.shape[1:]}
        shapes = {name: shape for name, shape in shapes.items() if name not in pairing.unpadded}
        if shapes and self._short is None:
            self._short = self._answer_shorter(pairing.batch)
        for name, shape in shapes.items():
            names = pairing.get_names(name)
            axes = find_token_axes([Sighting(shape, rows, length), *self._list_short_sightings(names)])
            if axes is None:
                axes = self._find_stated_axes(names, shape, length)
            if axes:
                found[name] = spread_over(real, axes)
        return found

    def _list_short_sightings(self, names: tuple[str, str]) -> list[Sighting]:
        if (short := self._short) is None:
            return []
        outputs, own_first = flatten(short.outputs, names), names if short.is_the_references else names[::-1]
        value: Any = next((outputs[name] for name in own_first if name in outputs), None)
        return [Sighting(value.shape, short.rows, short.length)] if has_rows(value, short.rows) else []

    def _find_stated_axes(self, names: tuple[str, str], shape: tuple[int, ...], length: int) -> tuple[int, ...]:
        stated = (getattr(check.options, "axis", None) for check in self._plan.find_checks(*names))
        class_axis = next((axis for axis in stated if isinstance(axis, int)), -1)
        axis = self._plan.dataset and self._plan.dataset.state_token_axis(names[0], shape, class_axis)
        return (axis,) if axis and shape[axis] == length else ()
