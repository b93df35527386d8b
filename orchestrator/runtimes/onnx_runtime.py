"""ONNX Runtime, on any of its execution providers."""

import functools
import json
import os
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from orchestrator import dtypes, plugins
from orchestrator.data import onnx_values
from orchestrator.data.signature import TensorInfo
from orchestrator.dtypes import Values
from orchestrator.errors import CaseError, UnavailableError
from orchestrator.notices import Code, Notice
from orchestrator.results import LayerTime
from orchestrator.runtimes import onnx_runtime_values as ort_values
from orchestrator.runtimes.base import Request, Runtime, split_device
from orchestrator.wording import listing, one_line, suggest

CPU = "CPUExecutionProvider"
_SUFFIX = "ExecutionProvider"
_FAMILIES = {"gpu": ("cuda", "migraphx", "rocm", "dml", "webgpu"), "npu": ("qnn", "vitisai", "cann", "rknpu", "vsinpu")}
_LEVELS = {"disable": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}
_NAME_THE_HARDWARE = ("device_id", "device_type", "backend_type", "backend_path")
Setting = str | bool | int | float


class OnnxRuntimeOptions(plugins.Options):
    graph_optimization_level: Literal["disable", "basic", "extended", "all"] = "all"
    provider_options: dict[str, Setting] = Field({}, description="For the device's execution provider.")
    config: dict[str, Setting] = Field({}, description="Session configuration entries.")


class OnnxRuntime(Runtime):
    Options = OnnxRuntimeOptions
    module = package = "onnxruntime"
    suffixes = (".onnx", ".ort")
    also_loads = ()
    keeps_state = False
    honest_options = ({"graph_optimization_level": "disable"}, {"graph_optimization_level": "basic"})

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._ort = self.framework()
        self._providers = _providers(request.device, request.options.provider_options)
        self._session = self._open(self._ort.SessionOptions())
        self._check_placement()
        overridable = self._session.get_overridable_initializers()
        self._types = {each.name: each.type for each in (*self._session.get_inputs(), *overridable)}
        self._outputs = {each.name: each.type for each in self._session.get_outputs()}
        self._narrow = any(map(ort_values.is_narrow, self._outputs.values()))
        self.signature = self._inputs() + [ort_values.describe_input(each, required=False) for each in overridable]
        settings = {key: value for _, each in self._providers for key, value in each.items()}
        shortcuts = [
            key for key in ("use_tf32", "trt_fp16_enable", "trt_int8_enable") if settings.get(key) in ("1", "True")
        ]
        self.precision = ", ".join(shortcuts) or "the model's own"

    def _open(self, settings: Any) -> Any:
        options = self.request.options
        settings.graph_optimization_level = getattr(
            self._ort.GraphOptimizationLevel, f"ORT_{_LEVELS[options.graph_optimization_level]}"
        )
        settings.intra_op_num_threads = self.request.threads or 0
        settings.log_severity_level = 3
        # Threads that spin after a call nearly double the other side's latency.
        config = {
            "session.force_spinning_stop": self.request.takes_turns,
            "session.record_ep_graph_assignment_info": len(self._providers) > 1,
        }
        for key, value in (config | options.config).items():
            settings.add_session_config_entry(key, str(int(value) if isinstance(value, bool) else value))
        return self._ort.InferenceSession(self.request.model, settings, self._providers, enable_fallback=0)

    def _check_placement(self) -> None:
        wanted = self._providers[0][0]
        if self._session.get_providers()[0] != wanted:
            raise CaseError("load", f"{wanted} works here, but didn't start with this model and these options")
        if wanted == CPU:
            return
        self.device = f"{_short(wanted)}:{split_device(self.request.device)[1]}"
        placed = [
            (part.ep_name, node.op_type)
            for part in self._session.get_provider_graph_assignment_info()
            for node in part.get_nodes()
        ]
        on_cpu = Counter(op_type for provider, op_type in placed if provider == CPU)
        if all(provider != wanted for provider, _ in placed):
            raise UnavailableError(f"{wanted} took no node of this model, so the device would run none of it")
        if on_cpu:
            text = f"{on_cpu.total()} of {len(placed)} nodes run on the CPU: {listing(on_cpu, 8)}"
            self.warnings.append(Notice(text, Code.CPU_FALLBACK))

    def _inputs(self) -> list[TensorInfo]:
        inputs = [ort_values.describe_input(each) for each in self._session.get_inputs()]
        if self.request.model.lower().endswith(".onnx") and any(
            i.container == "tensor" and not i.shape for i in inputs
        ):
            import onnx

            # Only the file tells a scalar from a tensor of unknown rank.
            return onnx_values.graph_inputs(onnx.load(self.request.model, load_external_data=False).graph)
        return inputs

    def _bind_to(self, session: Any, inputs: Values) -> Callable[[], Any]:
        wrap = self._narrow and all(
            isinstance(value, np.ndarray) and value.dtype != dtypes.TEXT for value in inputs.values()
        )
        feeds = {name: ort_values.as_feed(self._ort, x, self._types[name], wrap=wrap) for name, x in inputs.items()}
        return functools.partial(session.run_with_ort_values if wrap else session.run, list(self._outputs), feeds)

    def bind(self, inputs: Values) -> Callable[[], Any]:
        return self._bind_to(self._session, inputs)

    def infer(self, inputs: Values) -> Values:
        outputs: Values = {}
        for (name, type_text), value in zip(self._outputs.items(), self.bind(inputs)(), strict=True):
            if isinstance(value, self._ort.OrtValue):
                outputs[name] = ort_values.from_ort_value(value)
            elif self._narrow and type_text.startswith("tensor(float8"):
                outputs[name] = value.view(ort_values.element_dtype(type_text))
            else:
                outputs[name] = onnx_values.as_value(value)
        return outputs

    def profile(self, inputs: Values, runs: int) -> list[list[LayerTime]]:
        # A folder of its own: profiles started in the same second get the same name.
        with tempfile.TemporaryDirectory() as folder:
            settings = self._ort.SessionOptions()
            settings.enable_profiling, settings.profile_file_prefix = True, f"{folder}/profile"
            session = self._open(settings)
            call = self._bind_to(session, inputs)
            for _ in range(runs + 1):
                call()
            events = json.loads(Path(session.end_profiling()).read_bytes())
        timed: list[list[LayerTime]] = [[]]
        for event in events:
            if event["name"] == "model_run":
                timed.append([])
            elif event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
                name, args = event["name"].removesuffix("_kernel_time"), event["args"]
                timed[-1].append(
                    LayerTime(
                        name=name, node_type=args["op_name"], exec_type=args["provider"], real_ms=event["dur"] / 1000
                    )
                )
        return timed[1:-1]  # The first run was cold.

    @classmethod
    def require_device(cls, device: str, options: Any) -> None:
        if device.startswith("tensorrt"):  # Its provider has no option for TF32.
            os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
        if device != "cpu":  # Only with what names the hardware, or a misspelt option would read as an absent device.
            hardware = {key: value for key, value in options.provider_options.items() if key in _NAME_THE_HARDWARE}
            _probe(json.dumps(_providers(device, hardware)))

    @classmethod
    def devices(cls) -> list[str]:
        # Azure's provider only calls remote endpoints.
        built = [_short(each) for each in cls.framework().get_available_providers() if _short(each) != "azure"]
        return [name for name in built if name == "cpu" or not _why_absent(name)]

    @classmethod
    def absent_devices(cls) -> dict[str, str]:
        names = {"cuda", "tensorrt", *map(_short, cls.framework().get_available_providers())} - {"cpu", "azure"}
        return {name: why for name in sorted(names) if (why := _why_absent(name))}

    @classmethod
    def weight_files(cls, model: Path) -> list[Path]:
        return onnx_values.weight_files(model)


