"""PyTorch: a module from `file.py:function`, an exported program, or TorchScript."""

import copy
import inspect
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from orchestrator import dtypes, plugins, user_code
from orchestrator.data.signature import TensorInfo
from orchestrator.dtypes import DType, Values
from orchestrator.errors import CaseError, describe
from orchestrator.notices import Code, Notice
from orchestrator.results import LayerTime
from orchestrator.runtimes import tf32
from orchestrator.runtimes.base import Request, Runtime, split_device, usable_cores
from orchestrator.runtimes.python_function import parameters_of
from orchestrator.runtimes.pytorch_state import SharedModule
from orchestrator.runtimes.returned import named_outputs
from orchestrator.wording import listing


class TorchOptions(plugins.Options):
    args: dict[str, Any] = Field({}, description="Keyword arguments for the function that returns the module.")
    allow_tf32: bool = Field(False, description="Let CUDA round float32 products to TF32.")


class Torch(Runtime):
    Options = TorchOptions
    module = package = "torch"
    suffixes = (".pt2", ".pt", ".pth", ".ts", ".torchscript")
    also_loads = (".py",)
    keeps_state = True  # In buffers and attributes.
    _flags_set_for: ClassVar[bool | None] = None

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        torch = self._torch = self.framework()
        kind, index = split_device(request.device)
        kind = split_device(self.devices()[1])[0] if kind == "gpu" else kind
        self._device = torch.device(kind) if kind == "cpu" else torch.device(kind, index)
        if kind == "cuda":
            self.warnings += tf32.use_cuda(allows_tf32=request.options.allow_tf32)
        self._uses_tf32 = kind == "cuda" and request.options.allow_tf32 and not tf32.is_overridden()
        self._positional: list[str] = []
        self._constants: dict[str, Any] = {}
        self._scope: AbstractContextManager[None] = nullcontext()
        if user_code.is_code(request.model):
            self._load_module()
        elif request.model.lower().endswith(".pt2"):
            self._load_exported()
        else:
            self._load_script()
        self.device = str(self._device)
        floats = sorted({str(each.dtype).removeprefix("torch.") for each in self._module.parameters()})
        self.precision = ", ".join(floats + ["tf32"] * self._uses_tf32) or None
        self._shared = SharedModule.of(torch, self._module)

    def reset_state(self) -> None:
        self._shared.reset_for(self)

    def holds_declared_state(self) -> bool:
        return self._shared.buffers_have_changed(self)

    def twin(self) -> Runtime:
        """On the same weights, which a function that draws them at random wouldn't give twice."""
        twin = copy.copy(self)
        twin.warnings = list(self.warnings)
        return twin

    def _load_module(self) -> None:
        found = user_code.load_object(self.request.model)
        self._scope = user_code.scope_of(self.request.model)
        if isinstance(found, self._torch.nn.Module):
            module = found
            self._warn_of_idle_args()
        else:
            module = user_code.call(self.request.model, **self.request.options.args)
        if self._device.type != "cpu":  # It may be one that the other side holds too, and `to` moves in place.
            module = copy.deepcopy(module)
        if not isinstance(module, self._torch.nn.Module):
            raise CaseError(
                "load", f"{self.request.model} must return a torch.nn.Module, not a {type(module).__name__}"
            )
        self._module = module.to(self._device).eval()
        if isinstance(module, self._torch.jit.ScriptModule):
            self._read_schema()
            return
        # Hugging Face models end in **kwargs, where a misspelt input would be swallowed.
        named = [
            each for each in inspect.signature(module.forward).parameters.values() if each.kind is not each.VAR_KEYWORD
        ]
        if any(each.kind is not each.VAR_POSITIONAL for each in named):
            self.signature = parameters_of(named, self._float_dtype())

    def _warn_of_idle_args(self) -> None:
        if self.request.options.args:
            self.warnings.append(Notice("`args` has no effect: the model is not a function", Code.UNUSED_OPTION))

    def _load_script(self) -> None:
        self._warn_of_idle_args()
        try:
            with warnings.catch_warnings(action="ignore"):
                self._module = self._torch.jit.load(self.request.model, map_location=self._device).eval()
        except RuntimeError as error:
            advice = "a pickled module or state dict is never loaded: return the module from `file.py:function`"
            raise CaseError(
                "load", f"{self.request.model} is not TorchScript, and {advice}\n{describe(error)}"
            ) from None
        self._read_schema()

    def _read_schema(self) -> None:
        self.signature = [
            TensorInfo(each.name, required=not each.has_default_value(), floats_as=self._float_dtype())
            for each in self._module.forward.schema.arguments[1:]
        ]

    def _load_exported(self) -> None:
        from torch.export.passes import move_to_device_pass

        self._warn_of_idle_args()
        program = move_to_device_pass(self._torch.export.load(self.request.model), self._device)
        self._module = program.module()
        if training := _training_operators(program):
            text = f"it was exported in training mode, so it keeps its {listing(training)}; export it after `eval()`"
            self.warnings.append(Notice(text, Code.TRAINING_MODE))
        examples = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
        given = [each.arg for each in program.graph_signature.input_specs if each.kind.name == "USER_INPUT"]
        args, kwargs = program.call_spec.in_spec.unflatten([getattr(x, "value", examples.get(x.name)) for x in given])
        self._positional = list(inspect.signature(self._module.forward).parameters)[: len(args)]
        traced = dict(zip(self._positional, args, strict=True)) | kwargs
        # An argument that is no tensor was baked in, and must still be passed.
        self._constants = {name: x for name, x in traced.items() if isinstance(x, int | float | str | None)}
        self.signature = [_describe(name, example) for name, example in traced.items()]

    def _float_dtype(self) -> DType:
        weights = (each for each in self._module.parameters() if each.is_floating_point())
        return next(map(_dtype_of, weights), np.dtype(np.float32))

    def _to_torch(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._to_torch(item) for key, item in value.items()}
        if not isinstance(value, np.ndarray):
            return value and [self._to_torch(item) for item in value]
        if value.dtype == dtypes.TEXT:
            return value.tolist()
        if not dtypes.is_narrow(value.dtype):
            return self._torch.from_numpy(value).to(self._device)
        if not value.dtype.name.startswith(("bfloat16", "float8")):
            raise CaseError("run", f"PyTorch has no tensors of {value.dtype}")
        bits = self._torch.from_numpy(value.view(f"i{value.itemsize}"))
        return bits.view(getattr(self._torch, value.dtype.name)).to(self._device)

    def bind(self, inputs: Values) -> Callable[[], Any]:
        torch, named = self._torch, {name: self._to_torch(value) for name, value in inputs.items()}
        named |= {name: inputs[name].item() if name in inputs else x for name, x in self._constants.items()}
        positional = list(named) if self.signature is None else self._positional
        args = [named.pop(name) for name in positional]
        threads, on_cpu = self.request.threads or usable_cores(), self._device.type == "cpu"
        self._shared.hand_to(self)
        self._set_precision()

        def call() -> Any:
            # These belong to the process, and the other side may have set them its own way.
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
            if Torch._flags_set_for != self._uses_tf32:
                self._set_precision()
            with self._scope, torch.inference_mode():
                returned = self._module(*args, **named)
            if not on_cpu:
                torch.accelerator.synchronize(self._device)
            return returned

        return call

    def _set_precision(self) -> None:
        """Both the old flags and the new, since torch refuses to read the old ones once they disagree."""
        backends, allowed = self._torch.backends, self._uses_tf32
        self._torch.set_float32_matmul_precision("high" if allowed else "highest")
        backends.cuda.matmul.allow_tf32 = backends.cudnn.allow_tf32 = allowed
        if hasattr(backends, "fp32_precision"):
            for each in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn):
                each.fp32_precision = "tf32" if allowed else "ieee"
            for each in (backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn):
                each.fp32_precision = "ieee"
        Torch._flags_set_for = allowed

    def infer(self, inputs: Values) -> Values:
        returned = self.bind(inputs)()
        if isinstance(returned, Mapping):  # A Hugging Face output may carry its cache along.
            returned = {name: value for name, value in returned.items() if not type(value).__name__.endswith("Cache")}
        if self._device.type != "cpu":
            leaves = self._torch.utils._pytree.tree_leaves(returned)
            warning = Notice("an output came back on the CPU, so the module may run there in part", Code.CPU_FALLBACK)
            if any(getattr(leaf, "is_cpu", False) for leaf in leaves) and warning not in self.warnings:
                self.warnings.append(warning)
        return named_outputs(returned)

    def profile(self, inputs: Values, runs: int) -> list[list[LayerTime]]:
        call, timed, label = self.bind(inputs), [], "one inference"
        with self._torch.profiler.profile() as profiler:
            for _ in range(runs + 1):
                with self._torch.profiler.record_function(label):
                    call()
        for run in profiler.events():
            if run.name == label and run.cpu_children:
                timed.append([self._layer_time(i, event) for i, event in enumerate(_operators(run))])
        return timed[1:]

    def _layer_time(self, position: int, event: Any) -> LayerTime:
        real = event.cpu_time_total if self._device.type == "cpu" else event.device_time_total
        operator = event.name.rpartition("::")[2]
        return LayerTime(
            name=f"{operator}_{position}",
            node_type=operator,
            exec_type=self._device.type,
            real_ms=real / 1000,
            cpu_ms=event.cpu_time_total / 1000,
        )

    @classmethod
    def devices(cls) -> list[str]:
        accelerator = cls.framework().accelerator
        count = accelerator.device_count() if accelerator.is_available() else 0
        return ["cpu", *(f"{accelerator.current_accelerator().type}:{i}" for i in range(count))]

    @classmethod
    def absent_devices(cls) -> dict[str, str]:
        torch = cls.framework()
        if torch.cuda.is_available():
            return {}
        return {"cuda": "PyTorch finds no GPU or no driver" if torch.version.cuda else "this is a CPU build of PyTorch"}

    @classmethod
    def require_device(cls, device: str, options: Any) -> None:
        kind, index = split_device(device)
        present = cls.devices()
        super().require_device(present[index + 1] if kind == "gpu" and index + 1 < len(present) else device, options)


