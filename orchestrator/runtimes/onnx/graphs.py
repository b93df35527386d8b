"""What runtimes need to know of an ONNX file. It takes the onnx package, which a far end needn't have."""

import functools
from pathlib import Path
from typing import Any

from orchestrator.common import dtypes
from orchestrator.common.worker_calls import runs_in_worker
from orchestrator.runtimes.decoding.decoder import Limits
from orchestrator.runtimes.onnx import float16, lookup_tables
from orchestrator.tensors.plain import onnx_values
from orchestrator.tensors.plain.signature import TensorInfo


def _without_weights(model: Path) -> Any:
    import onnx

    return onnx.load(model, format="protobuf", load_external_data=False)


@runs_in_worker
def inputs_and_outputs(model: Path) -> tuple[list[TensorInfo], list[str]]:
    graph = _without_weights(model).graph
    return onnx_values.list_graph_inputs(graph), [value.name for value in graph.output]


@runs_in_worker
def computes_in_float16(model: Path, is_likely: bool) -> bool:
    may_have = is_likely or float16.may_hold_float16(model)
    return may_have and float16.computes_in_float16(_without_weights(model))


@runs_in_worker
def with_rounding_kept(model: Path) -> bytes:
    float16.watch_peaks(graph := _without_weights(model))
    float16.keep_rounding(graph)
    return bytes(graph.SerializeToString())


def hides_float16_tensors(model: Path) -> bool:
    return float16.hides_tensors(_without_weights(model))


@runs_in_worker
def token_limits(model: Path) -> Limits:
    return lookup_tables.limits_of(model, lookup_tables.onnx_nodes(_without_weights(model).graph))


@runs_in_worker
def toy_model() -> bytes:
    import onnx.parser

    text = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) {y = Relu(x)}'
    return bytes(onnx.parser.parse_model(text).SerializeToString())


@functools.cache
@runs_in_worker
def element_type(dtype: str) -> int:
    import onnx

    return int(onnx.helper.np_dtype_to_tensor_dtype(dtypes.parse(dtype)))