def _short(provider: str) -> str:
    return provider.removesuffix(_SUFFIX).lower()


def _providers(device: str, options: dict[str, Setting]) -> list[tuple[str, dict[str, str]]]:
    kind, index = split_device(device)
    settings = {key: str(int(value) if key == "use_tf32" else value) for key, value in options.items()}
    if kind == "cpu" and not index:
        return [(CPU, settings)]
    ort = OnnxRuntime.framework()
    built = {_short(each): each for each in ort.get_available_providers() if each != CPU}
    provider = next((built[name] for name in _FAMILIES.get(kind, (kind,)) if name in built), None)
    if provider is None:
        known = [*map(_short, ort.get_all_providers()), *_FAMILIES]
        advice = "; onnxruntime-gpu has it" if kind in ("cuda", "tensorrt", "gpu") else ""
        why = f"this build of ONNX Runtime has no provider for it{advice}" if kind in known else suggest(kind, known)
        raise UnavailableError(f"device {device!r} is absent: {why}")
    ordinal = {"device_id": str(index)} if index else {}
    cuda = ("CUDA" + _SUFFIX, {"use_tf32": "0", **ordinal})
    if provider == cuda[0]:
        return [(provider, cuda[1] | settings), (CPU, {})]
    return [(provider, ordinal | settings), *([cuda] if kind == "tensorrt" else []), (CPU, {})]


@functools.cache
def _probe(providers_json: str) -> None:
    """A provider that is built in may still lack its driver or its device; only starting it tells."""
    import onnx.parser

    providers = [tuple(each) for each in json.loads(providers_json)]
    ort, wanted = OnnxRuntime.framework(), providers[0][0]
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[1] x) => (float[1] y) {y = Relu(x)}'
    )
    try:
        session = ort.InferenceSession(model.SerializeToString(), providers=providers, enable_fallback=0)
    except Exception as error:
        raise UnavailableError(f"{wanted} can't start: {one_line(str(error), 400)}") from None
    if session.get_providers()[0] != wanted:
        raise UnavailableError(f"{wanted} can't start: its libraries or its driver are missing")


def _why_absent(device: str) -> str | None:
    try:
        OnnxRuntime.require_device(device, OnnxRuntimeOptions())
    except UnavailableError as error:
        return str(error).removeprefix(f"device {device!r} is absent: ")
    return None
