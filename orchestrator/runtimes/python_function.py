"""This runtime runs a Python function as a model. What users' Python returns is named as outputs here."""

import contextlib
import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from orchestrator import user_code
from orchestrator.common import dtypes
from orchestrator.common.dtypes import DType, Values
from orchestrator.common.errors import CaseError, DataError
from orchestrator.common.layouts import LAYOUTS
from orchestrator.runtimes.base import Request, Runtime, defer_options
from orchestrator.runtimes.decoding.decoder import Decoder
from orchestrator.runtimes.decoding.graph_decoder import GraphDecoder, name_logits
from orchestrator.system.machine import count_usable_cores
from orchestrator.tensors.plain.signature import Signature, TensorInfo, copy_value
from orchestrator.tensors.plain.uneven import as_value


class PythonFunction(Runtime):
    Options = defer_options("PythonOptions")
    suffixes = (".py",)
    also_loads = ()
    may_reuse_outputs = False
    only_cpu = True
    other_floats = ("float64",)
    layouts = LAYOUTS

    def __init__(self, request: Request) -> None:
        super().__init__(request)
        if not user_code.is_code(request.model):
            raise CaseError("load", f"runtime python needs `file.py:function`, not {request.model}")
        self._function = user_code.load_object(request.model)
        if not callable(self._function):
            raise CaseError("load", f"{request.model} is not a function")
        with contextlib.suppress(ValueError):  # A built-in may not say what it takes.
            self.signature = describe_parameters(inspect.signature(self._function).parameters.values())
        if self.signature is not None:
            for name in sorted(request.options.args.keys() - {info.name for info in self.signature}):
                advice = "a reference inherits the case's unless it has `options: {}`"
                raise CaseError("load", f"`args` names {name!r}, which {request.model} doesn't take; {advice}")
            self.signature = [info for info in self.signature if info.name not in request.options.args]
        self._scope, self._dtype = user_code.get_scope(request.model), request.options.dtype
        _find_thread_pools.cache_clear()  # The file may have loaded another BLAS.
        _limit_threads.cache_clear()

    @classmethod
    def require_device(cls, device: str, options: Any) -> None:
        if device.removesuffix(":0") != "cpu":
            raise CaseError("load", f"runtime python can't show that {device!r} ran a function; use torch or a plugin")

    def infer(self, inputs: Values) -> Values:
        return self.read_outputs(self.bind(inputs)())

    def new_decoder(self) -> Decoder:
        return GraphDecoder(self._infer_last_token, self.signature, self.reset_state)

    def _infer_last_token(self, inputs: Values) -> Values:
        """Copy only the logits that a decoder reads. Those of a whole long text take gigabytes."""
        returned = name_returned(self.bind(inputs)())
        name = name_logits(returned)
        is_by_token = getattr(returned[name], "ndim", 0) == 3
        return name_outputs(returned | {name: returned[name][:, -1:]} if is_by_token else returned)

    def make_float64_twin(self) -> Runtime:
        twin = copy.copy(self)
        twin._dtype, twin.warnings = "float64", []
        return twin

    def read_outputs(self, returned: Any) -> Values:
        return name_outputs(returned)

    def bind(self, inputs: Values) -> Callable[[], object]:
        arguments = convert_floats(inputs, self._dtype) if self._dtype else inputs
        if args := self.request.options.args:
            for name in sorted(inputs.keys() & args.keys()):
                raise DataError(f"{name!r} is both an input and one of `args`")
            arguments = arguments | copy.deepcopy(args)  # The function may change them.

        def call() -> object:
            # These belong to the process, and the other side may have set them its own way.
            _limit_threads(self.request.threads)
            with self._scope:
                return self._function(**arguments)

        _limit_threads(self.request.threads)
        return call


def convert_floats(value: Any, dtype: str) -> Any:
    if isinstance(value, (list, dict)):
        return dtypes.map_parts(lambda item: convert_floats(item, dtype), value)
    if not isinstance(value, np.ndarray) or value.dtype == (wanted := dtypes.parse(dtype)):
        return value
    if (kind := dtypes.kind_of(value.dtype)) == "complex" and dtype == "float64":
        return value.astype(np.complex128)
    return dtypes.widen(value).astype(wanted) if kind == "float" else value


def describe_parameters(parameters: Collection[inspect.Parameter], floats_as: DType | None = None) -> Signature:
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return None
    named = [each for each in parameters if each.kind is not each.VAR_POSITIONAL]
    return [TensorInfo(each.name, required=each.default is each.empty, floats_as=floats_as) for each in named]


@functools.lru_cache(maxsize=1)
def _limit_threads(threads: int | None) -> None:
    if pools := _find_thread_pools():
        pools.limit(limits=threads or count_usable_cores())


@functools.cache
def _find_thread_pools() -> Any:
    try:
        import threadpoolctl
    except ModuleNotFoundError:  # A far end may lack it, and is started with OMP_NUM_THREADS instead.
        return None
    return threadpoolctl.ThreadpoolController()


def name_returned(returned: Any) -> dict[str, Any]:
    """Name the outputs. A dict keeps its names, a tuple gives `output_0`…, and anything else is `output`."""
    if returned is None:
        raise CaseError("run", "it returned None, not its outputs")
    if dataclasses.is_dataclass(returned) and not isinstance(returned, Mapping):
        return vars(returned)
    if isinstance(returned, tuple):
        return {f"output_{i}": item for i, item in enumerate(returned)}
    return (
        {str(name): value for name, value in returned.items()}
        if isinstance(returned, Mapping)
        else {"output": returned}
    )


def name_outputs(returned: Any) -> Values:
    if type(returned) is np.ndarray and returned.dtype.kind == "f" and returned.dtype.isnative:  # A sweep feels this.
        return {"output": returned.copy()}
    outputs = {}
    for name, value in name_returned(returned).items():
        try:
            outputs[name] = copy_value(as_value(value))  # The function may fill the same buffer next time.
        except (DataError, ValueError) as error:
            why = "a PyTorch module needs the runtime `torch`" if hasattr(value, "state_dict") else error
            raise CaseError("run", f"{name!r}, a {type(value).__name__}, is not a tensor: {why}") from None
    return outputs
