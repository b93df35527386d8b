"""An anchor is a tensor that a quantised or float16 graph shares with its source. Quantisers keep tensors' names."""

from collections.abc import Iterator
from typing import NamedTuple

import onnx
import onnx_ir as ir

from orchestrator.analysis.graphs.files import from_proto, to_proto
from orchestrator.analysis.graphs.walking import LAYOUT_OPERATORS, find_varying, list_bodies, list_fed_inputs
from orchestrator.common.errors import DataError
from orchestrator.common.wording import listing
from orchestrator.runtimes.onnx.float16 import computes_in_float16

CLIPPING = ("Relu", "Clip")


class UnrelatedGraphsError(DataError):
    """The reference can't be the graph that the model was made from."""


class Anchor(NamedTuple):
    low: ir.Value
    source: ir.Value
    unit: str = ""  # All anchors of one node go by the name of the first.
    is_fixed: bool = False  # It comes from outside, or from a branch or a loop that has anchors within.


class Anchors:
    """The two graphs of each `scope` are the main ones, or the same branch or loop body of both."""

    def __init__(self, low: ir.Model, source: ir.Model) -> None:
        self.varying = find_varying(low.graph) | find_varying(source.graph)
        self.scopes: list[tuple[ir.Graph, ir.Graph]] = []
        own = {value.name: value for value in list_fed_inputs(low.graph)}
        if unshared := sorted(map(str, own.keys() ^ {value.name for value in list_fed_inputs(source.graph)})):
            raise UnrelatedGraphsError(f"only one of the graphs takes {listing(unshared)}")
        self.all = [Anchor(own[value.name], value, is_fixed=True) for value in list_fed_inputs(source.graph)]
        self.all += self._pair_scope(low.graph, source.graph)
        self.ends = {value for each in self.all for value in (each.low, each.source)}
        # The source's tensor of the same name, for one that lacks its Relu or Clip.
        self.clipped = {x.low: y for x in self.all for y in _list_read_by_clipping(x.source) if y.name == x.low.name}

    def _pair_scope(self, low: ir.Graph, source: ir.Graph) -> Iterator[Anchor]:
        self.scopes.append((low, source))
        made: dict[str | None, ir.Value] = {value.name: value for node in low for value in node.outputs if value.name}
        outputs = _pair_outputs(low, source)
        for node in source:
            partners = {value: outputs.get(value) or made.get(value.name) for value in node.outputs}
            pairs = [(own, value) for value, own in partners.items() if own is not None and value in self.varying]
            pairs = [(own, value) for own, value in pairs if value in outputs or own not in outputs.values()]
            twin = pairs[0][0].producer() if pairs else None
            if twin and twin.op_type == node.op_type and list_bodies(node):
                for own_body, body in zip(list_bodies(twin), list_bodies(node), strict=True):
                    yield from (Anchor(*each, is_fixed=True) for each in zip(own_body.inputs, body.inputs, strict=True))
                    yield from self._pair_scope(own_body, body)
                yield from (Anchor(*each, is_fixed=True) for each in zip(twin.outputs, node.outputs, strict=True))
                continue
            # A pair of Q and DQ before a reshape belongs to what reads the result.
            is_passing = node.op_type in LAYOUT_OPERATORS
            kept = [x for x in pairs if x[1] in outputs or not (is_passing and may_be_float(x[1]))]
            meanings = [(own, _find_meaning(own, value, made)) for own, value in kept]
            yield from (Anchor(own, value, str(meanings[0][1].name)) for own, value in meanings)


def may_be_float(value: ir.Value) -> bool:
    return value.dtype is None or value.dtype.is_floating_point()


def _pair_outputs(low: ir.Graph, source: ir.Graph) -> dict[ir.Value, ir.Value]:
    own = {value.name: value for value in low.outputs}
    if len(low.outputs) == len(source.outputs) and own.keys() != {value.name for value in source.outputs}:
        return dict(zip(source.outputs, low.outputs, strict=True))
    return {value: own[value.name] for value in source.outputs if value.name in own}


def _find_meaning(own: ir.Value, namesake: ir.Value, made: dict[str | None, ir.Value]) -> ir.Value:
    """A quantiser drops a Relu or a Clip that the range makes needless, and gives its name to the tensor before."""
    clip, maker = namesake.producer(), own.producer()
    before = clip.inputs[0] if clip and clip.op_type in CLIPPING else None
    if before is None or before.name in made or (earlier := before.producer()) is None or maker is None:
        return namesake
    return before if earlier.op_type == maker.op_type not in CLIPPING else namesake


def _list_read_by_clipping(value: ir.Value) -> list[ir.Value]:
    return [node.outputs[0] for node in value.consumers() if node.op_type in CLIPPING]


def align(low: ir.Model, source: ir.Model) -> tuple[ir.Model, ir.Model]:
    """Return copies whose nodes can stand in one graph: of one opset, and with each tensor's element type."""
    opset = max(each.opset_imports.get("", 1) for each in (low, source))
    return _convert(low, opset), _convert(source, opset)


def _convert(model: ir.Model, opset: int) -> ir.Model:
    proto = to_proto(model)
    if model.opset_imports.get("", opset) < opset:
        try:
            converted = onnx.version_converter.convert_version(proto, opset)
        except (RuntimeError, onnx.shape_inference.InferenceError) as error:
            raise UnrelatedGraphsError(f"the graphs' opsets differ, and onnx can't convert them: {error}") from None
        converted.functions.extend(proto.functions)
        proto = converted
    # Inference stops at an operator that onnx doesn't know. Those that matter here give the graph's usual float.
    usual = onnx.TensorProto.FLOAT16 if computes_in_float16(proto) else onnx.TensorProto.FLOAT
    declared = {each.name for each in (*proto.graph.value_info, *proto.graph.output)}
    for node in proto.graph.node:
        if node.domain == "com.microsoft" and not node.op_type.startswith("Q") and node.output[0] not in declared:
            proto.graph.value_info.append(onnx.helper.make_tensor_value_info(node.output[0], usual, None))
    return from_proto(onnx.shape_inference.infer_shapes(proto))
