"""Proxies stand in for a runtime and a decoder that are at a far end."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, cast

from orchestrator.common.dtypes import Array, Values
from orchestrator.environments.far_end import server, wire
from orchestrator.environments.link import Link
from orchestrator.execution.hosting.host import Args, Host, Result
from orchestrator.execution.on_host import runtime_calls
from orchestrator.runtimes.base import ProfiledLayer, Request, Runtime
from orchestrator.runtimes.command.runtime import Written, read_written
from orchestrator.runtimes.decoding.decoder import Decoder, Limits


class FarCaller(Host, ABC):
    """This host makes each call at a far end. A subclass says how a call is asked for."""

    link: Link

    @abstractmethod
    def ask(self, function: Callable[..., Any], args: tuple[Any, ...], hold_as: int = 0) -> Any: ...

    def call(self, function: Callable[[*Args], Result], *args: *Args) -> Result:
        return cast("Result", self.ask(function, args))

    def hold(self, function: Callable[[*Args], Result], *args: *Args) -> Result:
        return cast("Result", Held(self, function, *args))


class Held(wire.Handle):
    """This holds what `function(*args)` gives at a far end, which stays there for as long as the holder lasts."""

    def __init__(self, host: FarCaller, function: Callable[..., Any], *args: Any) -> None:
        self._host = host
        self.number = host.link.number_handle(self)
        host.ask(function, args, hold_as=self.number)

    def _call_method(self, name: str, *args: Any) -> Any:
        return self._host.call(server.call_method, self, name, *args)

    def __call__(self) -> Any:
        return self._call_method("__call__")


class FarRuntime(Runtime, Held):
    """This runtime's `request` has the worker's own paths. A benchmark's calls are bound and timed at the far end."""

    def __init__(
        self, host: FarCaller, kind: type[Runtime], request: Request, getter: Callable[..., Any], *args: Any
    ) -> None:
        """Hold the runtime that `getter(*args)` gives at the far end."""
        Runtime.__init__(self, request)
        Held.__init__(self, host, getter, *args)
        self._kind = kind
        vars(self).update(host.call(runtime_calls.read_traits, self)._asdict())
        self.warnings += host.call(runtime_calls.take_warnings, self)

    def _has_own(self, method: str) -> bool:
        """Tell whether the runtime overrides a method. An inherited one isn't worth a round trip for every batch."""
        return getattr(self._kind, method) is not getattr(Runtime, method)

    def infer(self, inputs: Values) -> Values:
        outputs: Values = self._call_method("infer", inputs)
        return read_written(outputs) if isinstance(outputs, Written) else outputs

    @property
    def can_reset(self) -> bool:
        return self._has_own("reset_state")

    def reset_state(self) -> None:
        if self.can_reset:
            self._call_method("reset_state")

    def holds_declared_state(self) -> bool:
        if self._has_own("holds_declared_state"):
            return bool(self._call_method("holds_declared_state"))
        return super().holds_declared_state()

    def drop_leftovers(self) -> None:
        if self._has_own("drop_leftovers"):
            self._call_method("drop_leftovers")

    def rest(self) -> None:
        if self._host.is_alive:
            self._call_method("rest")
            self.warnings += self._host.call(runtime_calls.take_warnings, self)

    def twin(self) -> Runtime | None:
        if not self._has_own("twin"):
            return None
        twin = FarRuntime(self._host, self._kind, self.request, server.call_method, self, "twin")
        twin.warnings = list(self.warnings)
        return twin

    def profile(self, inputs: Values, runs: int) -> list[list[ProfiledLayer]] | None:
        timed: list[list[ProfiledLayer]] | None = self._call_method("profile", inputs, runs)
        return timed

    def read_token_limits(self) -> Limits:
        return Limits(*self._call_method("read_token_limits"))

    def new_decoder(self) -> Decoder:
        return FarDecoder(self._host, self)


class FarDecoder(Decoder, Held):
    """This decoder's cache never crosses."""

    def __init__(self, host: FarCaller, runtime: FarRuntime) -> None:
        Held.__init__(self, host, server.call_method, runtime, "new_decoder")
        self.has_cache = host.call(getattr, self, "has_cache")

    def start(self, rows: int, length: int) -> None:
        self._call_method("start", rows, length)

    def step(self, inputs: Values) -> Array:
        logits: Array = self._call_method("step", inputs)
        return logits
