"""This runtime is LiteRT (TensorFlow Lite). A quantised model takes and gives real numbers, like its reference."""

import contextlib
import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import CaseError, DataError, UnavailableError
from orchestrator.common.notices import note
from orchestrator.common.wording import listing
from orchestrator.runtimes.base import Request, Runtime, defer_options, locate_library
from orchestrator.system.machine import count_usable_cores
from orchestrator.tensors.plain.signature import TensorInfo

Details = dict[str, Any]
# The libraries that vendors install where the system's loader finds them.
_KNOWN = (
    *("libedgetpu", "libQnnTFLiteDelegate", "libhexagon_delegate", "libarmnnDelegate", "libethosu_delegate"),
    *("libvx_delegate", "libneutron_delegate", "libtidl_tfl_delegate", "libteflon", "libtensorflowlite_gpu_delegate"),
)
_DTYPE_ADVICE = "LiteRT gives quantised outputs as float32; `options: {dequantize: false}` keeps them as stored"
_NOT_FOUND = "cannot open shared object file", "no such file"


class LiteRt(Runtime):
    Options = defer_options("LiteRtOptions")
    module = "ai_edge_litert.interpreter"
    package = "ai-edge-litert"
    suffixes = (".tflite",)
    may_reuse_outputs = False
    also_loads = ()
    keeps_state = True  # A fused LSTM keeps some, even where the model declares none.
    honest_options = ({"xnnpack": False},)
    library_options = ("delegate",)

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        # A reference on the CPU inherits the options, and must not run on the same delegate.
        self._delegated = bool(request.options.delegate) and request.device != "cpu"
        self._interpreter = self._open()
        operators = {op["op_name"] for op in self._interpreter._get_ops_details()}
        if self._delegated:
            if "DELEGATE" not in operators:
                raise CaseError("load", f"{request.options.delegate} took no node of this model")
            self.warnings.append(note("LiteRT doesn't say which nodes the delegate left on the CPU"))
        self._inputs = {each["name"]: each for each in self._interpreter.get_input_details()}
        self._outputs = {each["name"]: each for each in self._interpreter.get_output_details()}
        self._use_signature_names()
        self._has_variables, self._has_run = "VAR_HANDLE" in operators, False
        if request.options.dequantize and any(_get_scales(each).size for each in self._outputs.values()):
            self.dtype_advice = _DTYPE_ADVICE
        self.signature = [_describe(name, details) for name, details in self._inputs.items()]
        quantised = [each for each in self._interpreter.get_tensor_details() if _get_scales(each).size]
        stored = {np.dtype(each["dtype"]).name for each in quantised}
        self.precision = ", ".join(sorted(stored - {"int32"})) or "the model's own"

    def reset_state(self) -> None:
        if self._has_variables and self._has_run:  # `reset_all_variables` leaves the model's own as they are.
            self._interpreter, self._has_run = self._open(), False
        self.drop_leftovers()

    def drop_leftovers(self) -> None:
        self._interpreter.reset_all_variables()

    def holds_declared_state(self) -> bool:
        return self._has_variables

    def _open(self) -> Any:
        lite, options = self.framework(), self.request.options
        plain = self._delegated or not options.xnnpack
        interpreter = lite.Interpreter(
            model_path=self.request.model,
            num_threads=self.request.threads or count_usable_cores(),
            experimental_delegates=[_load_delegate(lite, options, self.request.folder)] if self._delegated else None,
            experimental_op_resolver_type=lite.OpResolverType["BUILTIN_WITHOUT_DEFAULT_DELEGATES" if plain else "AUTO"],
        )
        interpreter.allocate_tensors()
        return interpreter

    def _use_signature_names(self) -> None:
        """Use the names that the author gave, where a converter calls tensors `serving_default_x:0`."""
        keys, chosen = list(self._interpreter.get_signature_list()), self.request.options.signature
        if chosen or len(keys) == 1:
            runner = self._interpreter.get_signature_runner(chosen or keys[0])
            if runner._subgraph_index:
                raise ValueError(f"signature {chosen!r} is not the model's first subgraph, the only one that can run")
            self._inputs, self._outputs = runner.get_input_details(), runner.get_output_details()

    def _fill(self, interpreter: Any, inputs: Values) -> Callable[[], object]:
        shapes = {each["index"]: tuple(each["shape"]) for each in interpreter.get_input_details()}
        resized = [name for name, value in inputs.items() if shapes[self._inputs[name]["index"]] != value.shape]
        for name in resized:
            interpreter.resize_tensor_input(self._inputs[name]["index"], inputs[name].shape)
        if resized:
            interpreter.allocate_tensors()
        stored = {self._inputs[name]["index"]: _quantise(value, self._inputs[name]) for name, value in inputs.items()}

        def call() -> Any:
            for index, value in stored.items():  # A run may reuse its inputs' memory, so they are set each time.
                interpreter.set_tensor(index, value)
            interpreter.invoke()
            return interpreter

        return call

    def infer(self, inputs: Values) -> Values:
        self._has_run = True
        return self.read_outputs(self._fill(self._interpreter, inputs)())

    def read_outputs(self, returned: Any) -> Values:
        outputs = {}
        for name, details in self._outputs.items():
            value = dtypes.to_numpy(returned.get_tensor(details["index"]))
            if self.request.options.dequantize and _get_scales(details).size:
                scale, zero = _shape_parameters(details, value.ndim)
                value = np.asarray((value - zero) * scale, np.float32)
            outputs[name] = value
        return outputs

    def bind(self, inputs: Values) -> Callable[[], object]:
        return self._fill(self._open(), inputs)  # An interpreter serves one thread.

    def bind_with_reset(self, inputs: Values) -> tuple[Callable[[], object], Callable[[], object]]:
        interpreter = self._open()
        call = self._fill(interpreter, inputs)

        def reopen() -> None:
            nonlocal call
            call = self.bind(inputs)

        return (lambda: call(), reopen) if self._has_variables else (call, interpreter.reset_all_variables)

    @classmethod
    def explain_idle_options(cls, device: str, options: dict[str, Any]) -> dict[str, str]:
        is_idle = device == "cpu" and options.get("delegate")
        return {"delegate": "`delegate` has no effect on the CPU; name its `device`"} if is_idle else {}

    @classmethod
    def explain_absent_devices(cls) -> dict[str, str]:
        return dict.fromkeys(("gpu", "npu"), "it needs a delegate's library in `options.delegate`")

    @classmethod
    def require_device(cls, device: str, options: Any) -> None:
        """Leave a delegate to be tried with the model, since its path may start from the suite's folder."""
        if not options.delegate:
            super().require_device(device, options)

    @classmethod
    def require_possible_device(cls, device: str, options: Any) -> None:
        if not options.delegate and device.removesuffix(":0") != "cpu":
            raise CaseError("load", f"device {device!r} needs a delegate's library in `options.delegate`")


