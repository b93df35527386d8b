"""The worker reads an ONNX file for the runtimes, since a far end needn't have the onnx package."""

import functools
import os
import re
import shutil
from pathlib import Path
from typing import Any

from orchestrator.common import dtypes
from orchestrator.common.worker_calls import runs_in_worker
from orchestrator.runtimes.decoding.decoder import LOGITS, Limits
from orchestrator.runtimes.onnx import float16, lookup_tables
from orchestrator.runtimes.onnx.lookup_tables import GROUPED_ATTENTION
from orchestrator.system.cache import fill_once, get_cache_folder
from orchestrator.system.fingerprint import hash_facts, hash_file
from orchestrator.tensors.plain import onnx_values
from orchestrator.tensors.plain.signature import TensorInfo

_BIAS = 10  # This input of GroupQueryAttention may mask the cache in a way of its own.


def load_without_weights(model: Path) -> Any:
    import onnx

    return onnx.load(model, format="protobuf", load_external_data=False)


@runs_in_worker
def read_inputs_and_outputs(model: Path) -> tuple[list[TensorInfo], list[str]]:
    graph = load_without_weights(model).graph
    return onnx_values.list_graph_inputs(graph), [value.name for value in graph.output]


@runs_in_worker
def computes_in_float16(model: Path, is_likely: bool) -> bool:
    may_have = is_likely or float16.may_hold_float16(model)
    return may_have and float16.computes_in_float16(load_without_weights(model))


@runs_in_worker
def serialise_with_rounding(model: Path) -> bytes:
    float16.watch_peaks(graph := load_without_weights(model))
    float16.keep_rounding(graph)
    return bytes(graph.SerializeToString())


def hides_float16_tensors(model: Path) -> bool:
    return float16.hides_tensors(load_without_weights(model))


@runs_in_worker
def read_token_limits(model: Path) -> Limits:
    return lookup_tables.find_token_limits(lookup_tables.list_onnx_nodes(load_without_weights(model).graph))


@runs_in_worker
def takes_padding_on_right(model: Path) -> bool:
    """Tell whether a decoder's only attention is GroupQueryAttention with no bias, and every token gets logits."""
    graph = load_without_weights(model).graph
    nodes = [node for node in lookup_tables.list_onnx_nodes(graph) if re.search("Attention|Softmax", node.operator)]
    is_plain = {(x.operator, any(x.inputs[_BIAS : _BIAS + 1])) for x in nodes} == {(GROUPED_ATTENTION, False)}
    shapes = [value.type.tensor_type.shape.dim for value in graph.output if value.name == LOGITS]
    return is_plain and any(len(shape) == 3 and bool(shape[1].dim_param) for shape in shapes)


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


def copy_if_linked(model: str) -> str:
    """Return the model itself or, if it needs one, a cached copy with plain files. At a far end it never does.

    onnx and OpenVINO refuse weights that are links, which is how the hub's cache and some build systems store files.
    """
    path, names = Path(model), _list_names_with_weights(Path(model))
    has_links = any(file.is_symlink() or file.stat().st_nlink > 1 for file in map(path.parent.joinpath, names))
    return _make_plain_copy(path) if has_links else model


@runs_in_worker
def _list_names_with_weights(model: Path) -> list[str]:
    """Name a model and its weights, from its folder. Name nothing if it has none, or has some to be refused."""
    weights, folder = onnx_values.list_weight_files(model), os.path.normpath(model.parent)
    are_sound = all(file.is_file() and Path(os.path.normpath(file)).is_relative_to(folder) for file in weights)
    return [str(file.relative_to(model.parent)) for file in (model, *weights)] if weights and are_sound else []


@runs_in_worker
def _make_plain_copy(model: Path) -> str:
    names = _list_names_with_weights(model)

    def fill(folder: Path) -> None:
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(model.parent / name, folder / name)

    key = hash_facts([[name, hash_file(model.parent / name)] for name in names])
    return str(fill_once(get_cache_folder() / "unlinked" / key, fill) / model.name)
