"""Some decoders can't skip padding on the left, such as those with a recurrent state. They are never shown any."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array, Values
from orchestrator.runtimes.decoding.decoder import Decoder
from orchestrator.tensors.plain.token_inputs import CACHE_POSITIONS, IDS, MASK, POSITIONS, TYPES


class _Group(NamedTuple):
    rows: Array
    padding: int  # The columns before its first token.
    decoder: Decoder


class UnpaddedDecoder(Decoder):
    """This decoder runs the texts of each length together, and apart from the others."""

    passes_padding_on = False

    def __init__(self, make_decoder: Callable[[], Decoder]) -> None:
        self._make_decoder, self._decoders = make_decoder, [make_decoder()]
        self.has_cache = self._decoders[0].has_cache

    def start(self, rows: int, length: int) -> None:
        self._rows, self._length = rows, length
        self._groups: list[_Group] = []

    def step(self, inputs: Values) -> Array:
        is_first = not self._groups
        if is_first:
            self._start_groups((inputs[MASK] == 0).sum(axis=1) if MASK in inputs else np.zeros(self._rows, int))
        parts = [group.decoder.step(self._select(inputs, group, is_first)) for group in self._groups]
        order = np.concatenate([group.rows for group in self._groups]).argsort()
        return np.concatenate(parts)[order]

    def _start_groups(self, paddings: Array) -> None:
        distinct = np.unique(paddings).tolist()
        self._decoders += [self._make_decoder() for _ in distinct[len(self._decoders) :]]
        for padding, decoder in zip(distinct, self._decoders):
            self._groups.append(group := _Group(np.flatnonzero(paddings == padding), padding, decoder))
            decoder.start(len(group.rows), self._length - padding)

    def _select(self, inputs: Values, group: _Group, is_first: bool) -> Values:
        selected, first_column = dict(inputs), group.padding if is_first else 0
        for name, value in inputs.items():
            if name in (IDS, POSITIONS, TYPES, MASK):
                columns = value[..., group.rows, group.padding if name == MASK else first_column :]
                selected[name] = np.ascontiguousarray(columns)
            elif name == CACHE_POSITIONS:
                selected[name] = value[first_column:] - group.padding
            elif getattr(value, "shape", ())[:1] == (self._rows,):
                selected[name] = value[group.rows]
        return selected