def _get_scales(details: Details) -> Array:
    return np.asarray(details["quantization_parameters"]["scales"])


def _shape_parameters(details: Details, rank: int) -> tuple[Array, Array]:
    """Return the scale and the zero point, shaped to broadcast along the quantised axis."""
    parameters = details["quantization_parameters"]
    shape = [-1 if axis == parameters["quantized_dimension"] else 1 for axis in range(rank)]
    return _get_scales(details).reshape(shape), np.asarray(parameters["zero_points"], np.int64).reshape(shape)


def _describe(name: str, details: Details) -> TensorInfo:
    shape = tuple(int(size) if size >= 0 else None for size in details["shape_signature"])
    stored = dtypes.parse(dtypes.name_of(np.dtype(details["dtype"])))
    aliases = () if details["name"] == name else (details["name"],)
    if _get_scales(details).size:
        return TensorInfo(name, np.dtype(np.float32), shape, "tensor", also_takes=stored, aliases=aliases)
    return TensorInfo(name, stored, shape, "tensor", aliases=aliases)


def _quantise(value: Array, details: Details) -> Array:
    if value.dtype == details["dtype"] or not _get_scales(details).size:
        return value
    if np.isnan(value).any():
        raise DataError(f"input {details['name']!r} holds NaN, which has no quantised value")
    scale, zero = _shape_parameters(details, value.ndim)
    steps = value.astype(np.float64) / scale
    nearest = np.trunc(steps + np.copysign(0.5, steps))  # Halves away from zero, as LiteRT's own kernel rounds.
    return np.asarray(np.clip(nearest + zero, *dtypes.get_integer_range(np.dtype(details["dtype"]))), details["dtype"])


def _require_plausible(delegate: str) -> None:
    """Refuse a misspelt library. Only a known name, or a folder that this machine lacks, shows that it is absent."""
    path = Path(delegate)
    if path.name.partition(".")[0] not in _KNOWN and not (path.is_absolute() and not path.parent.exists()):
        advice = f"if only other machines have it, give its full path there; known names: {listing(_KNOWN, 20)}"
        raise CaseError("load", f"no delegate {delegate!r} is found; {advice}")


def _load_delegate(lite: Any, options: Any, folder: Path) -> Any:
    is_absolute = Path(options.delegate).is_absolute()
    library = options.delegate if is_absolute else locate_library(options.delegate, folder)
    _require_to_open(library)
    try:
        return lite.load_delegate(library, options.delegate_options)
    except ValueError as error:
        if options.delegate_options:
            with contextlib.suppress(ValueError):  # If it starts without them, they are to blame.
                lite.load_delegate(library)
                raise CaseError("load", f"the delegate refuses its `delegate_options`: {error}") from None
        raise UnavailableError(f"the delegate can't start: {error}") from None


def _require_to_open(library: str) -> None:
    try:
        opened = ctypes.CDLL(library)
    except OSError as error:
        if not any(words in str(error) for words in _NOT_FOUND):
            raise CaseError("load", f"the delegate can't be loaded: {error}") from None
        if library in str(error):  # Otherwise it is there, and a driver's library isn't.
            _require_plausible(library)
        raise UnavailableError(f"the delegate can't be loaded: {error}") from None
    if not hasattr(opened, "tflite_plugin_create_delegate"):
        raise CaseError("load", f"{library} is no delegate: it has no tflite_plugin_create_delegate")
