"""A probe is all that `locate` knows of a model, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from orchestrator.analysis.locate.probes.recording import Recording
from orchestrator.common.dtypes import Array, Values
from orchestrator.execution.sides.side import Side
from orchestrator.tensors.plain.signature import copy_value

WINDOW_BYTES = 128 * 2**20  # So much is captured at once.
Given = Mapping[str, Array]
# A node computes values, or moves them to other places, or hands them on in their order, or only describes a shape.
Work = Literal["computes", "moves", "copies", "describes"]


class Point(NamedTuple):
    """A point is a tensor that can be captured. These are facts about the node that makes it."""

    node: str
    op_type: str
    module: str | None
    reads: list[str]  # These are points and inputs.
    weights: list[str]
    work: Work


class Trace(NamedTuple):
    made: list[str]  # They are in the order of the points.
    read: list[str]  # These are inputs, or points that were given.


class Probe(ABC):
    points: dict[str, Point]  # All that depend on the inputs and reach an output, in the order they are made.
    outputs: dict[str, str]  # An output's name → its point's.
    knows_modules = False  # Its `module`s are those that ran, and not what an exporter has noted.
    computes_in_float16 = is_quantised = False

    def __init__(self, side: Side, inputs: Values) -> None:
        self.side, self.inputs = side, inputs

    def run_whole(self) -> Values:
        """Return the outputs of the model as it is, with its fusions, under their points' names."""
        self.side.reset()
        outputs = self.side.infer(copy_value(self.inputs), {}, None)
        return {self.outputs[name]: value for name, value in outputs.items() if name in self.outputs}

    @abstractmethod
    def record(self, names: Collection[str], recording: Recording) -> None:
        """Compute these points from the inputs, and add them to the recording."""

    @abstractmethod
    def replay(self, names: Collection[str], given: Given) -> Iterator[tuple[str, Array]]:
        """Compute these points, with each node reading the given points and inputs in place of the model's own."""

    @abstractmethod
    def read_weight(self, name: str) -> Array: ...

    def trace(self, names: Iterable[str], given: Container[str] = ()) -> Trace:
        """Return what a replay of these points would make and read."""
        made, read, pending = set[str](), dict[str, None](), list(names)
        while pending:
            if (name := pending.pop()) not in made:
                made.add(name)
                ends = [each for each in self.points[name].reads if each in given or each not in self.points]
                read.update(dict.fromkeys(ends))
                pending += [each for each in self.points[name].reads if each not in ends]
        return Trace([name for name in self.points if name in made], list(read))

    def find_nearest_readers(self, among: Container[str]) -> dict[str, list[str]]:
        """Map each of these points to those of them that are computed from it, with no other one between."""
        nearest: dict[str, set[str]] = {}
        readers: dict[str, list[str]] = {name: [] for name in self.points if name in among}
        for name, point in self.points.items():
            reads = [] if point.work == "describes" else point.reads
            nearest[name] = {x for read in reads for x in ([read] if read in readers else nearest.get(read, ()))}
            for each in nearest[name] if name in among else ():
                readers[each].append(name)
        return readers


def keep_reaching(points: dict[str, Point], outputs: Iterable[str]) -> dict[str, Point]:
    """Leave out the points that lead to no output."""
    needed = set(outputs)
    for name in reversed(points):
        needed.update(points[name].reads if name in needed else ())
    return {name: point for name, point in points.items() if name in needed}


def split_into_windows(names: Iterable[str], sizes: Mapping[str, float], most: float) -> Iterator[list[str]]:
    window: list[str] = []
    total = 0.0
    for name in names:
        if window and total + sizes.get(name, 0) > most:
            yield window
            window, total = [], 0
        window.append(name)
        total += sizes.get(name, 0)
    if window:
        yield window
