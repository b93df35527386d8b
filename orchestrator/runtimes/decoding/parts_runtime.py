"""The loaded parts of an encoder-decoder are joined into one runtime, in the process where they run.

Each part is loaded as any other model, so builds, the hub, far ends and the worker's cache need nothing new. A
checkpoint runs with its own cache instead, so that a reference shares no wiring with the export.
"""

from collections.abc import Mapping

import numpy as np

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.part_names import DECODER, ENCODER, WITH_PAST
from orchestrator.runtimes.base import ProfiledLayer, Request, Runtime
from orchestrator.runtimes.decoding.cache_ports import AFTER_AN_ENCODER, CachePorts
from orchestrator.runtimes.decoding.decoder import LOGITS, Limits
from orchestrator.runtimes.decoding.part_graph import DecoderGraph
from orchestrator.runtimes.decoding.parts_decoder import PartsDecoder
from orchestrator.tensors.plain.token_inputs import IDS, MASK, POSITIONS


def open_decoder_graphs(parts: Mapping[str, Runtime]) -> tuple[DecoderGraph, DecoderGraph | None]:
    """Return the graph for an answer's first step and, if there is a cache, the one for the others."""
    later = WITH_PAST if WITH_PAST in parts else DECODER if CachePorts(parts[DECODER].signature).names else None
    first = DecoderGraph(DECODER, parts[DECODER], is_later=False)
    return first, DecoderGraph(later, parts[later], is_later=True) if later else None


class PartsRuntime(Runtime):
    """It takes what its encoder takes. One call runs that, and the decoder on `decoder_input_ids`."""

    has_an_encoder, keeps_state, may_reuse_outputs = True, False, False

    def __init__(self, request: Request, parts: dict[str, Runtime]) -> None:
        super().__init__(request)
        self._parts, self._graphs = parts, open_decoder_graphs(parts)
        self.new_decoder()  # It refuses parts that don't fit.
        self.signature, self.device = parts[ENCODER].signature, parts[ENCODER].device
        self.widens_float16 = any(part.widens_float16 for part in parts.values())
        precisions = {name: part.precision for name, part in parts.items()}
        are_alike = len(set(precisions.values())) == 1
        self.precision = precisions[ENCODER] if are_alike else ", ".join(f"{x} in {y}" for x, y in precisions.items())

    def new_decoder(self) -> PartsDecoder:
        return PartsDecoder(self._parts[ENCODER], *self._graphs)

    def read_limits_of_parts(self) -> tuple[Limits, Limits]:
        return self._parts[ENCODER].read_token_limits(), self._parts[DECODER].read_token_limits()

    def infer(self, inputs: Values) -> Values:
        decoder = self._encode(inputs)
        return {LOGITS: decoder.step(describe_tokens(inputs[AFTER_AN_ENCODER], 0))}

    def _encode(self, inputs: Values) -> PartsDecoder:
        decoder = self.new_decoder()
        decoder.encode(_drop_start(inputs), inputs.get(MASK))
        decoder.start(*inputs[AFTER_AN_ENCODER].shape)
        return decoder

    def profile(self, inputs: Values, runs: int) -> list[list[ProfiledLayer]]:
        """Each run has the encoder, the first step and one later step."""
        decoder, start = self._encode(inputs), inputs[AFTER_AN_ENCODER]
        calls = {ENCODER: (self._parts[ENCODER], _drop_start(inputs))}
        steps = {DECODER: (start, 0), WITH_PAST: (np.hstack([start, start[:, -1:]]), start.shape[1])}
        for graph, (name, tokens) in zip(filter(None, self._graphs), steps.items()):
            decoder.step(describe_tokens(*tokens))
            calls[name] = graph.runtime, graph.build_inputs(decoder.known)
        timed = {name: runtime.profile(fed, runs) or [] for name, (runtime, fed) in calls.items()}
        return [
            [layer._replace(name=f"{name}: {layer.name}") for name, layers in zip(timed, run) for layer in layers]
            for run in zip(*timed.values())
        ]


def _drop_start(inputs: Values) -> Values:
    return {name: value for name, value in inputs.items() if name != AFTER_AN_ENCODER}


def describe_tokens(ids: Array, cached: int) -> Values:
    """Return a step's data for texts with no padding, of whose tokens so many are in the cache."""
    mask = np.ones_like(ids)
    return {IDS: ids[:, cached:], MASK: mask, POSITIONS: mask.cumsum(axis=1)[:, cached:] - 1}
