"""The probe for ONNX cuts one side's graph into parts, and runs those on that side's runtime."""

import ast
import contextlib
import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import onnx_ir as ir

from orchestrator.analysis.graphs import files, walking
from orchestrator.analysis.graphs.parts import GraphParts, declare_tensor
from orchestrator.analysis.graphs.walking import list_names
from orchestrator.analysis.locate.probes.probe import WINDOW_BYTES, Given, Point, Probe, Work, split_into_windows
from orchestrator.analysis.locate.probes.recording import Recording
from orchestrator.common.dtypes import Array, Values
from orchestrator.execution.sides.side import Side
from orchestrator.runtimes.onnx.float16 import computes_in_float16
from orchestrator.runtimes.onnx.quantisation import QUANTISED

_MAKE_CONTAINERS = {"SplitToSequence", "ZipMap", "Optional"} | {
    f"Sequence{verb}" for verb in ("Construct", "Empty", "Erase", "Insert", "Map")
}
_COPYING = {"Reshape", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Dropout", "Cast", "CastLike"}
_PARTS, _SMALLEST_PART_BYTES = 4, 16 * 2**20  # A part's weights are in memory beside both models'.


class Exported(NamedTuple):
    inputs: list[str]  # The file takes these of the given tensors. The others are unused or built in.
    nodes: int


class OnnxProbe(Probe):
    def __init__(self, side: Side, inputs: Values) -> None:
        super().__init__(side, inputs)
        self.parts = GraphParts(side, inputs)
        graph = self.parts.model.graph
        self.computes_in_float16 = computes_in_float16(files.to_proto(self.parts.model))
        self.is_quantised = any(QUANTISED.search(node.op_type) for node in graph.all_nodes())
        self._weights: dict[str, ir.Value] = {}
        self.points = self._find_points()
        self.outputs = {name: name for name in list_names(graph.outputs) if name in self.points}
        self._bytes: dict[str, int] = {}  # It has the points that were recorded.

    def _find_points(self) -> dict[str, Point]:
        """A sequence or a map is no point, so what reads one reads the tensors that it was made from."""
        graph, points, makers = self.parts.model.graph, dict[str, Point](), dict[str, list[str]]()
        varying, used = walking.find_varying(graph), set(list_names(graph.outputs)).union(*self.parts.reads.values())
        containers = {name for name, x in self.parts.fed.items() if files.holds_a_map(x) or not _is_tensor(x)}
        for node in (x for x in self.parts.find_nodes(list_names(graph.outputs)) if x.outputs[0] in varying):
            direct = [value for value in walking.list_reads(node) if value in varying]
            reads = list(dict.fromkeys(x for name in list_names(direct) for x in makers.get(name, [name])))
            if _may_make_container(node, containers):
                containers.update(made := list_names(node.outputs))
                makers |= dict.fromkeys(made, reads)
                continue
            constants = [x for value in walking.list_reads(node) if value not in varying for x in _list_stored(value)]
            self._weights |= {str(value.name): value for value in constants}
            is_shape = node.op_type in ("Shape", "Size") or all(
                x in points and points[x].work == "describes" for x in reads
            )
            work = (
                "describes"
                if is_shape and node.op_type not in ("Expand", "ConstantOfShape", "Range")
                else _classify(node)
            )
            for name in filter(used.__contains__, list_names(node.outputs)):
                points[name] = Point(
                    node.name or name, node.op_type, _find_module(node), reads, list_names(constants), work
                )
        return points

    def _split_by_weights(self, names: Collection[str]) -> Iterator[list[str]]:
        sizes = {
            name: walking.count_bytes(map(self._weights.__getitem__, x.weights)) for name, x in self.points.items()
        }
        for window in split_into_windows(self.points, sizes, max(sum(sizes.values()) / _PARTS, _SMALLEST_PART_BYTES)):
            yield [name for name in window if name in names]

    def record(self, names: Collection[str], recording: Recording) -> None:
        """Each part starts from what the earlier ones have recorded."""
        for stage in self._split_by_weights(names):
            shapes = self.parts.measure_shapes(stage, recording)
            self._bytes |= {name: 4 * math.prod(shape) for name, shape in shapes.items()}
            for name, value in self.replay(stage, recording):
                recording.add(name, value)

    def replay(self, names: Collection[str], given: Given) -> Iterator[tuple[str, Array]]:
        for stage in self._split_by_weights(set(names)):
            for window in split_into_windows(stage, self._bytes, WINDOW_BYTES):
                yield from self.parts.run(self.parts.build_part(window, given), given).items()

    def read_weight(self, name: str) -> Array:
        return files.read_weight(self._weights[name])

    def export(self, path: Path, name: str, value: Array, given: Given, input_names: Mapping[str, str]) -> Exported:
        """Save the replay that gives `value` for one point, with some of its inputs under other names."""
        part = self.parts.build_part([name], given)
        declare_tensor(part.outputs[0], value)
        inputs = {each.name: each for each in part.inputs if each.name and each.name in given}
        for key in filter(input_names.__contains__, inputs):
            inputs[key].name = input_names[key]  # The old name stays too, for the loops that read it.
            part.insert_before(part[0], ir.node("Identity", [inputs[key]], outputs=[ir.Value(name=key)]))
        self.parts.save(part, path)
        return Exported(list(inputs), len(part))


def _list_stored(constant: ir.Value) -> list[ir.Value]:
    """Return the weights that a constant tensor is computed from, or the tensor itself if it is one."""
    if ir.convenience.get_const_tensor(constant) is not None:
        return [constant]
    return walking.list_weights(walking.find_region(constant, ()))


def _classify(node: ir.Node) -> Work:
    return "copies" if node.op_type in _COPYING else "moves" if node.op_type in walking.LAYOUT_OPERATORS else "computes"


def _is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType | None)


def _may_make_container(node: ir.Node, containers: set[str]) -> bool:
    """Tell whether it may give a sequence, a map or an optional, none of which can be exposed as a tensor."""
    if node.op_type in ("Identity", "OptionalGetElement", "Loop") and containers.intersection(list_names(node.inputs)):
        return True
    given_by_bodies = (value for body in walking.list_bodies(node) for value in body.outputs)
    return node.op_type in _MAKE_CONTAINERS or not all(map(_is_tensor, given_by_bodies))


def _find_module(node: ir.Node) -> str | None:
    """Return where PyTorch's exporters say that the node came from."""
    if scopes := node.metadata_props.get("pkg.torch.onnx.name_scopes"):
        with contextlib.suppress(ValueError, SyntaxError, IndexError, TypeError):
            return str(ast.literal_eval(scopes)[-2]) or None
    return ".".join((node.name or "").strip("/").split("/")[:-1]) or None
