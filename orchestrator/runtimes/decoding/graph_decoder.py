"""These decoders drive a graph whose cache is among its inputs and outputs."""

from collections.abc import Callable

import numpy as np

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import listing
from orchestrator.runtimes.decoding.cache_ports import CachePorts
from orchestrator.runtimes.decoding.decoder import LOGITS, Decoder
from orchestrator.tensors.plain.signature import Signature
from orchestrator.tensors.plain.token_inputs import IDS, KEPT_LOGITS, MASK, POSITIONS, TYPES


class GraphDecoder(Decoder):
    """This decoder hands each call's `present.*` to the next as `past_key_values.*`."""

    def __init__(self, infer: Callable[[Values], Values], signature: Signature, reset: Callable[[], None]) -> None:
        self._infer, self._ports, self._reset = infer, CachePorts(signature), reset
        self.has_cache = bool(self._ports.names)
        self._cache: Values = {}
        self._last_outputs: Values | None = None

    def start(self, rows: int, length: int) -> None:
        self._reset()
        self._rows, self._cache, self._last_outputs = rows, self._ports.make_first_inputs(rows), None

    def step(self, inputs: Values) -> Array:
        logits = self._call(inputs)
        return logits[:, -1].copy() if getattr(logits, "ndim", 0) == 3 else logits  # A view would keep all of them.

    def _call(self, inputs: Values) -> Array:
        if self._last_outputs is not None:
            self._ports.require_all_fed_back(self._last_outputs)
            self._cache = self._ports.make_later_inputs(self._rows, self._last_outputs)
        outputs = self._infer(inputs | self._cache)
        name = name_logits(outputs)
        self._last_outputs = {key: value for key, value in outputs.items() if key != name}
        logits: Array = outputs[name]
        return logits


class RightPaddingDecoder(GraphDecoder):
    """GroupQueryAttention takes a count for each text, so its prompts must be padded on the right.

    It writes each later token to the end of its own text, and so a later mask serves as it is.
    """

    def step(self, inputs: Values) -> Array:
        if self._last_outputs is not None or MASK not in inputs or inputs[MASK].all():
            return super().step(inputs)
        rows, width = inputs[MASK].shape
        lengths, each_row = inputs[MASK].sum(axis=1).astype(int), np.arange(rows)
        columns = (np.arange(width) - lengths[:, None]) % width
        moved = {x: inputs[x][..., each_row[:, None], columns] for x in (IDS, MASK, POSITIONS, TYPES) if x in inputs}
        all_logits = {name: np.zeros_like(inputs[name]) for name in KEPT_LOGITS if name in inputs}
        logits = self._call(inputs | {name: np.ascontiguousarray(x) for name, x in moved.items()} | all_logits)
        return np.asarray(logits[each_row, lengths - 1])


def name_logits(outputs: Values) -> str:
    others = [name for name in outputs if not CachePorts.is_output(name)]
    if LOGITS not in outputs and len(others) != 1:
        raise DataError(f"`generate` needs an output named {LOGITS!r}, and the outputs are {listing(others)}")
    return LOGITS if LOGITS in outputs else others[0]
