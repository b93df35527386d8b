"""Watch every operator of a module's call: what it makes, from what, and in which submodule. `locate` needs this."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.runtimes.python_function import name_returned
from orchestrator.runtimes.torch.module_runtime import TorchModule

_READS_NO_VALUES = ("empty_like", "zeros_like", "ones_like", "full_like", "new_empty", "new_zeros", "new_ones")


class Operation(NamedTuple):
    """It made one tensor that depends on the inputs."""

    operator: str
    module: str
    reads: list[str]  # These are other operations' tensors, or inputs.
    weights: list[str]
    bytes: int


class Traced(NamedTuple):
    operations: dict[str, Operation]  # They go by their tensors' names, which are the same in each call.
    outputs: dict[str, str]  # An output's name → its tensor's.
    values: Values


def trace_call(runtime: TorchModule, inputs: Values, wanted: Collection[str], given: Values) -> Traced:
    """Return the `wanted` tensors as they are made. Each `given` one then takes the place of what was made."""
    runtime.reset_state()
    call, tracer = runtime.bind(inputs), _Tracer(runtime, list(inputs), set(wanted), given)
    with tracer.watching():
        returned = call()
    named = name_returned(returned)
    outputs = {name: tracer.names[x] for name, x in named.items() if tracer.is_tensor(x) and x in tracer.names}
    return Traced(tracer.operations, outputs, tracer.values)


def read_weight(runtime: TorchModule, name: str) -> Array:
    return dtypes.to_numpy(_list_weights(runtime.torch_module)[name])


def _list_weights(module: Any) -> dict[str, Any]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


class _Tracer:
    def __init__(self, runtime: TorchModule, inputs: list[str], wanted: set[str], given: Values) -> None:
        from torch.utils.weak import WeakIdKeyDictionary

        self._runtime, self._torch = runtime, TorchModule.framework()
        self._inputs, self._wanted, self._given = inputs, wanted, given
        self.operations: dict[str, Operation] = {}
        self.values: Values = {}
        self.names = WeakIdKeyDictionary()  # A tensor → the operation that made it.
        self._writers = WeakIdKeyDictionary()  # A storage → the last operation that made it, or wrote into it.
        self._constants = WeakIdKeyDictionary()  # A storage → the weights that it was computed from, and no input.
        for name, weight in _list_weights(runtime.torch_module).items():
            if self.is_tensor(weight):
                self._constants[weight.untyped_storage()] = [name]
        self._paths = {id(module): path for path, module in runtime.torch_module.named_modules()}
        self._stack, self._counts, self._order = [""], Counter[str](), dict[str, int]()

    def is_tensor(self, value: object) -> bool:
        kind = self._torch.Tensor
        return isinstance(value, kind) and value.layout == self._torch.strided and not value.is_nested

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        from torch.nn.modules import module as hooks
        from torch.utils._python_dispatch import TorchDispatchMode

        def dispatch(_mode: object, operator: Any, _types: object, args: Any = (), kwargs: Any = None) -> Any:
            return self._run(operator, args, kwargs or {})

        def enter(module: Any, _args: object) -> None:
            self._stack.append(self._paths.get(id(module), self._stack[-1]))

        def leave(*_: object) -> None:
            self._stack.pop()

        fast_path = self._torch.backends.mha
        with contextlib.ExitStack() as stack:
            stack.callback(fast_path.set_fastpath_enabled, fast_path.get_fastpath_enabled())
            fast_path.set_fastpath_enabled(False)  # It runs a whole layer as one operator.
            stack.enter_context(hooks.register_module_forward_pre_hook(enter))
            stack.enter_context(hooks.register_module_forward_hook(leave, always_call=True))
            stack.enter_context(self._torch.jit.optimized_execution(False))
            stack.enter_context(type("Watching", (TorchDispatchMode,), {"__torch_dispatch__": dispatch})())
            yield

    def _list_tensors(self, values: object) -> list[Any]:
        return list(filter(self.is_tensor, self._torch.utils._pytree.tree_leaves(values)))

    def _run(self, operator: Any, args: Any, kwargs: Any) -> Any:
        kind = operator._schema.name.rpartition("::")[2]
        reads, weights = self._find_origins([] if kind in _READS_NO_VALUES else self._list_tensors([args, kwargs]))
        reads = self._inputs if kind == "arange" else reads  # Positions follow from the inputs' shapes.
        storages = {id(each.untyped_storage()) for each in self._list_tensors([args, kwargs])}
        returned = operator(*args, **kwargs)
        for tensor in self._list_tensors(returned):
            storage = tensor.untyped_storage()
            is_view = id(storage) in storages and not operator._schema.is_mutable
            if not reads:
                self._constants[storage] = weights
                continue
            name = self._note(tensor, kind.rstrip("_"), reads, weights)
            if not is_view:
                self._writers[storage] = name
            if name in self._wanted:
                self.values[name] = dtypes.to_numpy(tensor.clone(memory_format=self._torch.contiguous_format))
            if name in self._given and storage in self._writers:  # A weight must never be written to.
                self._overwrite(tensor, self._given[name])
        return returned

    def _find_origins(self, tensors: list[Any]) -> tuple[list[str], list[str]]:
        """A tensor that comes from nowhere is taken for an input, unless it is a mere number."""
        reads, weights = list[str](), list[str]()
        for tensor in tensors:
            own, writer = self.names.get(tensor), self._writers.get(tensor.untyped_storage())
            if own or writer:
                is_stale = not own or (writer and self._order[writer] > self._order[own])
                reads += filter(None, [own, writer if is_stale else None])
            elif tensor.untyped_storage() in self._constants:
                weights += self._constants[tensor.untyped_storage()]
            elif tensor.ndim:
                reads += self._inputs
        return list(dict.fromkeys(reads)), list(dict.fromkeys(weights))

    def _note(self, tensor: Any, operator: str, reads: list[str], weights: list[str]) -> str:
        # TorchScript and exported programs call no submodules, but their weights still have names.
        module = self._stack[-1] or (weights[0].rpartition(".")[0] if weights else "")
        title = f"{module}/{operator}"
        self._counts[title] += 1
        name = self.names[tensor] = title if self._counts[title] == 1 else f"{title}#{self._counts[title]}"
        self._order[name] = len(self._order)
        self.operations[name] = Operation(operator, module, reads, weights, tensor.numel() * tensor.element_size())
        return name

    def _overwrite(self, tensor: Any, value: Array) -> None:
        """It is written in place, so that its views follow. One that repeats its elements can't be."""
        repeats = any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.stride()))
        if tuple(tensor.shape) == value.shape and not repeats:
            tensor.copy_(self._runtime.to_torch(value.copy()))
