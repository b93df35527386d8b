"""The worker reads an ONNX file for the runtimes, since a far end needn't have the onnx package."""

import functools
from pathlib import Path
from typing import Any

from orchestrator.common import dtypes
from orchestrator.common.worker_calls import runs_in_worker
from orchestrator.runtimes.decoding.decoder import Limits
from orchestrator.runtimes.onnx import float16, lookup_tables
from orchestrator.tensors.plain import onnx_values
from orchestrator.tensors.plain.signature import TensorInfo


def _load_without_weights(model: Path) -> Any:
    import onnx

    return onnx.load(model, format="protobuf", load_external_data=False)


@runs_in_worker
def read_inputs_and_outputs(model: Path) -> tuple[list[TensorInfo], list[str]]:
    graph = _load_without_weights(model).graph
    return onnx_values.list_graph_inputs(graph), [value.name for value in graph.output]


@runs_in_worker
def computes_in_float16(model: Path, is_likely: bool) -> bool:
    may_have = is_likely or float16.may_hold_float16(model)
    return may_have and float16.computes_in_float16(_load_without_weights(model))


@runs_in_worker
def serialise_with_rounding(model: Path) -> bytes:
    float16.watch_peaks(graph := _load_without_weights(model))
    float16.keep_rounding(graph)
    return bytes(graph.SerializeToString())


def hides_float16_tensors(model: Path) -> bool:
    return float16.hides_tensors(_load_without_weights(model))


@runs_in_worker
def read_token_limits(model: Path) -> Limits:
    return lookup_tables.find_token_limits(model, lookup_tables.list_onnx_nodes(_load_without_weights(model).graph))


@runs_in_worker
def build_toy_model() -> bytes:
    import onnx.parser

    text = '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) {y = Relu(x)}'
    return bytes(onnx.parser.parse_model(text).SerializeToString())


@functools.cache
@runs_in_worker
def get_element_type(dtype: str) -> int:
    import onnx

    return int(onnx.helper.np_dtype_to_tensor_dtype(dtypes.parse(dtype)))
