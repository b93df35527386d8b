"""Memory that users' code asks for and never writes must not pass for an answer, so it starts as all one bits.

`np.empty`, `torch.empty` and their kin are wrapped. What native code allocates is left to glibc's `M_PERTURB`.

glibc alone would miss small arrays and devices, and a mode of PyTorch's would change which kernels run.
"""

import contextlib
import ctypes
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.user_code.packages import is_installed

_M_PERTURB, _ONES_WHEN_ALLOCATED = -6, 0x100  # glibc fills with the complement of the low byte, and 0 turns it off.
_OF_TORCH = "empty", "empty_like", "empty_strided", "empty_permuted"
_OF_A_TENSOR = "new_empty", "new_empty_strided"
_ALL_ONES = 0xFF


class _Allocator:
    """It stands in for a function such as `empty`, and equals it, since libraries look those up in tables."""

    def __init__(self, original: Callable[..., Any], fill: Callable[[Any, str], Any]) -> None:
        functools.update_wrapper(self, original)
        self._original, self._fill = original, fill

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        made = self._original(*args, **kwargs)
        if UNWRITTEN.is_compiling() or not UNWRITTEN.is_filling or kwargs.get("out") is not None:
            return made
        return self._fill(made, sys._getframe(1).f_code.co_filename)

    def __get__(self, instance: object, owner: object = None) -> Any:
        is_a_method = isinstance(self._original, types.MethodDescriptorType)
        return types.MethodType(self, instance) if is_a_method and instance is not None else self

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> str:
        return self._original.__name__


class _UnwrittenMemory:
    def __init__(self) -> None:
        self._is_users_turn: Callable[[], object] = bool
        self.is_compiling: Callable[[], bool] = (
            bool  # PyTorch's compiler traces the stand-ins, and must get no further.
        )
        self._in_a_call = self._has_wrapped_torch = self._is_installed = False
        self.timed_calls: set[object] = set()  # While any is under way, nothing is filled, since that takes time.
        # It may give the user's own code a new array with guard zones, in place of this one.
        self._guard: Callable[[Array], Array] | None = None
        self._mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: 0)

    def install(self, is_users_turn: Callable[[], object]) -> None:
        """Call it before any of the user's code is imported, since that may say `from numpy import empty`."""
        if not self._is_installed:
            self._is_installed, self._is_users_turn = True, is_users_turn
            for name in ("empty", "empty_like"):
                setattr(np, name, _Allocator(getattr(np, name), self._fill_array))

    def wrap_torch(self) -> None:
        """Wrap PyTorch's functions, once it is wholly imported."""
        torch: Any = sys.modules.get("torch")
        if torch is None or self._has_wrapped_torch or not self._is_installed:
            return
        if not hasattr(torch, "jit") or getattr(torch.__spec__, "_initializing", False):
            return
        self._has_wrapped_torch = True
        self.is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
        for owner, names in ((torch, _OF_TORCH), (torch.Tensor, _OF_A_TENSOR)):
            for name in (name for name in names if hasattr(owner, name)):
                setattr(owner, name, wrapped := _Allocator(getattr(owner, name), self._fill_tensor))
                torch.jit._builtins._register_builtin(wrapped, f"aten::{name}")  # TorchScript goes by identity.

    @property
    def is_filling(self) -> bool:
        return bool(self._in_a_call or self._is_users_turn()) and not self.timed_calls

    def begin_call(self, guard: Callable[[Array], Array] | None) -> None:
        """Until `end_call`, fill what native code allocates too."""
        self.wrap_torch()
        self._in_a_call, self._guard = True, guard
        self._mallopt(_M_PERTURB, _ONES_WHEN_ALLOCATED)

    def end_call(self) -> None:
        self._in_a_call, self._guard = False, None
        self._mallopt(_M_PERTURB, 0)

    def _fill_array(self, made: Any, caller: str) -> Any:
        if not isinstance(made, np.ndarray) or made.dtype.hasobject or made.dtype.kind in "UST" or not made.nbytes:
            return made
        np.asarray(made).ravel("K").view(np.uint8).fill(_ALL_ONES)
        # A library may count on owning its arrays.
        return self._guard(made) if self._guard and type(made) is np.ndarray and not is_installed(caller) else made

    def _fill_tensor(self, made: Any, caller: str) -> Any:
        torch = sys.modules["torch"]
        # A tracer would record the filling, and its stand-ins have no memory.
        is_real = type(made) is torch.Tensor and not made.is_meta and made.layout == torch.strided and made.numel()
        if not is_real or torch._C._get_tracing_state() or torch._C._len_torch_dispatch_stack():
            return made
        with contextlib.suppress(RuntimeError, TypeError):  # It has no storage of its own, or numpy can't view that.
            made.untyped_storage().fill_(_ALL_ONES)
            if self._guard and made.is_cpu and not (made.requires_grad or made.is_pinned() or is_installed(caller)):
                is_known_to_numpy = made.dtype != torch.bfloat16
                plain = made if is_known_to_numpy else made.view(torch.float16)
                return torch.from_numpy(self._guard(plain.numpy())).view(made.dtype)
        return made


UNWRITTEN = _UnwrittenMemory()