def _training_operators(program: Any) -> list[str]:
    found = set()
    for node in program.graph.nodes:
        names = [argument.name for argument in node.target._schema.arguments] if hasattr(node.target, "_schema") else []
        given = dict(zip(names, node.args, strict=False)) | node.kwargs
        is_random = (given.get("train") and given.get("p", given.get("dropout"))) or given.get("dropout_p")
        if is_random or (given.get("training") and given.get("running_mean") is not None):
            found.add(node.target._schema.name.rpartition("::")[2])
    return sorted(found)


def _dtype_of(tensor: Any) -> DType:
    return dtypes.parse(str(tensor.dtype).removeprefix("torch."))


def _describe(name: str, example: Any) -> TensorInfo:
    if isinstance(example, list | tuple | dict):
        first = next(iter(example.values() if isinstance(example, dict) else example), None)
        return TensorInfo(
            name, _describe(name, first).dtype, container="map" if isinstance(example, dict) else "sequence"
        )
    if not hasattr(example, "shape"):
        return TensorInfo(name, required=False)
    return TensorInfo(name, _dtype_of(example), tuple(size if type(size) is int else None for size in example.shape))


def _operators(event: Any) -> list[Any]:
    """The outermost operators under an event; TorchScript nests them in its own."""
    return [op for child in event.cpu_children for op in ([child] if "::" in child.name else _operators(child))]
