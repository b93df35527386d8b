"""A decoder's cache goes through inputs and outputs that have Optimum's names."""

import numpy as np

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.tensors.plain.signature import Signature, TensorInfo

_PAST, _PRESENT = "past_key_values.", "present."
_BRANCH = "use_cache_branch"  # A merged graph has one branch for the first call, and one for the others.
_BEAMS = "beam_idx"  # A stateful OpenVINO model keeps the cache inside, and reorders it by this.
_OF_AN_ENCODER = ("encoder_hidden_states", "encoder_outputs", "encoder_attention_mask", "decoder_input_ids")
NO_ENCODER_DECODERS = "this is an encoder-decoder model, and only decoders are supported"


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

    def empty(self, rows: int) -> Values:
        """Return the cache's inputs for the first call."""
        inputs = {info.name: _make_empty(info, rows) for info in self._past}
        if self._branch:
            inputs[_BRANCH] = np.zeros(() if self._branch.shape == () else 1, self._branch.dtype or bool)
        if self._beams:
            inputs[_BEAMS] = np.arange(rows, dtype=self._beams.dtype or np.int32)
        return inputs

    def after(self, before: Values, outputs: Values) -> Values:
        """Return the cache's inputs for the next call."""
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
