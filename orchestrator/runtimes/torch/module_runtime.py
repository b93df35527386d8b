"""`TorchModule` runs a torch module on a device. A subclass says where the module comes from."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import DType, Values
from orchestrator.common.errors import CaseError
from orchestrator.common.notices import Code, Notice
from orchestrator.runtimes import tf32
from orchestrator.runtimes.base import ProfiledLayer, Request, Runtime, split_device
from orchestrator.runtimes.python_function import describe_parameters, name_outputs
from orchestrator.runtimes.torch.device_copy import DeviceCopy, lies_in_a_buffer
from orchestrator.system.machine import count_usable_cores


class TorchModule(Runtime):
    module = package = "torch"
    may_reuse_outputs = False
    device_kinds = ("cuda", "mps", "xpu", "gpu", "mtia", "hpu", "npu")
    other_floats = ("float64", "float32", "float16", "bfloat16")
    _module: Any
    _flags_set_for: ClassVar[bool | None] = None

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        torch = self._torch = TorchModule.framework()
        kind, index = split_device(request.device)
        kind = split_device(self.devices()[1])[0] if kind == "gpu" else kind
        self._device = torch.device(kind) if kind == "cpu" else torch.device(kind, index)
        if kind == "cuda":
            self.warnings += tf32.use_cuda(allows_tf32=request.options.allow_tf32)
        self._uses_tf32 = kind == "cuda" and request.options.allow_tf32 and not tf32.is_overridden()
        self._positional: list[str] = []
        self._copies: list[DeviceCopy] = []  # These inputs of the latest call went to the device as they lay.
        self._constants: dict[str, Any] = {}
        self._scope: AbstractContextManager[None] = nullcontext()
        self._load()
        self.device = str(self._device)
        floats = sorted({str(each.dtype).removeprefix("torch.") for each in self._module.parameters()})
        self.precision = ", ".join(floats + ["tf32"] * self._uses_tf32) or None

    @abstractmethod
    def _load(self) -> None:
        """Set `_module`, on `_device`, and the `signature`."""

    @property
    def torch_module(self) -> Any:
        return self._module

    def _read_forward(self) -> None:
        # Hugging Face models end in **kwargs, where a misspelt input would be swallowed.
        parameters = inspect.signature(self._module.forward).parameters.values()
        named = [each for each in parameters if each.kind is not each.VAR_KEYWORD]
        if any(each.kind is not each.VAR_POSITIONAL for each in named):
            self.signature = describe_parameters(named, self._find_float_dtype())

    def _find_float_dtype(self) -> DType:
        weights = (each for each in self._module.parameters() if each.is_floating_point())
        return next(map(get_dtype, weights), np.dtype(np.float32))

    def to_torch(self, value: Any) -> Any:
        if self._device.type != "cpu" and isinstance(value, np.ndarray) and lies_in_a_buffer(value):
            self._copies.append(DeviceCopy(self._torch, value, self._device))
            return self._copies[-1].tensor
        if isinstance(value, dict):
            return {key: self.to_torch(item) for key, item in value.items()}
        if not isinstance(value, np.ndarray):
            return value and [self.to_torch(item) for item in value]
        if value.dtype == dtypes.TEXT:
            return value.tolist()
        if not dtypes.is_narrow(value.dtype):
            return self._torch.from_numpy(value).to(self._device)
        if not (name := dtypes.name_of(value.dtype)).startswith(("bfloat16", "float8")):
            raise CaseError("run", f"PyTorch has no tensors of {name}")
        bits = self._torch.from_numpy(value.view(f"i{value.itemsize}"))
        return bits.view(getattr(self._torch, name)).to(self._device)

    def bind(self, inputs: Values) -> Callable[[], Any]:
        return self._bind_with(inputs, {})

    def _bind_with(self, inputs: Values, settings: dict[str, Any]) -> Callable[[], Any]:
        """Bind a call. `settings` are further arguments, which go in as they are."""
        self._copies = []
        torch, named = self._torch, {name: self.to_torch(value) for name, value in inputs.items()}
        named |= {name: inputs[name].item() if name in inputs else x for name, x in self._constants.items()}
        positional = list(named) if self.signature is None else self._positional
        args = [named.pop(name) for name in positional]
        threads, on_cpu = self.request.threads or count_usable_cores(), self._device.type == "cpu"
        accelerator = _get_accelerator(torch)
        self._set_precision()

        def call() -> Any:
            # These belong to the process, and the other side may have set them its own way.
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
            if TorchModule._flags_set_for != self._uses_tf32:
                self._set_precision()
            with self._scope, torch.inference_mode():
                returned = self._module(*args, **named, **settings)
            if not on_cpu:
                accelerator.synchronize(self._device)
            return returned

        return call

    def _set_precision(self) -> None:
        """Set both the old flags and the new, since torch refuses to read the old ones once they disagree."""
        backends, allowed = self._torch.backends, self._uses_tf32
        self._torch.set_float32_matmul_precision("high" if allowed else "highest")
        backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = allowed
        if hasattr(backends, "fp32_precision"):
            for each in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
                each.fp32_precision = "tf32" if allowed else "ieee"
            for each in (backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn):
                each.fp32_precision = "ieee"
        TorchModule._flags_set_for = allowed

    def infer(self, inputs: Values) -> Values:
        outputs = self.read_outputs(self.bind(inputs)())
        while self._copies:
            self._copies.pop().copy_back()
        return outputs

    def read_outputs(self, returned: Any) -> Values:
        if isinstance(returned, Mapping):  # A Hugging Face output may carry its cache along.
            returned = {name: value for name, value in returned.items() if not type(value).__name__.endswith("Cache")}
        if self._device.type != "cpu":
            leaves = self._torch.utils._pytree.tree_leaves(returned)
            if any(getattr(leaf, "is_cpu", False) for leaf in leaves):
                text = "an output came back on the CPU, so the module may run there in part"
                self._warn_once(Notice(text, Code.CPU_FALLBACK))
        return name_outputs(returned)

    def profile(self, inputs: Values, runs: int) -> list[list[ProfiledLayer]]:
        call, timed, label = self.bind(inputs), [], "one inference"
        with self._torch.profiler.profile() as profiler:
            for _ in range(runs + 1):
                with self._torch.profiler.record_function(label):
                    call()
        for run in profiler.events():
            if run.name == label and run.cpu_children:
                timed.append([self._describe_layer(i, event) for i, event in enumerate(_list_operators(run))])
        return timed[1:]

    def _describe_layer(self, position: int, event: Any) -> ProfiledLayer:
        real = event.cpu_time_total if self._device.type == "cpu" else event.device_time_total
        operator = event.name.rpartition("::")[2]
        name, cpu_ms = f"{operator}_{position}", event.cpu_time_total / 1000
        return ProfiledLayer(name, node_type=operator, exec_type=self._device.type, real_ms=real / 1000, cpu_ms=cpu_ms)

    @classmethod
    def devices(cls) -> list[str]:
        torch = TorchModule.framework()
        if not (accelerator := _get_accelerator(torch)).is_available():
            return ["cpu"]
        kind = "cuda" if accelerator is torch.cuda else accelerator.current_accelerator().type
        return ["cpu", *(f"{kind}:{i}" for i in range(accelerator.device_count()))]

    @classmethod
    def explain_absent_devices(cls) -> dict[str, str]:
        torch = TorchModule.framework()
        if torch.cuda.is_available():
            return {}
        return {"cuda": "PyTorch finds no GPU or no driver" if torch.version.cuda else "this is a CPU build of PyTorch"}

    @classmethod
    def require_device(cls, device: str, options: Any) -> None:
        kind, index = split_device(device)
        present = cls.devices()
        super().require_device(present[index + 1] if kind == "gpu" and index + 1 < len(present) else device, options)


def _get_accelerator(torch: Any) -> Any:
    return getattr(torch, "accelerator", torch.cuda)  # Before 2.6, each kind of device has its own module.


def get_dtype(tensor: Any) -> DType:
    return dtypes.parse(str(tensor.dtype).removeprefix("torch."))


def _list_operators(event: Any) -> list[Any]:
    """List the outermost operators under an event; TorchScript nests them in its own."""
    return [op for child in event.cpu_children for op in ([child] if "::" in child.name else _list_operators(child))]
