"""What a torch module keeps between calls: its buffers and plain attributes. Its parameters are left alone."""

import copy
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

_LARGEST_SAVED = 16 * 2**20  # A larger tensor that doesn't start as zeros is taken for weights.


class Snapshot:
    def __init__(self, torch: Any, module: Any, weights: set[int] | None = None) -> None:
        """`weights` are the ids of tensors not to save; the first snapshot finds them."""
        self._torch, self._is_first, self.weights = torch, weights is None, weights or set()
        self._undo: list[Callable[[], object]] = []
        self._saved: dict[int, tuple[Any, Any]] = {}  # A tensor, and its values or None for zeros.
        self._buffers = dict(module.named_buffers())
        for each in module.modules():
            if isinstance(each, torch.jit.ScriptModule):
                self._save_script(each)
            else:
                self._save_mapping(each._buffers, frozenset())
                self._save_mapping(vars(each), _bookkeeping(torch))

    def _save_script(self, module: Any) -> None:
        for name, value in self._torch._C._jit_debug_module_iterators(module._c)["named_attributes"]:
            is_plain = isinstance(value, int | float | str | list | dict | tuple | self._torch.Tensor | None)
            if is_plain and name not in module._parameters and name not in _bookkeeping(self._torch):
                self._save_tensors(value)
                self._undo.append(functools.partial(module._c.setattr, name, value))

    def _save_mapping(self, mapping: dict[str, Any], left_alone: frozenset[str]) -> None:
        saved = {name: value for name, value in mapping.items() if name not in left_alone}
        for value in saved.values():
            self._save_tensors(value)
            if type(value) in (list, dict):
                self._undo.append(functools.partial(_refill, value, copy.copy(value)))

        def undo() -> None:
            for name in mapping.keys() - saved.keys() - left_alone:
                del mapping[name]
            mapping.update(saved)

        self._undo.append(undo)

    def _save_tensors(self, value: Any) -> None:
        for tensor in self._tensors_in(value):
            if id(tensor) in self.weights or id(tensor) in self._saved:
                continue
            if tensor.nbytes <= _LARGEST_SAVED or not self._is_first:
                self._saved[id(tensor)] = tensor, tensor.detach().clone()
            elif tensor.reshape(-1).view(self._torch.uint8).any():
                self.weights.add(id(tensor))
            else:
                self._saved[id(tensor)] = tensor, None

    def _tensors_in(self, value: Any) -> Iterator[Any]:
        torch = self._torch
        if type(value) is torch.Tensor:
            is_dense = value.layout == torch.strided and not (value.is_meta or value.is_quantized or value.is_nested)
            if is_dense and 0 not in value.stride():  # An expanded one can't be written to.
                yield value
        elif type(value) in (list, tuple, dict):
            for item in value.values() if isinstance(value, dict) else value:
                yield from self._tensors_in(item) if isinstance(item, torch.Tensor | tuple) else ()

    def restore(self) -> None:
        with self._torch.inference_mode():
            for undo in self._undo:
                undo()
            for tensor, values in self._saved.values():
                if values is None:
                    tensor.zero_()
                elif not self._is_same(tensor, values):  # One that is mapped from a file may be read-only.
                    (tensor if tensor.shape == values.shape else tensor.resize_as_(values)).copy_(values)

    def buffers_differ_in(self, module: Any) -> bool:
        for name, now in module.named_buffers():
            tensor, values = self._saved.get(id(self._buffers.get(name)), (None, None))
            if tensor is not None and (now.any() if values is None else not self._is_same(now, values)):
                return True
        return False

    def _is_same(self, first: Any, second: Any) -> bool:
        """To the bit, since NaN equals nothing."""
        bits = (each.contiguous().reshape(-1).view(self._torch.uint8) for each in (first, second))
        return bool(first.shape == second.shape and first.dtype == second.dtype and self._torch.equal(*bits))


class SharedModule:
    """A module that several sides may hold. Each finds it as it left it."""

    _by_module: ClassVar["weakref.WeakValueDictionary[int, SharedModule]"] = weakref.WeakValueDictionary()

    @classmethod
    def of(cls, torch: Any, module: Any) -> "SharedModule":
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
            self._make_way()
            self._set_aside.pop(user, self._fresh).restore()
            self._user = weakref.ref(user)

    def reset_for(self, user: Any) -> None:
        self._set_aside.pop(user, None)
        if self._user() is user:
            self._fresh.restore()
        else:
            self.hand_to(user)

    def buffers_have_changed(self, user: Any) -> bool:
        self.hand_to(user)
        return self._fresh.buffers_differ_in(self._module)

    def _make_way(self) -> None:
        if (user := self._user()) is not None:
            self._set_aside[user] = Snapshot(self._torch, self._module, self._fresh.weights)


@functools.cache
def _bookkeeping(torch: Any) -> frozenset[str]:
    return frozenset(vars(torch.nn.Module()))


def _refill(container: Any, saved: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(saved)
