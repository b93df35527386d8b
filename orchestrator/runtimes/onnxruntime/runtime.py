"""This runtime is ONNX Runtime, on any of its execution providers."""

import copy
import functools
import json
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values
from orchestrator.common.errors import CaseError, UnavailableError, UsageError
from orchestrator.common.notices import Code, Notice, doubt, note
from orchestrator.common.wording import listing
from orchestrator.runtimes import tf32
from orchestrator.runtimes.base import (
    ProfiledLayer,
    Request,
    Runtime,
    defer_options,
    locate_library,
    require_kind_among,
    split_device,
)
from orchestrator.runtimes.decoding.cache_ports import CachePorts
from orchestrator.runtimes.decoding.decoder import Decoder, Limits
from orchestrator.runtimes.decoding.graph_decoder import RightPaddingDecoder
from orchestrator.runtimes.decoding.unpadded import UnpaddedDecoder
from orchestrator.runtimes.onnx import float16, graphs
from orchestrator.runtimes.onnx.lookup_tables import GROUPED_ATTENTION
from orchestrator.runtimes.onnxruntime import ort_values, providers
from orchestrator.runtimes.onnxruntime.providers import CPU, CUDA, TENSORRT, abbreviate
from orchestrator.system import float_mode
from orchestrator.tensors.plain import onnx_values
from orchestrator.tensors.plain.signature import TensorInfo

