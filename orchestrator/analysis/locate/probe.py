"""A probe is all that `locate` knows of a model, whatever its format."""

from collections.abc import Collection, Container, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from orchestrator.common.dtypes import Array, Values
from orchestrator.execution.sides.side import Side


class Point(NamedTuple):
    """A point is a tensor that can be captured. These are facts about the node that makes it."""

    node: str
    op_type: str
    module: str | None
    reads: list[str]


class Trace(NamedTuple):
    made: set[str]
    read: list[str]  # These are inputs, or tensors that were given.
    weights: list[str]


class Exported(NamedTuple):
    inputs: list[str]  # The file takes these of the given tensors. The others are unused or built in.
    nodes: int


class Probe(Protocol):
    side: Side
    inputs: Values
    outputs: list[str]
    points: Mapping[str, Point]  # All that depend on the inputs and reach an output, in the order they are made.
    computes_in_float16: bool

    def run_whole(self) -> Values:
        """Return the outputs of the model as it is, with its fusions."""

    def capture(self, names: Collection[str]) -> Values:
        """Compute these points from the inputs."""

    def replay(self, names: Collection[str], given: Mapping[str, Array]) -> Values:
        """Compute these points, with each node reading the given tensors in place of the model's own."""

    def count_elements(self, names: Collection[str]) -> dict[str, int]:
        """Return the sizes of these points, without holding them in memory."""

    def trace(self, names: Iterable[str], given: Container[str] = ()) -> Trace:
        """Return what a replay of these tensors would make and read."""

    def read_weight(self, name: str) -> Array | None: ...

    def export(
        self, path: Path, name: str, value: Array, given: Mapping[str, Array], input_names: Mapping[str, str]
    ) -> Exported:
        """Save the replay that gives `value` for one point, with some of its inputs under other names."""
