"""Stand-ins for a runtime and a decoder that are at a far end."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from orchestrator.common.dtypes import Array, Values
from orchestrator.environments.far_end import server, wire
from orchestrator.execution.on_host import runtime_calls
from orchestrator.runtimes.base import LayerTime, Request, Runtime
from orchestrator.runtimes.command.runtime import Written, read_written
from orchestrator.runtimes.decoding.decoder import Decoder, Limits

if TYPE_CHECKING:
    from orchestrator.execution.hosting.far_host import FarHost


class Held(wire.Handle):
    """What `function(*args)` gives at a far end. It stays there for as long as this lasts."""

    def __init__(self, host: "FarHost", function: Callable[..., Any], *args: Any) -> None:
        self._host = host
        self.number = host.link.new_number(self)
        host.ask(function, args, hold_as=self.number)

    def _method(self, name: str, *args: Any) -> Any:
        return self._host.call(server.call_method, self, name, *args)

    def __call__(self) -> Any:
        return self._method("__call__")


class FarRuntime(Runtime, Held):
    """Its `request` has the worker's own paths. A benchmark's calls are bound and timed at the far end."""

    def __init__(
        self, host: "FarHost", kind: type[Runtime], request: Request, getter: Callable[..., Any], *args: Any
    ) -> None:
        """`getter(*args)` gives the runtime there."""
        Runtime.__init__(self, request)
        Held.__init__(self, host, getter, *args)
        self._kind = kind
        vars(self).update(host.call(runtime_calls.traits_of, self)._asdict())
        self.warnings += host.call(runtime_calls.take_warnings, self)

    def _has_own(self, method: str) -> bool:
        """One that it only inherits isn't worth the way there and back, for every batch."""
        return getattr(self._kind, method) is not getattr(Runtime, method)

    def infer(self, inputs: Values) -> Values:
        outputs: Values = self._method("infer", inputs)
        return read_written(outputs) if isinstance(outputs, Written) else outputs

    @property
    def can_reset(self) -> bool:
        return self._has_own("reset_state")

    def reset_state(self) -> None:
        if self.can_reset:
            self._method("reset_state")

    def holds_declared_state(self) -> bool:
        if self._has_own("holds_declared_state"):
            return bool(self._method("holds_declared_state"))
        return super().holds_declared_state()

    def drop_leftovers(self) -> None:
        if self._has_own("drop_leftovers"):
            self._method("drop_leftovers")

    def rest(self) -> None:
        if self._host.is_alive:
            self._method("rest")
            self.warnings += self._host.call(runtime_calls.take_warnings, self)

    def twin(self) -> Runtime | None:
        if not self._has_own("twin"):
            return None
        twin = FarRuntime(self._host, self._kind, self.request, server.call_method, self, "twin")
        twin.warnings = list(self.warnings)
        return twin

    def profile(self, inputs: Values, runs: int) -> list[list[LayerTime]] | None:
        timed: list[list[LayerTime]] | None = self._method("profile", inputs, runs)
        return timed

    def token_limits(self) -> Limits:
        return Limits(*self._method("token_limits"))

    def new_decoder(self) -> Decoder:
        return FarDecoder(self._host, self)


class FarDecoder(Decoder, Held):
    """Its cache never crosses."""

    def __init__(self, host: "FarHost", runtime: FarRuntime) -> None:
        Held.__init__(self, host, server.call_method, runtime, "new_decoder")
        self.has_cache = host.call(getattr, self, "has_cache")

    def start(self, rows: int, length: int) -> None:
        self._method("start", rows, length)

    def step(self, inputs: Values) -> Array:
        logits: Array = self._method("step", inputs)
        return logits
