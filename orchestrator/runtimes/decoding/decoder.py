"""The decoding loop asks a runtime for a `Decoder`. `GraphDecoder` serves for any graph in Optimum's names."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import listing
from orchestrator.runtimes.decoding.cache_ports import CachePorts
from orchestrator.tensors.plain.signature import Signature

LOGITS = "logits"


class Limits(NamedTuple):
    """These are a language model's limits, as far as they are known."""

    context: int | None = None  # The most tokens in one text.
    vocabulary: int | None = None  # The ids lie below this.
    by_input: Mapping[str, int] = {}  # What each input's values lie below, for one that goes by another name.


class Decoder(ABC):
    """A decoder continues one batch of texts at a time, with a cache of its own."""

    has_cache: bool = True  # Otherwise it is started anew for each step, and given the whole texts.

    @abstractmethod
    def start(self, rows: int, length: int) -> None:
        """Empty the cache, for so many texts. With their padding, they will reach `length` tokens at most."""

    @abstractmethod
    def step(self, inputs: Values) -> Array:
        """Return the logits that follow each text's last token, as [rows, vocabulary].

        `input_ids` and `position_ids` are those of the new tokens. `attention_mask` covers the cached ones too.
        """


class GraphDecoder(Decoder):
    """This decoder hands each call's `present.*` to the next as `past_key_values.*`."""

    def __init__(self, infer: Callable[[Values], Values], signature: Signature, reset: Callable[[], None]) -> None:
        self._infer, self._ports, self._reset = infer, CachePorts(signature), reset
        self.has_cache = bool(self._ports.names)
        self._cache: Values = {}

    def start(self, rows: int, length: int) -> None:
        self._reset()
        self._cache = self._ports.empty(rows)

    def step(self, inputs: Values) -> Array:
        outputs = self._infer(inputs | self._cache)
        self._cache = self._ports.after(self._cache, outputs)
        return take_last_logits(outputs)


def take_last_logits(outputs: Values) -> Array:
    others = [name for name in outputs if not CachePorts.is_output(name)]
    if LOGITS not in outputs and len(others) != 1:
        raise DataError(f"`generate` needs an output named {LOGITS!r}, and the outputs are {listing(others)}")
    logits: Array = outputs[LOGITS if LOGITS in outputs else others[0]]
    return logits[:, -1].copy() if getattr(logits, "ndim", 0) == 3 else logits  # A view would keep all of them.
