"""The decoding loop asks a runtime for a `Decoder`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array, Values
from orchestrator.tensors.plain.signature import TensorInfo

LOGITS = "logits"


class Limits(NamedTuple):
    """These are a language model's limits, as far as they are known."""

    context: int | None = None  # The most tokens in one text.
    vocabulary: int | None = None  # The ids lie below this.
    by_input: Mapping[str, int] = {}  # An input of another name → what its values lie below.
    counts_tokens: bool = False  # It reduces the mask to a count, and so would read padding on the left as text.


def describe_token_inputs(names: list[str]) -> list[TensorInfo]:
    """Describe a language model's inputs, of which only the ids are required."""
    return [TensorInfo(name, np.dtype(np.int64), (None, None), "tensor", name == "input_ids") for name in names]


class Decoder(ABC):
    """A decoder continues one batch of texts at a time, with a cache of its own."""

    has_cache: bool = True  # Otherwise it is started anew for each step, and given the whole texts.
    passes_padding_on: bool = True  # Otherwise the model never sees any.

    def encode(self, inputs: Values, mask: Array | None) -> None:
        """Run the encoder, if the runtime `has_an_encoder`. What it gives holds until the next such call."""
        raise NotImplementedError

    @abstractmethod
    def start(self, rows: int, length: int) -> None:
        """Empty the cache, for so many texts. With their padding, they will reach `length` tokens at most."""

    @abstractmethod
    def step(self, inputs: Values) -> Array:
        """Return the logits that follow each text's last token, as [rows, vocabulary].

        `input_ids` and `position_ids` are those of the new tokens. `attention_mask` covers the cached ones too.
        """
