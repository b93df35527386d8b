"""This decoder drives an encoder-decoder that was exported as two or three graphs."""

from typing import TYPE_CHECKING

import numpy as np

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.part_names import ENCODER
from orchestrator.runtimes.decoding.cache_ports import OF_THE_ENCODER
from orchestrator.runtimes.decoding.decoder import Decoder
from orchestrator.runtimes.decoding.part_graph import (
    LAST_STATE,
    STATES,
    STATES_MASK,
    DecoderGraph,
    PartsMisfitError,
    choose_main_output,
)

if TYPE_CHECKING:
    from orchestrator.runtimes.base import Runtime


class PartsDecoder(Decoder):
    """With no `later` graph it must be started anew for each step. The graphs may be of different models."""

    def __init__(self, encoder: "Runtime", first: DecoderGraph, later: DecoderGraph | None) -> None:
        if any(info.name in (STATES, STATES_MASK) or OF_THE_ENCODER in info.name for info in encoder.signature or ()):
            raise PartsMisfitError(f"`{ENCODER}` is a decoder, since it takes what an encoder gives")
        _require_decoders_to_fit(first, later)
        self.states = choose_main_output(ENCODER, encoder.output_names, LAST_STATE)
        self._encoder = encoder.open_lane([x for x in encoder.output_names if x in (self.states, STATES_MASK)])
        self._graphs = [first, later] if later else [first]
        self._lanes = [x.runtime.open_lane([x.logits, *(x.presents if later else ())]) for x in self._graphs]
        if first.cache.is_inside:
            self._lanes[-1] = self._lanes[0]
        self.has_cache, self.uses_cache = bool(later or first.presents), later is not None
        self.encoded: Values = {}
        self.known: Values = {}  # The latest step took its inputs from these.

    def encode(self, inputs: Values, mask: Array | None) -> None:
        outputs = self._encoder.infer(inputs)
        states, mask = outputs[self.states], outputs.get(STATES_MASK, mask)
        self.encoded = {STATES: states, STATES_MASK: np.ones(states.shape[:2], np.int64) if mask is None else mask}

    def start(self, rows: int, length: int) -> None:
        self._lanes[0].reset_state()
        self._steps = 0
        self._presents: Values = {}

    def step(self, inputs: Values) -> Array:
        turn = min(self._steps, len(self._graphs) - 1)
        graph = self._graphs[turn]
        self.known = {**self.encoded, **self._presents, **inputs}
        fed = graph.build_inputs(self.known)
        if self._steps <= turn and (misfit := graph.find_misfit(fed)):
            raise misfit
        outputs = self._lanes[turn].infer(fed)
        if self.uses_cache:
            self._presents.update((name, outputs[name]) for name in graph.presents)
        logits: Array = outputs[graph.logits]
        if not turn:
            self._width = logits.shape[-1]
        elif logits.shape[-1] != self._width:
            counts = f"{self._width:,} tokens at the first step, and `{graph.part}` {logits.shape[-1]:,} at the next"
            raise PartsMisfitError(f"it scores {counts}")
        self._steps += 1
        return logits[:, -1].copy() if logits.ndim == 3 else logits  # A view would keep all of them.


def _require_decoders_to_fit(first: DecoderGraph, later: DecoderGraph | None) -> None:
    if first.cache.fed_by and not first.cache.has_branch and not first.takes(STATES):
        raise PartsMisfitError(f"`{first.part}` needs a cache to start from, as a `decoder_with_past` does")
    if not first.takes(STATES):
        raise PartsMisfitError(f"`{first.part}` takes no {STATES!r}, so nothing would read the encoder")
    if later is None:
        return
    if not later.cache.names:
        raise PartsMisfitError(f"`{later.part}` takes no cache")
    taken = set(later.cache.fed_by.values())
    if lacking := taken.difference(first.presents):
        raise PartsMisfitError(f"`{later.part}` takes back {min(lacking)!r}, which `{first.part}` doesn't give")
    made_again = {name for name in first.presents if OF_THE_ENCODER in name and later.takes(STATES)}
    if lost := {*first.presents, *later.presents} - taken - made_again:
        raise PartsMisfitError(f"no input of `{later.part}` takes back {min(lost)!r}")
    if stale := {name for name in taken if OF_THE_ENCODER not in name}.difference(later.presents):
        raise PartsMisfitError(f"`{later.part}` takes a cache, and has no output {min(stale)!r} to fill it from")
