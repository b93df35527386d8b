"""A runtime that is named `file.py:Class` is loaded here, in a worker or at a far end."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from orchestrator import user_code
from orchestrator.common.errors import CaseError
from orchestrator.runtimes.base import Runtime
from orchestrator.user_code.scope import Scope

# The first two import the framework. Every case calls `rest`, so that each has the file's imports in its receipt.
_ALWAYS_SCOPED = "framework", "version", "rest"


class OwnRuntime(Runtime):
    """This is mixed into the user's class, whose methods then run with the imports of their own file."""

    reference: ClassVar[str]


@functools.cache
def load_own_runtime(reference: str) -> type[OwnRuntime]:
    user_code.mark_as_a_side(reference)
    kind, scope = user_code.load_object(reference), user_code.get_scope(reference)
    if not (isinstance(kind, type) and issubclass(kind, Runtime)):
        advice = "for a function, set `model: file.py:function`"
        raise CaseError("load", f"runtime {reference} must be a subclass of orchestrator.Runtime; {advice}")
    if inspect.isabstract(kind):
        raise CaseError("load", f"runtime {reference} must define `{min(kind.__abstractmethods__)}`")
    members: dict[str, Any] = {"reference": reference}
    for name, inherited in vars(Runtime).items():
        own = inspect.getattr_static(kind, name)
        if own is inherited and name not in _ALWAYS_SCOPED:
            continue
        if isinstance(own, (classmethod, staticmethod)):
            members[name] = type(own)(_put_in_scope(own.__func__, scope))
        elif inspect.isfunction(own):
            members[name] = _SCOPERS.get(name, _put_in_scope)(own, scope)
    return type(kind.__name__, (kind, OwnRuntime), members)


def _put_in_scope(function: Callable[..., Any], scope: Scope) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        with scope:
            return function(*args, **kwargs)

    return call


def _put_bound_call_in_scope(bind: Callable[..., Any], scope: Scope) -> Callable[..., Any]:
    return _put_in_scope(lambda *args: _put_in_scope(bind(*args), scope), scope)


def _put_decoder_in_scope(new_decoder: Callable[..., Any], scope: Scope) -> Callable[..., Any]:
    def make(runtime: Runtime) -> Any:
        decoder = new_decoder(runtime)
        decoder.start, decoder.step = _put_in_scope(decoder.start, scope), _put_in_scope(decoder.step, scope)
        return decoder

    return _put_in_scope(make, scope)


_SCOPERS = {"bind": _put_bound_call_in_scope, "new_decoder": _put_decoder_in_scope}
