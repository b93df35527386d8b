"""The decoding loop asks a runtime for a `Decoder`. `GraphDecoder` serves for any graph in Optimum's names."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import listing
from orchestrator.tensors.plain.signature import Signature, TensorInfo

LOGITS = "logits"
_PAST, _PRESENT = "past_key_values.", "present."
_BRANCH = "use_cache_branch"  # A merged graph has one branch for the first call, and one for the others.
_BEAMS = "beam_idx"  # A stateful OpenVINO model keeps the cache inside, and reorders it by this.
_OF_AN_ENCODER = ("encoder_hidden_states", "encoder_outputs", "encoder_attention_mask", "decoder_input_ids")
NO_ENCODER_DECODERS = "this is an encoder-decoder model, and only decoders are supported"


class Limits(NamedTuple):
    """These are a language model's limits, as far as they are known."""

    context: int | None = None  # The most tokens in one text.
    vocabulary: int | None = None  # The ids lie below this.
    by_input: Mapping[str, int] = {}  # An input of another name → what its values lie below.


def describe_token_inputs(names: list[str]) -> list[TensorInfo]:
    """Describe a language model's inputs, of which only the ids are required."""
    return [TensorInfo(name, np.dtype(np.int64), (None, None), "tensor", name == "input_ids") for name in names]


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
        self._cache = self._ports.make_first_inputs(rows)

    def step(self, inputs: Values) -> Array:
        outputs = self._infer(inputs | self._cache)
        self._cache = self._ports.make_next_inputs(self._cache, outputs)
        return take_last_logits(outputs)


def take_last_logits(outputs: Values) -> Array:
    others = [name for name in outputs if not CachePorts.is_output(name)]
    if LOGITS not in outputs and len(others) != 1:
        raise DataError(f"`generate` needs an output named {LOGITS!r}, and the outputs are {listing(others)}")
    logits: Array = outputs[LOGITS if LOGITS in outputs else others[0]]
    return logits[:, -1].copy() if getattr(logits, "ndim", 0) == 3 else logits  # A view would keep all of them.


class CachePorts:
    def __init__(self, signature: Signature) -> None:
        inputs = {info.name: info for info in signature or () if info.required}
        self._past = [info for name, info in inputs.items() if name.startswith(_PAST)]
        self._branch = inputs.get(_BRANCH) if self._past else None
        self._beams = inputs.get(_BEAMS)
        self.names = frozenset(info.name for info in (*self._past, self._branch, self._beams) if info)
        self.is_inside = self._beams is not None and not self._past
        self._of_an_encoder = [name for name in inputs if name in _OF_AN_ENCODER or ".encoder." in name]
        self._fed_by = {info.name: _PRESENT + info.name.removeprefix(_PAST) for info in self._past}

    @staticmethod
    def is_output(name: str) -> bool:
        return name.startswith(_PRESENT)

    def require_no_encoder(self) -> None:
        if self._of_an_encoder:
            raise DataError(f"it takes {self._of_an_encoder[0]!r}: {NO_ENCODER_DECODERS}")

    def make_first_inputs(self, rows: int) -> Values:
        inputs = {info.name: _make_empty(info, rows) for info in self._past}
        if self._branch:
            inputs[_BRANCH] = np.zeros(() if self._branch.shape == () else 1, self._branch.dtype or bool)
        if self._beams:
            inputs[_BEAMS] = np.arange(rows, dtype=self._beams.dtype or np.int32)
        return inputs

    def make_next_inputs(self, before: Values, outputs: Values) -> Values:
        try:
            inputs = before | {name: outputs[source] for name, source in self._fed_by.items()}
        except KeyError as error:
            raise DataError(f"it takes a cache, and has no output {error} to fill it from") from None
        if self._branch:
            inputs[_BRANCH] = np.ones_like(before[_BRANCH])
        return inputs


def _make_empty(info: TensorInfo, rows: int) -> Array:
    """Make a cache of no tokens. The first axis counts texts, and the one other that is open counts tokens."""
    sizes = (info.shape or ())[1:]
    open_axes = sum(not isinstance(size, int) for size in sizes)
    if open_axes != 1:
        why = "which axis counts tokens is unknown" if open_axes or not sizes else "a fixed length isn't supported"
        raise DataError(f"an empty cache can't be supplied for {info}: {why}")
    return np.zeros((rows, *(size if isinstance(size, int) else 0 for size in sizes)), info.dtype or np.float32)
