"""A torch module's state between calls is in its buffers and attributes. Its parameters are left alone."""

import copy
import functools
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from orchestrator.user_code.packages import STANDARD_MODULES

_IMMUTABLE = (int, float, str, bytes, type(None))
_DEEPEST = 8
_LARGEST_SAVED = 16 * 2**20  # A larger tensor that doesn't start as zeros is taken for weights.


class Snapshot:
    def __init__(self, torch: Any, module: Any, weights: set[int] | None = None) -> None:
        """`weights` are the ids of tensors not to save; the first snapshot finds them."""
        self._torch, self._is_first, self.weights = torch, weights is None, weights or set()
        self._undo: list[Callable[[], object]] = []
        self._saved: dict[int, tuple[Any, Any]] = {}  # A tensor, and its values or None for zeros.
        self._buffers = dict(module.named_buffers())
        self._seen: set[int] = set()
        self._save(module, 0)

    def _save(self, value: Any, depth: int) -> None:
        """Save a value with all that it holds. `depth` counts from the nearest module."""
        if isinstance(value, _IMMUTABLE) or id(value) in self._seen or depth > _DEEPEST:
            return
        self._seen.add(id(value))
        if isinstance(value, self._torch.Tensor):
            self._save_tensor(value)
        elif isinstance(value, self._torch.nn.Module):
            for held in self._save_module(value):
                self._save(held, 1)
        else:
            for held in self._save_contents(value):
                self._save(held, depth + 1)

    def _save_module(self, module: Any) -> list[Any]:
        """Save a module's attributes, and return what it holds."""
        own = _list_bookkeeping(self._torch)
        if not isinstance(module, self._torch.jit.ScriptModule):
            attributes = {name: value for name, value in vars(module).items() if name not in own}
            self._undo.append(functools.partial(_reset_attributes, vars(module), attributes, own))
            return [module._buffers, *attributes.values(), *module.children()]
        held = list(module.children())
        for name, value in self._torch._C._jit_debug_module_iterators(module._c)["named_attributes"]:
            is_plain = isinstance(value, (*_IMMUTABLE, list, dict, tuple, self._torch.Tensor))
            if is_plain and name not in module._parameters and name not in own:
                self._undo.append(functools.partial(module._c.setattr, name, value))
                held.append(value)
        return held

    def _save_contents(self, value: Any) -> Iterable[Any]:
        """Save a container, or a helper such as a cache, and return what it holds."""
        if type(value) in (list, set, deque, dict, OrderedDict, defaultdict):
            self._undo.append(functools.partial(_refill, value, saved := copy.copy(value)))
            return saved.values() if isinstance(saved, dict) else saved
        if isinstance(value, np.ndarray) and value.flags.writeable and value.nbytes <= _LARGEST_SAVED:
            self._undo.append(functools.partial(np.copyto, value, value.copy()))
        if isinstance(value, tuple):
            return value
        home = type(value).__module__.partition(".")[0]
        is_helper = isinstance(value, SimpleNamespace) or (home != "torch" and home not in STANDARD_MODULES)
        return [value.__dict__] if is_helper and hasattr(value, "__dict__") and not isinstance(value, type) else []

    def _save_tensor(self, tensor: Any) -> None:
        torch = self._torch
        if type(tensor) is not torch.Tensor or id(tensor) in self.weights or tensor.layout != torch.strided:
            return
        if tensor.is_meta or tensor.is_quantized or tensor.is_nested or 0 in tensor.stride():  # None can be written to.
            return
        if tensor.nbytes <= _LARGEST_SAVED or not self._is_first:
            self._saved[id(tensor)] = tensor, tensor.detach().clone()
        elif tensor.reshape(-1).view(torch.uint8).any():
            self.weights.add(id(tensor))
        else:
            self._saved[id(tensor)] = tensor, None

    def restore(self) -> None:
        with self._torch.inference_mode():
            for undo in self._undo:
                undo()
            for tensor, values in self._saved.values():
                if values is None:
                    tensor.zero_()
                elif not self._is_same(tensor, values):  # One that is mapped from a file may be read-only.
                    (tensor if tensor.shape == values.shape else tensor.resize_as_(values)).copy_(values)

    def has_other_buffers(self, module: Any) -> bool:
        for name, now in module.named_buffers():
            tensor, values = self._saved.get(id(self._buffers.get(name)), (None, None))
            if tensor is not None and (now.any() if values is None else not self._is_same(now, values)):
                return True
        return False

    def _is_same(self, first: Any, second: Any) -> bool:
        """Compare two tensors to the bit, since NaN equals nothing."""
        bits = (each.contiguous().reshape(-1).view(self._torch.uint8) for each in (first, second))
        return bool(first.shape == second.shape and first.dtype == second.dtype and self._torch.equal(*bits))


class SharedModule:
    """Several sides may hold one module. Each finds it as it left it."""

    _by_module: ClassVar["weakref.WeakValueDictionary[int, SharedModule]"] = weakref.WeakValueDictionary()

    @classmethod
    def find_or_make(cls, torch: Any, module: Any) -> "SharedModule":
        shared = cls._by_module[id(module)] = cls._by_module.get(id(module)) or cls(torch, module)
        return shared

    def __init__(self, torch: Any, module: Any) -> None:
        self._torch, self._module = torch, module
        self._fresh = Snapshot(torch, module)
        self._user: Callable[[], object] = lambda: None
        self._set_aside: weakref.WeakKeyDictionary[Any, Snapshot] = weakref.WeakKeyDictionary()
        # A global of the user's file outlives us, and whoever takes it next must find it fresh.
        weakref.finalize(self, self._fresh.restore).atexit = False

    def hand_to(self, user: Any) -> None:
        if self._user() is not user:
            if (last := self._user()) is not None:
                self._set_aside[last] = Snapshot(self._torch, self._module, self._fresh.weights)
            self._set_aside.pop(user, self._fresh).restore()
            self._user = weakref.ref(user)

    def reset_for(self, user: Any) -> None:
        self._set_aside.pop(user, None)
        if self._user() is user:
            self._fresh.restore()
        else:
            self.hand_to(user)

    def has_changed_buffers(self, user: Any) -> bool:
        self.hand_to(user)
        return self._fresh.has_other_buffers(self._module)


@functools.cache
def _list_bookkeeping(torch: Any) -> frozenset[str]:
    return frozenset(vars(torch.nn.Module()))


def _reset_attributes(attributes: dict[str, Any], saved: dict[str, Any], left_alone: frozenset[str]) -> None:
    for name in attributes.keys() - saved.keys() - left_alone:
        del attributes[name]
    attributes.update(saved)


def _refill(container: Any, saved: Any) -> None:
    if isinstance(container, dict):  # It is never emptied, since a benchmark's other threads may be reading it.
        _reset_attributes(container, saved, frozenset())
    else:
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(saved)
