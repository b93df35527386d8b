"""The probe for PyTorch runs the whole module each time, and watches its operators."""

import re
from collections.abc import Collection, Iterator

from orchestrator.analysis.locate.probes.probe import (
    WINDOW_BYTES,
    Given,
    Point,
    Probe,
    Work,
    keep_reaching,
    split_into_windows,
)
from orchestrator.analysis.locate.probes.recording import Recording
from orchestrator.common.dtypes import Array, Values
from orchestrator.execution.sides.side import Side
from orchestrator.runtimes.torch import tracing
from orchestrator.tensors.plain.signature import copy_value

_COPIES = re.compile(
    r"_?(unsafe_)?(view|reshape|flatten|unflatten|squeeze|unsqueeze|clone|contiguous|alias|detach|dropout|"
    r"feature_dropout|to|to_copy|type_as|lift_fresh)(_as|_alias)?"
)
_MOVES = re.compile(
    r"t|numpy_T|mT|transpose|permute|swapaxes|movedim|expand(_as)?|slice|narrow|select|unbind|chunk|split.*"
)


class TorchProbe(Probe):
    knows_modules = True

    def __init__(self, side: Side, inputs: Values) -> None:
        super().__init__(side, inputs)
        operations, self.outputs, _ = self._trace([], {})
        self._bytes = {name: each.bytes for name, each in operations.items()}
        points = {
            name: Point(name, x.operator, x.module or None, x.reads, x.weights, _classify(x.operator))
            for name, x in operations.items()
        }
        self.points = keep_reaching(points, self.outputs.values())

    def _trace(self, names: list[str], given: Values) -> tracing.Traced:
        side, inputs = self.side, {name: given.pop(name, value) for name, value in self.inputs.items()}
        side.enter("probing", "run")
        return side.host.call(tracing.trace_call, side.runtime, copy_value(inputs), names, given)  # type: ignore[arg-type]

    def record(self, names: Collection[str], recording: Recording) -> None:
        for name, value in self.replay(names, {}):
            recording.add(name, value)

    def replay(self, names: Collection[str], given: Given) -> Iterator[tuple[str, Array]]:
        for window in split_into_windows((x for x in self.points if x in names), self._bytes, WINDOW_BYTES):
            read = {name: given[name] for name in self.trace(window, given).read if name in given}
            yield from self._trace(window, read).values.items()

    def read_weight(self, name: str) -> Array:
        return self.side.host.call(tracing.read_weight, self.side.runtime, name)  # type: ignore[arg-type]


def _classify(operator: str) -> Work:
    return "copies" if _COPIES.fullmatch(operator) else "moves" if _MOVES.fullmatch(operator) else "computes"
