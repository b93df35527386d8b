"""This runtime is OpenVINO, for ONNX and IR models."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, DType, Values
from orchestrator.common.errors import CaseError
from orchestrator.common.notices import Code, Notice
from orchestrator.runtimes.base import ProfiledLayer, Request, Runtime, defer_options, locate_library, split_device
from orchestrator.runtimes.decoding.cache_ports import OF_THE_ENCODER, CachePorts
from orchestrator.runtimes.decoding.decoder import Decoder, Limits
from orchestrator.runtimes.decoding.graph_decoder import GraphDecoder
from orchestrator.runtimes.decoding.unpadded import UnpaddedDecoder
from orchestrator.runtimes.onnx import graphs, lookup_tables
from orchestrator.runtimes.openvino import compression
from orchestrator.system.telemetry import block_openvino_telemetry
from orchestrator.tensors.plain import onnx_values, packing
from orchestrator.tensors.plain.signature import TensorInfo

_DTYPES = {
    "boolean": "bool",
    "string": "str",
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    "u2": "uint2",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (4, 8, 16, 32, 64)},
}
_PRECISION, _CACHE_PRECISION = "INFERENCE_PRECISION_HINT", "KV_CACHE_PRECISION"
_MERGED = "OpenVINO can't compile this merged decoder; give the unmerged `decoder` and `decoder_with_past`"
_WRAPS = Notice("an int64 input is outside the int32 range, and OpenVINO computes with 32 bits", Code.INT64_WRAPS)


class OpenVino(Runtime):
    Options = defer_options("OpenVinoOptions")
    module = package = "openvino"
    suffixes = (".xml",)
    may_reuse_outputs = False
    takes_parts = True
    also_loads = (".onnx", ".tflite", ".pdmodel")
    device_kinds = ("gpu", "npu")
    library_options = ("extensions",)

    @classmethod
    def framework(cls) -> Any:
        block_openvino_telemetry()
        return super().framework()

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._ov = self.framework()
        kind, index = split_device(request.device)
        self._target = kind.upper() + (f".{index}" if index else "")
        self._core = _make_core(*(locate_library(each, request.folder) for each in request.options.extensions))
        model = self._read()
        has_float16 = _computes_in_float16(model)
        self._is_compressed = compression.has_compressed_weights(model)
        self._compiled = self._compile(model)
        self._request = self._compiled.create_infer_request()
        used = self._compiled.get_property("EXECUTION_DEVICES")
        self.device = ",".join(map(_normalise_device, [used] if isinstance(used, str) else used))
        if not self.device.startswith(kind):
            raise CaseError("load", f"OpenVINO put the model on {self.device}, not on {request.device}")
        self.precision = self._read_precision(_PRECISION)
        self.widens_float16 = has_float16 and self.precision == "float32"
        self.keeps_state = bool(self._request.query_state())
        self._read_ports()
        self._unwanted: set[str] = set()
        # Without the hint for accuracy, the CPU keeps a decoder's cache in 8 bits.
        if self.keeps_state and "input_ids" in self._ports and (cache := self._read_precision(_CACHE_PRECISION)):
            self.precision = f"{self.precision}, cache in {cache}"
        if self._is_compressed and (size := self._read_property(compression.GROUP_SIZE)):
            self.precision = f"{self.precision}, activations quantised in groups of {size}"

    def _read_property(self, name: str) -> Any:
        """Return a property of the compiled model, or None if its device has no such property."""
        is_known = name in self._compiled.get_property("SUPPORTED_PROPERTIES")
        return self._compiled.get_property(name) if is_known else None

    def _read_precision(self, name: str) -> str | None:
        element_type = self._read_property(name)
        return None if element_type is None else _DTYPES.get(element_type.get_type_name(), "the model's own")

    def new_decoder(self) -> Decoder:
        return UnpaddedDecoder(self._make_decoder) if self._token_limits.counts_tokens else self._make_decoder()

    def open_lane(self, outputs: Sequence[str]) -> Runtime:
        own = copy.copy(self)
        own._request, own._unwanted = self._compiled.create_infer_request(), set(self.output_names).difference(outputs)
        return own

    def _make_decoder(self) -> Decoder:
        own = self.open_lane(self.output_names)
        decoder = GraphDecoder(own.infer, self.signature, own.reset_state)
        decoder.has_cache |= bool(self.keeps_state)
        return decoder

    def read_token_limits(self) -> Limits:
        return self._token_limits

    @functools.cached_property
    def _token_limits(self) -> Limits:
        return lookup_tables.find_token_limits(_list_nodes(self._read()))

    def reset_state(self) -> None:
        self._request.reset_state()

    def _read(self) -> Any:
        return self._core.read_model(graphs.copy_if_linked(self.request.model))

    def _compile(self, model: Any, **more: str) -> Any:
        # Left to itself, it computes in bfloat16 or float16 wherever the device can.
        config = {"PERFORMANCE_HINT": "LATENCY", "EXECUTION_MODE_HINT": "ACCURACY"}
        given = self.request.options.model_extra or {}
        if self._target == "CPU" and "EXECUTION_MODE_HINT" not in given:
            config[_PRECISION] = "f32"
        if self._is_compressed and "EXECUTION_MODE_HINT" not in given:
            config |= compression.find_deployed_group_size(self._core, self._target, model)
        if self._target == "CPU" and self.request.threads:  # Pinned workers would all take the same cores.
            config |= {"INFERENCE_NUM_THREADS": str(self.request.threads), "ENABLE_CPU_PINNING": "NO"}
        if self.request.requests > 1:
            config["NUM_STREAMS"] = str(self.request.requests)
        config |= {key: ("NO", "YES")[value] if isinstance(value, bool) else str(value) for key, value in given.items()}
        try:
            return self._core.compile_model(model, self._target, config | more)
        except RuntimeError as error:
            ports = CachePorts([_describe(port, "") for port in model.inputs])
            if ports.has_branch and any(OF_THE_ENCODER in name for name in ports.names):
                raise CaseError("load", _MERGED) from error
            raise

    def _read_ports(self) -> None:
        """Name the ports. Each has the names of all tensors merged into it; for ONNX, the graph says which is meant."""
        inputs, outputs = self._compiled.inputs, self._compiled.outputs
        self.signature = [_describe(port, f"input_{i}") for i, port in enumerate(inputs)]
        self.output_names = [_describe(port, f"output_{i}").name for i, port in enumerate(outputs)]
        self._ports = {info.name: i for i, info in enumerate(self.signature)}
        if self.request.model.lower().endswith(".onnx"):
            self.signature, declared = graphs.read_inputs_and_outputs(Path(self.request.model))
            if len(inputs) == len(self.signature):
                self._ports = {info.name: i for i, info in enumerate(self.signature)}
            else:  # It dropped inputs that nothing reads.
                self._ports = {name: i for i, port in enumerate(inputs) for name in port.get_names()}
            if len(outputs) == len(declared):
                self.output_names = declared

    def _fill(self, request: Any, inputs: Values) -> Any:
        for name, value in inputs.items():
            if name not in self._ports:
                continue
            if not isinstance(value, np.ndarray):
                raise CaseError("run", f"OpenVINO takes only tensors, and input {name!r} is not one")
            if value.dtype == np.int64 and value.size and (value.min() < -(2**31) or value.max() >= 2**31):
                self._warn_once(_WRAPS)
            request.set_input_tensor(self._ports[name], self._to_tensor(value))
        return request

    def _to_tensor(self, value: Array) -> Any:
        if value.dtype == dtypes.TEXT:
            return self._ov.Tensor(value.astype(str))
        name = next((key for key, each in _DTYPES.items() if each == dtypes.name_of(value.dtype)), None)
        if name is None:
            raise CaseError("run", f"OpenVINO has no dtype {dtypes.name_of(value.dtype)}")
        tensor = self._ov.Tensor(getattr(self._ov.Type, name), self._ov.Shape(list(value.shape)))
        if value.size:
            tensor.data.reshape(-1).view(np.uint8)[:] = packing.to_bytes(value)
        return tensor

    def infer(self, inputs: Values) -> Values:
        return self.read_outputs(self._run(self._fill(self._request, inputs))())

    def read_outputs(self, returned: Any) -> Values:
        wanted = ((i, name) for i, name in enumerate(self.output_names) if name not in self._unwanted)
        return {name: _from_tensor(returned.get_output_tensor(i)) for i, name in wanted}

    @staticmethod
    def _run(request: Any) -> Callable[[], object]:
        # These arguments keep `infer` from copying, as far as this version has them.
        sharing, known = {"share_outputs": True, "decode_strings": False}, request.infer.__code__.co_varnames
        infer = functools.partial(request.infer, **{name: value for name, value in sharing.items() if name in known})

        def call() -> object:
            infer()
            return request

        return call

    def bind(self, inputs: Values) -> Callable[[], object]:
        return self._run(self._fill(self._compiled.create_infer_request(), inputs))

    def bind_with_reset(self, inputs: Values) -> tuple[Callable[[], object], Callable[[], object]]:
        request = self._fill(self._compiled.create_infer_request(), inputs)
        return self._run(request), request.reset_state

    def profile(self, inputs: Values, runs: int) -> list[list[ProfiledLayer]]:
        request = self._fill(self._compile(self._read(), PERF_COUNT="YES").create_infer_request(), inputs)
        timed = []
        for _ in range(2 * runs):  # The CPU plugin reports running means, so the cold start must fade first.
            if CachePorts(self.signature).is_inside:  # Its cache would outgrow the mask.
                request.reset_state()
            self._run(request)()
            timed.append(request.get_profiling_info())
        return [list(map(_describe_layer, layers)) for layers in timed[runs:]]

    @classmethod
    def devices(cls) -> list[str]:
        return list(_list_devices())

    @classmethod
    def explain_absent_devices(cls) -> dict[str, str]:
        present = {split_device(device)[0] for device in _list_devices()}
        absent = [kind for kind in cls.device_kinds if kind not in present]
        return dict.fromkeys(absent, "OpenVINO finds no such device, or no driver for it")

    @classmethod
    def list_weight_files(cls, model: Path) -> list[Path]:
        if beside := {".xml": ".bin", ".pdmodel": ".pdiparams"}.get(model.suffix.lower()):
            return [model.with_suffix(beside)]
        return onnx_values.list_weight_files(model)


@functools.cache
def _make_core(*extensions: str) -> Any:
    """Return one core for each set of extensions, so that no case passes on those of another."""
    core = OpenVino.framework().Core()
    for library in extensions:
        core.add_extension(library)
    return core


def _computes_in_float16(model: Any) -> bool:
    """Tell whether the model computes in float16, as opposed to storing weights in it or scaling stored ones."""
    varying = {each.get_name() for each in model.get_parameters()}
    for operation in model.get_ordered_ops():
        if any(port.get_node().get_name() in varying for port in operation.input_values()):
            varying.add(operation.get_name())
            is_half = any(port.get_element_type().get_type_name() == "f16" for port in operation.outputs())
            if is_half and operation.get_type_name() not in ("Convert", "ConvertLike", "Result"):
                return True
    return False


def _list_nodes(model: Any) -> Iterator[lookup_tables.Node]:
    def name_port(port: Any) -> str:
        is_an_input = port.get_node().get_type_name() == "Parameter"
        return _describe(port, "").name if is_an_input else f"{port.get_node().get_name()}:{port.get_index()}"

    for operation in model.get_ordered_ops():
        kind, inputs, rows = operation.get_type_name(), operation.input_values(), None
        if kind == "Gather" and (shape := inputs[0].get_partial_shape()).is_static and len(shape) == 2:
            made = operation.get_output_partial_shape(0)
            gathers_rows = made.rank.is_static and len(made) > 1 and made[len(made) - 1] == shape[1]
            rows = shape[0].get_length() if gathers_rows else None
        is_a_number = kind == "Constant" and all(size == 1 for size in operation.get_output_shape(0))
        is_whole = is_a_number and operation.get_output_element_type(0).get_type_name() in ("i32", "i64")
        number = int(operation.get_vector()[0]) if is_whole else None
        reads, makes = list(map(name_port, inputs)), list(map(name_port, operation.outputs()))
        yield lookup_tables.Node(kind, reads, makes, rows, number)


@functools.cache
def _list_devices() -> tuple[str, ...]:
    return tuple(map(_normalise_device, _make_core().available_devices))


def _normalise_device(name: str) -> str:
    return name.lower().replace(".", ":")


def _to_dtype(element_type: Any) -> DType | None:
    name = _DTYPES.get(element_type.get_type_name())
    return None if name is None else dtypes.parse(name)


def _describe(port: Any, fallback: str) -> TensorInfo:
    names, own = sorted(port.get_names()), port.get_node().get_friendly_name().partition("/sink_port")[0]
    partial = port.get_partial_shape()
    shape = tuple(dim.get_length() if dim.is_static else None for dim in partial) if partial.rank.is_static else None
    name = own if own in names else next(iter(names), fallback)
    aliases = tuple(each for each in names if each != name)
    return TensorInfo(name, _to_dtype(port.get_element_type()), shape, "tensor", aliases=aliases)


def _from_tensor(tensor: Any) -> Array:
    """Copy a tensor, since the request reuses its buffers. Go by its true type, since numpy's view mislabels some."""
    dtype, shape = _to_dtype(tensor.element_type), tuple(tensor.shape)
    if dtype is None:
        raise CaseError("run", f"outputs of OpenVINO's type {tensor.element_type.get_type_name()} can't be read")
    if dtype == dtypes.TEXT:
        return dtypes.to_native(np.asarray(tensor.str_data)).reshape(shape)
    if not tensor.size:
        return np.empty(shape, dtype)
    return packing.from_bytes(np.array(tensor.data).reshape(-1).view(np.uint8), dtype, shape)


def _describe_layer(info: Any) -> ProfiledLayer:
    return ProfiledLayer(
        name=info.node_name,
        status=str(info.status).rpartition(".")[2],
        node_type=info.node_type,
        exec_type=info.exec_type,
        real_ms=1000 * info.real_time.total_seconds(),
        cpu_ms=1000 * info.cpu_time.total_seconds(),
    )