_LEVELS = {"disable": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"}


class _OnDevice(NamedTuple):
    binding: Any
    inputs: Values  # The binding may point into them, so they must last as long as it does.


class OnnxRuntime(Runtime):
    Options = defer_options("OnnxRuntimeOptions")
    module = package = "onnxruntime"
    suffixes = (".onnx", ".ort")
    also_loads = ()
    may_reuse_outputs = False
    keeps_state = False
    takes_parts = True
    honest_options = ({"graph_optimization_level": "disable"}, {"graph_optimization_level": "basic"})
    library_options = ("custom_ops", "provider_library")
    list_weight_files = staticmethod(onnx_values.list_weight_files)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        self._ort, self._is_onnx = self.framework(), not request.model.lower().endswith(".ort")
        self._file = Path(request.model)
        if self._file.is_dir():
            advice = "name a file, or each part: `model: {encoder: …, decoder: …}`"
            raise CaseError("load", f"{self._file} is a folder with no encoder_model.onnx or the like; {advice}")
        self._choose_providers()
        self.overflows: dict[str, None] = {}  # These tensors have held infinity under `round_float16`.
        self._rounds = request.options.round_float16 and self._can_round()
        self._session = self._open(self._ort.SessionOptions())
        self._fallbacks = self._check_placement()
        overridable = self._session.get_overridable_initializers()
        self._types = {each.name: each.type for each in (*self._session.get_inputs(), *overridable)}
        self._outputs = {each.name: each.type for each in self._session.get_outputs()}
        self.output_names = [name for name in self._outputs if not name.endswith(float16.PEAK)]
        self._narrow = any(map(ort_values.is_narrow, self._outputs.values()))
        self.signature = self._describe_inputs()
        self.signature += [ort_values.describe_input(each, required=False) for each in overridable]
        self.precision = self._settle_precision()

    def _choose_providers(self) -> None:
        request, options, self._plugin = self.request, self.request.options, None
        # A reference on the CPU inherits the options, and must not run on the same provider.
        if options.provider_library and request.device != "cpu":
            library = locate_library(options.provider_library, request.folder)
            self._plugin = providers.find_plugged_in(self._ort, library, request.device)
            self._providers = [(self._plugin.ep_name, providers.format_options(options.provider_options)), (CPU, {})]
        else:
            self._providers = providers.choose_built_in(self._ort, request.device, options.provider_options)
        self._provider, settings = self._providers[0]
        if self._provider == CUDA:
            self.warnings += tf32.use_cuda(allows_tf32=settings.get("use_tf32") == "1")

    def _can_round(self) -> bool:
        if not self._is_onnx:
            raise CaseError("load", "`round_float16` rewrites the graph, so it needs the .onnx file, not an .ort")
        if graphs.computes_in_float16(self._file, True):
            return True
        self._warn_once(Notice("`round_float16` has no effect: nothing is computed in float16", Code.UNUSED_OPTION))
        return False

    def _settle_precision(self) -> str:
        if self._rounds:
            return "float16"
        if self._provider == CPU and self._has_float16():
            self.widens_float16 = self.request.options.round_float16 is None
            return "float32"
        return ", ".join(providers.list_shortcuts(self._providers[0])) or "the model's own"

    def _has_float16(self) -> bool:
        at_its_ends = "tensor(float16)" in (*self._types.values(), *self._outputs.values())
        return graphs.computes_in_float16(self._file, at_its_ends) if self._is_onnx else at_its_ends

    def _open(self, settings: Any) -> Any:
        options = self.request.options
        level = "disable" if self._rounds else options.graph_optimization_level
        settings.graph_optimization_level = getattr(self._ort.GraphOptimizationLevel, f"ORT_{_LEVELS[level]}")
        settings.intra_op_num_threads = self.request.threads or 0
        settings.log_severity_level = 3
        # Threads that spin after a call nearly double the other side's latency.
        config: dict[str, Any] = {
            "session.force_spinning_stop": self.request.takes_turns,
            "session.record_ep_graph_assignment_info": len(self._providers) > 1,
        }
        if self._rounds:
            weights = Path(graphs.copy_if_linked(self.request.model)).parent
            config["session.model_external_initializers_file_folder_path"] = str(weights)
        for key, value in (config | options.config).items():
            settings.add_session_config_entry(key, str(int(value) if isinstance(value, bool) else value))
        for library in options.custom_ops:
            settings.register_custom_ops_library(locate_library(library, self.request.folder))
        if self._plugin is not None:
            settings.add_provider_for_devices([self._plugin], self._providers[0][1])
        named = self._providers if self._plugin is None else None
        model = graphs.serialise_with_rounding(self._file) if self._rounds else self.request.model
        with float_mode.use_standard():  # The first session in a process sets the mode of the thread that makes it.
            session = self._ort.InferenceSession(model, settings, named, enable_fallback=0)
        session.disable_fallback()  # Older versions ignore that argument, and would rerun a failed call on the CPU.
        return session

    def _check_placement(self) -> list[Notice] | None:
        """Return warnings of where nodes run, or None if only a run tells: for an .ort model, and in older versions."""
        if self._session.get_providers()[0] != self._provider:
            raise CaseError("load", f"{self._provider} works here, but didn't start with this model and these options")
        if self._provider == CPU:
            return []
        self.device = f"{abbreviate(self._provider)}:{split_device(self.request.device)[1]}"
        if not (self._is_onnx and hasattr(self._session, "get_provider_graph_assignment_info")):
            return None
        parts = self._session.get_provider_graph_assignment_info()
        placed = [(part.ep_name, node.op_type) for part in parts for node in part.get_nodes()]
        return providers.describe_fallbacks(self._provider, placed)

    def _warn_of_fallbacks(self, inputs: Values) -> None:
        if self._fallbacks is None:
            (layers,) = providers.read_layer_times(self._collect_events(inputs, 1))
            self._fallbacks = providers.describe_fallbacks(self._provider, [(x.exec_type, x.node_type) for x in layers])
        self.warnings += [each for each in self._fallbacks if each not in self.warnings]

    def _describe_inputs(self) -> list[TensorInfo]:
        inputs = [ort_values.describe_input(each) for each in self._session.get_inputs()]
        if self._is_onnx and any(info.container == "tensor" and not info.shape for info in inputs):
            return graphs.read_inputs_and_outputs(self._file)[0]  # Only it tells a scalar from an unknown rank.
        return inputs

    def _bind_to(self, session: Any, inputs: Values) -> Callable[[], Any]:
        wrap = self._narrow and all(isinstance(x, np.ndarray) and x.dtype != dtypes.TEXT for x in inputs.values())
        feeds = {name: ort_values.to_feed(self._ort, x, self._types[name], wrap=wrap) for name, x in inputs.items()}
        call = functools.partial(session.run_with_ort_values if wrap else session.run, list(self._outputs), feeds)
        flushes = str(self.request.options.config.get("session.set_denormal_as_zero")) in ("1", "True")
        return functools.partial(_call_flushing, call) if flushes else call

    def bind(self, inputs: Values) -> Callable[[], Any]:
        """Off the CPU, inputs and outputs stay on the device, so that no copy is timed."""
        self._warn_of_fallbacks(inputs)
        types = [*(self._types[name] for name in inputs), *self._outputs.values()]
        if self._provider == CPU or not all(map(ort_values.is_plain_tensor, types)):
            return self._bind_to(self._session, inputs)
        binding = self._session.io_binding()
        for name, value in inputs.items():
            binding.bind_cpu_input(name, value)  # It is copied to the device here, once.
        place = ("cuda", split_device(self.device)[1]) if self._provider in (CUDA, TENSORRT) else ("cpu", 0)
        for name in self._outputs:
            binding.bind_output(name, *place)
        binding.synchronize_inputs()

        def call() -> _OnDevice:
            self._session.run_with_iobinding(binding)
            binding.synchronize_outputs()
            return _OnDevice(binding, inputs)

        return call

    def infer(self, inputs: Values) -> Values:
        self._warn_of_fallbacks(inputs)
        return self.read_outputs(self._bind_to(self._session, inputs)())

    def read_outputs(self, returned: Any) -> Values:
        outputs: Values = {}
        values = returned.binding.copy_outputs_to_cpu() if isinstance(returned, _OnDevice) else returned
        for (name, type_text), value in zip(self._outputs.items(), values):
            if isinstance(value, self._ort.OrtValue):
                outputs[name] = ort_values.from_ort_value(value)
            elif self._narrow and type_text.startswith("tensor(float8"):
                outputs[name] = value.view(ort_values.parse_element_dtype(type_text))
            elif "map(" in type_text:
                outputs[name] = ort_values.from_maps(value, type_text)
            else:
                outputs[name] = onnx_values.as_value(value)
        return self._take_peaks(outputs) if self._rounds else outputs

    def open_lane(self, outputs: Sequence[str]) -> Runtime:
        own, unwanted = copy.copy(self), set(self.output_names).difference(outputs)
        own._outputs = {name: type_text for name, type_text in self._outputs.items() if name not in unwanted}
        return own

    def read_token_limits(self) -> Limits:
        return self._token_limits

    @functools.cached_property
    def _token_limits(self) -> Limits:
        if self._is_onnx:
            return graphs.read_token_limits(self._file)
        return Limits(counts_tokens=GROUPED_ATTENTION.encode() in self._file.read_bytes())  # It names its operators.

    def new_decoder(self) -> Decoder:
        if not self._token_limits.counts_tokens:
            return super().new_decoder()
        may_pad = self._is_onnx and not CachePorts(self.signature).keeps_padding
        if may_pad and graphs.takes_padding_on_right(self._file):
            return RightPaddingDecoder(self.infer, self.signature, self.reset_state)
        return UnpaddedDecoder(super().new_decoder)

    def _take_peaks(self, outputs: Values) -> Values:
        """Take out the outputs that show which float16 tensors overflow, and return the others."""
        peaks = {name: outputs.pop(name) for name in list(outputs) if name.endswith(float16.PEAK)}
        infinite = [name.removesuffix(float16.PEAK) for name, peak in peaks.items() if peak == np.inf]
        self.overflows.update(dict.fromkeys(infinite))
        if not infinite:
            return outputs
        # A reference that inherits the option overflows alike, and equal infinities match.
        cause = f"float16 overflows in {listing(infinite, 3)}"
        for name, value in outputs.items():
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isinf(value).any():
                text = f"output {name!r} holds infinity, as {cause}; keep those in float32"
                self._warn_once(doubt(text, Code.FROM_RUNTIME))
        return outputs

    def _collect_events(self, inputs: Values, runs: int) -> list[providers.Event]:
        # A folder of its own: profiles started in the same second get the same name.
        with tempfile.TemporaryDirectory() as folder:
            settings = self._ort.SessionOptions()
            settings.enable_profiling, settings.profile_file_prefix = True, f"{folder}/profile"
            session = self._open(settings)
            call = self._bind_to(session, inputs)
            for _ in range(runs):
                call()
            return list(json.loads(Path(session.end_profiling()).read_bytes()))

    def profile(self, inputs: Values, runs: int) -> list[list[ProfiledLayer]]:
        events = self._collect_events(inputs, runs + 1)
        # Only a build with CUPTI times the kernels.
        if self._provider == CUDA and not any(event["cat"] == "Kernel" for event in events):
            self.warnings.append(note("the counters show the time to launch each kernel on the GPU, not to run it"))
        return providers.read_layer_times(events)[1:]  # The first run was cold.

    @classmethod
    def require_device(cls, device: str, options: Any) -> None:
        if device != "cpu" and not options.provider_library:
            providers.require_provider(cls.framework(), device)

    @classmethod
    def require_possible_device(cls, device: str, options: Any) -> None:
        words = re.split(r"[_.]", Path(options.provider_library or "").name.lower())  # It is named after its provider.
        require_kind_among(device, [*providers.DEVICE_KINDS, *filter(None, words)])

    @classmethod
    def resolve_device(cls, device: str, options: dict[str, Any]) -> str:
        settings = options.get("provider_options")
        ordinal = str(settings.get("device_id", "")) if isinstance(settings, dict) else ""
        kind, colon, index = device.partition(":")
        if kind == "cpu" or not ordinal.isdecimal():
            return device
        if colon and int(index) != int(ordinal):
            raise UsageError(f"`device` is {device}, and `provider_options.device_id` is {ordinal}; state only one")
        return f"{kind}:{int(ordinal)}"

    @classmethod
    def explain_idle_options(cls, device: str, options: dict[str, Any]) -> dict[str, str]:
        idle = [key for key in ("provider_options", "provider_library") if device == "cpu" and options.get(key)]
        reasons = {key: f"`{key}` has no effect on the CPU; name the provider's `device`" for key in idle}
        if options.get("round_float16") and options.get("graph_optimization_level", "disable") != "disable":
            reasons["graph_optimization_level"] = "`round_float16` turns a float16 model's optimisations off"
        return reasons

    @classmethod
    def devices(cls) -> list[str]:
        # Azure's provider only calls remote endpoints.
        built = [abbreviate(each) for each in cls.framework().get_available_providers() if abbreviate(each) != "azure"]
        return [name for name in built if name == "cpu" or not _explain_absence(name)]

    @classmethod
    def explain_absent_devices(cls) -> dict[str, str]:
        names = {"cuda", "tensorrt", *map(abbreviate, cls.framework().get_available_providers())} - {"cpu", "azure"}
        return {name: why for name in sorted(names) if (why := _explain_absence(name))}


def _call_flushing(call: Callable[[], Any]) -> Any:
    """Make a call as if its session were the first in the process, whatever ran before."""
    with float_mode.use_standard():
        float_mode.restore(float_mode.make_flushing_mode())
        return call()


def _explain_absence(device: str) -> str | None:
    try:
        providers.require_provider(OnnxRuntime.framework(), device)
    except UnavailableError as error:
        return str(error).removeprefix(f"device {device!r} is absent: ")
    return None
