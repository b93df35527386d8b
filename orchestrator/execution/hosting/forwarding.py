"""These stand in for a runtime or a decoder that is somewhere else, and hand each call on by its name."""

from abc import abstractmethod
from typing import Any

from orchestrator.common.dtypes import Array, Values
from orchestrator.runtimes.base import Runtime
from orchestrator.runtimes.decoding.decoder import Decoder, Limits


class ForwardingRuntime(Runtime):
    @abstractmethod
    def _call_method(self, name: str, *args: Any) -> Any: ...

    def _has_own(self, method: str) -> bool:
        """Tell whether the runtime may override a method. An inherited one isn't handed on."""
        return True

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

    def read_token_limits(self) -> Limits:
        return Limits(*self._call_method("read_token_limits"))

    def read_limits_of_parts(self) -> tuple[Limits, Limits]:
        encoder, decoder = self._call_method("read_limits_of_parts")
        return encoder, decoder

    def tokenize(self, text: str, add_special_tokens: bool) -> list[int] | None:
        return self._call_method("tokenize", text, add_special_tokens) if self._has_own("tokenize") else None

    def list_end_tokens(self) -> list[int] | None:
        return self._call_method("list_end_tokens") if self._has_own("list_end_tokens") else None

    def read_chat_template(self) -> str | None:
        return self._call_method("read_chat_template") if self._has_own("read_chat_template") else None


class ForwardingDecoder(Decoder):
    @abstractmethod
    def _call_method(self, name: str, *args: Any) -> Any: ...

    def encode(self, inputs: Values, mask: Array | None) -> None:
        self._call_method("encode", inputs, mask)

    def start(self, rows: int, length: int) -> None:
        self._call_method("start", rows, length)

    def step(self, inputs: Values) -> Array:
        logits: Array = self._call_method("step", inputs)
        return logits
