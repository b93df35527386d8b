"""This runtime is PyTorch, for a module from `file.py:function`, an exported program, or TorchScript."""

import copy
import inspect
import warnings
from collections.abc import Callable
from typing import Any

from orchestrator import user_code
from orchestrator.common.dtypes import Values
from orchestrator.common.errors import CaseError, describe
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import listing
from orchestrator.runtimes.base import Runtime, defer_options
from orchestrator.runtimes.python_function import convert_floats
from orchestrator.runtimes.torch import module_origins
from orchestrator.runtimes.torch.module_runtime import TorchModule, get_dtype
from orchestrator.runtimes.torch.module_state import SharedModule
from orchestrator.tensors.plain.signature import TensorInfo


class Torch(TorchModule):
    Options = defer_options("TorchOptions")
    suffixes = (".pt2", ".pt", ".pth", ".ts", ".torchscript")
    also_loads = (".py",)
    keeps_state = True  # It lies in buffers and attributes.
    layouts = ("c", "fortran", "strided", "offset")  # It has no negative strides.

    def _load(self) -> None:
        if user_code.is_code(self.request.model):
            self._load_module()
        elif self.request.model.lower().endswith(".pt2"):
            self._load_exported()
        else:
            self._load_script()
        self._convert_to(self.request.options.dtype)

    def _convert_to(self, dtype: str | None) -> None:
        self._dtype = dtype
        if dtype:  # The other side may hold the same module, and `to` works in place.
            self._module = self._copy_fresh(self._module).to(getattr(self._torch, dtype))
        self._shared = SharedModule.find_or_make(self._torch, self._module)

    def _copy_fresh(self, module: Any) -> Any:
        """An earlier case may have left its state in a module that is a global of the user's file."""
        SharedModule.find_or_make(self._torch, module).reset_for(self)
        return copy.deepcopy(module)

    def bind(self, inputs: Values) -> Callable[[], Any]:
        self._shared.hand_to(self)
        return super().bind(convert_floats(inputs, self._dtype) if self._dtype else inputs)

    def reset_state(self) -> None:
        self._shared.reset_for(self)

    def holds_declared_state(self) -> bool:
        return self._shared.has_changed_buffers(self)

    def make_twin(self) -> Runtime:
        """Return a twin on the same weights, which a function that draws them at random wouldn't give twice."""
        twin = copy.copy(self)
        twin.warnings = list(self.warnings)
        return twin

    def make_float64_twin(self) -> Runtime:
        self.reset_state()
        twin = copy.copy(self)
        twin.warnings = []
        twin._convert_to("float64")
        return twin

    def _load_module(self) -> None:
        found = user_code.load_object(self.request.model)
        scope = self._scope = user_code.get_scope(self.request.model)
        if isinstance(found, self._torch.nn.Module):
            module, before = found, None
            self._warn_of_idle_args()
        else:
            before = module_origins.take_stock(self._torch, vars(scope.load()).values())
            module = user_code.call(self.request.model, **self.request.options.args)
        if not isinstance(module, self._torch.nn.Module):
            kind = type(module).__name__
            raise CaseError("load", f"{self.request.model} must return a torch.nn.Module, not a {kind}")
        self._doubt_sharing(module, before)
        if self._device.type != "cpu":  # It may be one that the other side holds too, and `to` moves in place.
            module = self._copy_fresh(module)
        self._module = module.to(self._device).eval()
        if isinstance(module, self._torch.jit.ScriptModule):
            self._read_schema()
        else:
            self._read_forward()

    def _doubt_sharing(self, module: Any, before: dict[Any, list[object]] | None) -> None:
        args = self.request.options.args
        name = self.request.model + (f" with {args}" if args else "")
        if other := module_origins.find_entangled(self._torch, name, module, before):
            both = (each.removeprefix(f"{self.request.folder}/") for each in (other, name))
            text = f"{' and '.join(both)} hold one and the same module, so a change to either holds for both"
            self.warnings.append(Notice(f"{text}; change a `copy.deepcopy` of it", Code.SAME_MODULE))

    def _warn_of_idle_args(self) -> None:
        if self.request.options.args:
            self.warnings.append(Notice("`args` has no effect: the model is not a function", Code.UNUSED_OPTION))

    def _load_script(self) -> None:
        self._warn_of_idle_args()
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                self._module = self._torch.jit.load(self.request.model, map_location=self._device).eval()
        except RuntimeError as error:
            advice = "a pickled module or state dict is never loaded: return the module from `file.py:function`"
            text = f"{self.request.model} is not TorchScript, and {advice}\n{describe(error)}"
            raise CaseError("load", text) from None
        self._read_schema()

    def _read_schema(self) -> None:
        self.signature = [
            TensorInfo(each.name, required=not each.has_default_value(), floats_as=self._find_float_dtype())
            for each in self._module.forward.schema.arguments[1:]
        ]

    def _load_exported(self) -> None:
        from torch.export.passes import move_to_device_pass

        self._warn_of_idle_args()
        program = move_to_device_pass(self._torch.export.load(self.request.model), self._device)
        self._module = program.module()
        if training := _list_training_operators(program):
            text = f"it was exported in training mode, so it keeps its {listing(training)}; export it after `eval()`"
            self.warnings.append(Notice(text, Code.TRAINING_MODE))
        examples = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
        given = [each.arg for each in program.graph_signature.input_specs if each.kind.name == "USER_INPUT"]
        args, kwargs = program.call_spec.in_spec.unflatten([getattr(x, "value", examples.get(x.name)) for x in given])
        self._positional = list(inspect.signature(self._module.forward).parameters)[: len(args)]
        traced = dict(zip(self._positional, args)) | kwargs
        # An argument that is no tensor was baked in, and must still be passed.
        self._constants = {name: x for name, x in traced.items() if isinstance(x, (int, float, str, type(None)))}
        self.signature = [_describe(name, example) for name, example in traced.items()]


def _list_training_operators(program: Any) -> list[str]:
    found = set()
    for node in program.graph.nodes:
        names = [argument.name for argument in node.target._schema.arguments] if hasattr(node.target, "_schema") else []
        given = dict(zip(names, node.args)) | node.kwargs
        is_random = (given.get("train") and given.get("p", given.get("dropout"))) or given.get("dropout_p")
        if is_random or (given.get("training") and given.get("running_mean") is not None):
            found.add(node.target._schema.name.rpartition("::")[2])
    return sorted(found)


def _describe(name: str, example: Any) -> TensorInfo:
    if isinstance(example, (list, tuple, dict)):
        first = next(iter(example.values() if isinstance(example, dict) else example), None)
        dtype = _describe(name, first).dtype
        return TensorInfo(name, dtype, container="map" if isinstance(example, dict) else "sequence")
    if not hasattr(example, "shape"):
        return TensorInfo(name, required=False)
    return TensorInfo(name, get_dtype(example), tuple(size if type(size) is int else None for size in example.shape))
