"""These stand in for a reference that may never be loaded. Each hands its calls to whoever keeps the outputs."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.common.dtypes import Values
from orchestrator.execution.hosting.forwarding import ForwardingDecoder, ForwardingRuntime
from orchestrator.execution.hosting.host import Host
from orchestrator.execution.on_host.runtime_calls import read_traits
from orchestrator.execution.sides.loaded import Loaded, LoadKey
from orchestrator.records.results import SideRecord
from orchestrator.runtimes.base import Request, Runtime
from orchestrator.runtimes.decoding.decoder import Decoder
from orchestrator.system.fingerprint import Fingerprint

# It takes the name of an object, one of its methods and the arguments.
Ask = Callable[[str, str, tuple[Any, ...]], Any]
WHOLE = ""  # This names the side's own runtime. Its parts go by their names.


class Outline(NamedTuple):
    """An outline is all that a case needs to know of a loaded model, but for its answers."""

    runtime_name: str
    used: dict[str, Any]
    sources: dict[str, str]
    file: str
    traits: dict[str, Any]
    parts: dict[str, "Outline"]

    @classmethod
    def of(cls, loaded: Loaded) -> "Outline":
        parts, runtime = {name: cls.of(part) for name, part in loaded.parts.items()}, loaded.runtime
        used = loaded.used.model_dump()
        return cls(loaded.runtime_name, used, loaded.sources, runtime.request.model, describe(runtime), parts)

    def stand_in(self, ask: Ask, host: Host, name: str = WHOLE) -> Loaded:
        used = SideRecord.model_validate(self.used)
        runtime = KeptRuntime(Request(self.file, used.device, None, None, Path()), ask, name, self.traits)
        key = LoadKey(self.file, self.runtime_name, used.device, None, "", "", None, host)
        parts = {name: part.stand_in(ask, host, name) for name, part in self.parts.items()}
        limits = functools.cache(runtime.read_token_limits)
        return Loaded(runtime, self.runtime_name, used, 0, 0, Fingerprint(), self.sources, key, limits, parts)


def describe(held: Runtime | Decoder) -> dict[str, Any]:
    """Return the attributes that its stand-in needs."""
    if isinstance(held, Decoder):
        return {"has_cache": held.has_cache, "passes_padding_on": held.passes_padding_on}
    of_the_class = {"may_reuse_outputs": held.may_reuse_outputs, "_can_reset": held.can_reset}
    return read_traits(held) | of_the_class | {"warnings": list(held.warnings)}


class KeptRuntime(ForwardingRuntime):
    _can_reset: bool

    def __init__(self, request: Request, ask: Ask, name: str, traits: dict[str, Any]) -> None:
        super().__init__(request)
        self._ask, self._name = ask, name
        vars(self).update(traits, warnings=list(traits["warnings"]))

    def _call_method(self, name: str, *args: Any) -> Any:
        return self._ask(self._name, name, args)

    def infer(self, inputs: Values) -> Values:
        outputs: Values = self._call_method("infer", inputs)
        return outputs

    @property
    def can_reset(self) -> bool:
        return self._can_reset

    def rest(self) -> None:
        self._call_method("rest")

    def make_float64_twin(self) -> Runtime:
        return KeptRuntime(self.request, self._ask, *self._call_method("make_float64_twin"))

    def new_decoder(self) -> Decoder:
        return KeptDecoder(self._ask, *self._call_method("new_decoder"))


class KeptDecoder(ForwardingDecoder):
    def __init__(self, ask: Ask, name: str, traits: dict[str, Any]) -> None:
        self._ask, self._name = ask, name
        vars(self).update(traits)

    def _call_method(self, name: str, *args: Any) -> Any:
        return self._ask(self._name, name, args)
