"""Runs one batch of texts on a decoder, a token at a time. A benchmark runs this where the model is."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_shape
from orchestrator.runtimes.decoding.decoder import Decoder
from orchestrator.tensors.plain.token_inputs import CACHE_POSITIONS, IDS, MASK, POSITIONS, TYPES


@dataclass
class GrowingTexts:
    decoder: Decoder
    uses_cache: bool
    required: Collection[str]  # The data that the model can't do without.
    width: int  # The prompts' columns. The rest of each array is room for the answers.
    ids: Array
    mask: Array
    positions: Array

    def slice_data(self, start: int, end: int) -> Values:
        made = {IDS: self.ids[:, start:end], MASK: self.mask[:, :end], POSITIONS: self.positions[:, start:end]}
        if TYPES in self.required:  # GPT-2's modules take them, and would add their embedding.
            made[TYPES] = np.zeros_like(made[IDS])
        if CACHE_POSITIONS in self.required:
            made[CACHE_POSITIONS] = np.arange(start, end)
        return made

    def compute_logits(self, step: int, to_inputs: Callable[[Values], Values]) -> Array:
        """Steps come in order, from 0, with `extend` between them."""
        end = self.width + step
        start = end - 1 if step and self.uses_cache else 0
        if not start:
            self.decoder.start(*self.ids.shape)
        logits = self.decoder.step(to_inputs(self.slice_data(start, end)))
        if not step:
            self._require_logits(logits)
        return logits

    def extend(self, step: int, tokens: Array) -> None:
        self.ids[:, self.width + step] = tokens

    def _require_logits(self, logits: Array) -> None:
        shape: tuple[int, ...] = getattr(logits, "shape", ())
        if len(shape) != 2 or shape[0] != len(self.ids) or shape[1] < 2 or dtypes.kind_of(logits.dtype) == "str":
            raise DataError(f"`generate` needs a score for each token of the vocabulary, and got {format_shape(shape)}")
