"""Read how an ONNX graph is quantised."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common import dtypes
from orchestrator.runtimes.onnx.float16 import walk_bodies
from orchestrator.runtimes.onnx.graphs import load_without_weights

QUANTISED = re.compile(r"Quantize|Integer|NBits|Bnb4|^Q(Linear|Gemm|Attention|MoE)")
PRODUCT = re.compile(r"MatMul|Gemm|Conv|Attention|LSTM|GRU|Einsum")


class Quantisation(NamedTuple):
    bits: int  # The narrowest weights have so many.
    products: int | None = None  # Each matrix product or convolution adds noise of its own.
    input_ranges: dict[str, tuple[float, float]] = {}  # noqa: RUF012  # Values outside them are clipped.
    is_dynamic: bool = False  # Its scales depend on all the values of a call.


def read_quantisation(model: str) -> Quantisation | None:
    """Return None for a graph that is all in floating point."""
    import onnx

    proto = load_without_weights(Path(model))
    graph, nodes = proto.graph, [node for body in walk_bodies(proto) for node in body.node]
    if not any(QUANTISED.search(node.op_type) for node in nodes):
        return None
    widths = [8, *(each.i for node in nodes for each in node.attribute if each.name == "bits")]
    has_nibbles = any(x.data_type in (onnx.TensorProto.INT4, onnx.TensorProto.UINT4) for x in graph.initializer)
    if has_nibbles or any(node.op_type == "MatMulBnb4" for node in nodes):
        widths.append(4)
    products = sum(bool(PRODUCT.search(node.op_type)) for node in nodes)
    is_dynamic = any(node.op_type.startswith("DynamicQuantize") for node in nodes)
    return Quantisation(min(widths), products, dict(_find_input_ranges(graph)), is_dynamic)


def _find_input_ranges(graph: Any) -> Iterator[tuple[str, tuple[float, float]]]:
    import onnx

    stored = {each.name: each for each in graph.initializer if each.data_location != onnx.TensorProto.EXTERNAL}
    inputs = {each.name for each in graph.input} - stored.keys()
    for node in graph.node:
        name, *settings = node.input or [""]
        if node.op_type == "QuantizeLinear" and name in inputs and len(settings) == 2 and stored.keys() >= {*settings}:
            scale, zero = (onnx.numpy_helper.to_array(stored[each]) for each in settings)
            if scale.size == 1 and dtypes.name_of(zero.dtype) in ("int8", "uint8", "int16", "uint16"):
                ends = np.iinfo(zero.dtype)
                yield name, ((ends.min - zero.item()) * scale.item(), (ends.max - zero.item()) * scale.item())
