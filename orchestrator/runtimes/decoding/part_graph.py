"""One part of an encoder-decoder takes what it needs, by Optimum's names, from all that is known at a step."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import CaseError, DataError
from orchestrator.common.wording import listing
from orchestrator.runtimes.decoding.cache_ports import AFTER_AN_ENCODER, OF_THE_ENCODER, CachePorts
from orchestrator.runtimes.decoding.decoder import LOGITS
from orchestrator.tensors.plain.signature import TensorInfo
from orchestrator.tensors.plain.token_inputs import CACHE_POSITIONS, IDS, MASK, POSITIONS

if TYPE_CHECKING:
    from orchestrator.runtimes.base import Runtime

STATES, STATES_MASK, LAST_STATE = "encoder_hidden_states", "encoder_attention_mask", "last_hidden_state"
_KNOWN = IDS, MASK, POSITIONS, CACHE_POSITIONS, STATES, STATES_MASK
_OTHER_NAMES = {AFTER_AN_ENCODER: IDS, "decoder_attention_mask": MASK, "encoder_outputs": STATES}
_FIXED_SIZES = "a fixed batch must be the dataset's `batch`, and a fixed length that of `start`, with `kv_cache` on"
_ONLY_FOR_LOOKING = re.compile(r"attentions|hidden_states\.\d")  # They may be far larger than all the rest.


class PartsMisfitError(CaseError):
    def __init__(self, why: str) -> None:
        advice = "take them all from one export of one checkpoint, each under its own key"
        super().__init__("load", f"its parts don't fit each other: {why}; {advice}")


def choose_main_output(part: str, outputs: Sequence[str], usual: str) -> str:
    others = [x for x in outputs if not (CachePorts.is_output(x) or _ONLY_FOR_LOOKING.search(x) or x == STATES_MASK)]
    if usual not in others and (len(others) != 1 or others[0] in (LOGITS, LAST_STATE)):
        raise PartsMisfitError(f"`{part}` should give {usual!r}, and gives {listing(outputs, 3)}")
    return usual if usual in others else others[0]


class DecoderGraph:
    """It makes an answer's first step, or with `is_later` each of the others. A merged graph can do either."""

    def __init__(self, part: str, runtime: "Runtime", *, is_later: bool) -> None:
        self.part, self.runtime, self._is_later = part, runtime, is_later
        self.cache = CachePorts(runtime.signature)
        self._inputs = [info for info in runtime.signature or () if info.required]
        self._sources = self._map_sources([info.name for info in self._inputs if info.name not in self.cache.names])
        self.logits = choose_main_output(part, runtime.output_names, LOGITS)
        # Later steps give only stand-ins for what the first made of the encoder's states.
        presents = filter(CachePorts.is_output, runtime.output_names)
        self.presents = [name for name in presents if not (is_later and OF_THE_ENCODER in name)]

    def _map_sources(self, names: list[str]) -> dict[str, str]:
        sources = {name: _OTHER_NAMES.get(name, name) for name in names}
        if MASK in names and STATES_MASK not in names:
            if AFTER_AN_ENCODER not in names and (STATES in sources.values() or self._is_later):
                raise CaseError(
                    "load",
                    f"`{self.part}` takes {MASK!r}, which may be its own or the encoder's; "
                    f"name it 'decoder_attention_mask' or {STATES_MASK!r}",
                )
            sources[MASK] = STATES_MASK
        if IDS not in sources.values():
            raise PartsMisfitError(f"`{self.part}` takes no {IDS!r}")
        if unfed := [repr(name) for name, source in sources.items() if source not in _KNOWN]:
            raise PartsMisfitError(f"`{self.part}` takes {listing(unfed, 3)}, which no part gives")
        return sources

    def takes(self, source: str) -> bool:
        return source in self._sources.values()

    def build_inputs(self, known: Values) -> Values:
        """`known` has the new tokens, the encoder's states and, for a later step, the cache as it was given out."""
        rows, known = len(known[IDS]), known | {CACHE_POSITIONS: known[POSITIONS][0]}
        inputs = self.cache.make_later_inputs(rows, known) if self._is_later else self.cache.make_first_inputs(rows)
        inputs.update((name, known[source]) for name, source in self._sources.items())
        return {info.name: _convert(inputs[info.name], info) for info in self._inputs}

    def find_misfit(self, inputs: Values) -> CaseError | None:
        if not (misfits := [info for info in self._inputs if not info.accepts(inputs[info.name])]):
            return None
        of_the_ids = [info for info in misfits if self._sources.get(info.name) == IDS]
        info = (of_the_ids or misfits)[0]
        why = f"`{self.part}` takes {info}, and would get {TensorInfo.of(inputs[info.name]).type_text}"
        return DataError(f"{why}; {_FIXED_SIZES}") if of_the_ids else PartsMisfitError(why)


def _convert(value: Array, info: TensorInfo) -> Array:
    """Parts of different precisions may pass on floats of different widths."""
    if info.dtype is None or value.dtype == info.dtype:
        return np.ascontiguousarray(value)
    return dtypes.widen(value).astype(info.dtype)
