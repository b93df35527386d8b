"""A graph's cache is a set of inputs, each filled from an output of the call before. Their names pair them."""

import dataclasses
import re
from collections.abc import Collection, Sequence

import numpy as np

from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.runtimes.decoding.configs import GENAI_CONFIG
from orchestrator.tensors.plain.signature import Signature, TensorInfo
from orchestrator.tensors.plain.token_inputs import IDS

_KEYS_AND_VALUES = "past_key_values."
# How the name of an input starts → how that of its output does.
_OUTPUT_PREFIXES = {
    _KEYS_AND_VALUES: "present.",
    "past.": "present.",  # onnxruntime-genai
    **{f"past_{kind}.": f"present_{kind}." for kind in ("conv", "ssm", "recurrent")},  # transformers.js
    "cache_params.past.": "cache_params.present.",  # optimum-intel
}
_OF_A_STATE = re.compile("conv|ssm|recurrent")  # A state keeps its size, where keys and values grow.
_WINDOW = re.compile(r"a window of (\d+)")  # Such an axis keeps its size, and holds the latest tokens.
_BRANCH = "use_cache_branch"  # A merged graph has one branch for the first call, and one for the others.
_BEAMS = "beam_idx"  # A stateful OpenVINO model keeps the cache inside, and reorders it by this.
_OF_AN_ENCODER = ("encoder_hidden_states", "encoder_outputs", "encoder_attention_mask")
AFTER_AN_ENCODER = "decoder_input_ids"
OF_THE_ENCODER = ".encoder."  # This part of a cache is made once, from the encoder's states.
_ONLY_WHOLE = "give `model: {encoder: …, decoder: …}` or the checkpoint, and test it with `generate`"


class CachePorts:
    def __init__(self, signature: Signature) -> None:
        inputs = {info.name: info for info in signature or () if info.required}
        reads_tokens = IDS in inputs or any(name.startswith(_KEYS_AND_VALUES) for name in inputs)
        self.fed_by = {name: output for name in inputs if reads_tokens and (output := _name_output(name))}
        self._past = [inputs[name] for name in self.fed_by]
        self._branch = inputs.get(_BRANCH) if self._past else None
        self._beams = inputs.get(_BEAMS)
        self.names = frozenset(info.name for info in (*self._past, self._branch, self._beams) if info)
        self.has_branch = self._branch is not None
        self.is_inside = self._beams is not None and not self._past
        self.has_window = any(_WINDOW.search(str(info.shape)) for info in self._past)
        self.keeps_padding = self.has_window or any(map(_OF_A_STATE.search, self.fed_by))
        self._of_an_encoder = [name for name in inputs if name in _OF_AN_ENCODER or OF_THE_ENCODER in name]
        self._of_an_encoder += [info.name for info in signature or () if info.name == AFTER_AN_ENCODER]

    @staticmethod
    def is_output(name: str) -> bool:
        return name.startswith(tuple(_OUTPUT_PREFIXES.values()))

    def require_no_encoder(self) -> None:
        if self._of_an_encoder:
            raise DataError(f"it takes {self._of_an_encoder[0]!r}, as an encoder-decoder does; {_ONLY_WHOLE}")

    def make_first_inputs(self, rows: int) -> Values:
        return {info.name: _make_empty(info, rows) for info in self._past} | self._make_switches(rows, is_later=False)

    def make_later_inputs(self, rows: int, outputs: Values) -> Values:
        try:
            return {x: outputs[source] for x, source in self.fed_by.items()} | self._make_switches(rows, is_later=True)
        except KeyError as error:
            raise DataError(f"it takes a cache, and has no output {error} to fill it from") from None

    def _make_switches(self, rows: int, *, is_later: bool) -> Values:
        inputs = {}
        if self._branch:
            inputs[_BRANCH] = np.full(() if self._branch.shape == () else 1, is_later, self._branch.dtype or bool)
        if self._beams:
            inputs[_BEAMS] = np.arange(rows, dtype=self._beams.dtype or np.int32)
        return inputs

    def require_all_fed_back(self, outputs: Values) -> None:
        """A part of the cache that no input takes back would be forgotten at each step."""
        given = {name for name in outputs if name.startswith("present") or self.is_output(name)}
        if self._past and (lost := given - set(self.fed_by.values())):
            raise DataError(
                f"its output {min(lost)!r} goes to no input, so each step would forget it; name such a pair like "
                "'past.0.conv' and 'present.0.conv', or set `kv_cache: false`"
            )


def settle_head_size(signature: Sequence[TensorInfo], size: int) -> list[TensorInfo]:
    """Return the signature with this size on the last axis of each cache that leaves it open."""
    return [
        dataclasses.replace(info, shape=(*info.shape[:-1], size)) if info.shape and _lacks_head_size(info) else info
        for info in signature
    ]


def settle_window(signature: Sequence[TensorInfo], layers: Collection[object], size: int) -> list[TensorInfo]:
    """Return the signature with room for so many tokens in the cache of these layers."""
    names = {f"{_KEYS_AND_VALUES}{layer}.{part}" for layer in layers for part in ("key", "value")}
    return [
        dataclasses.replace(info, shape=(*info.shape[:-2], f"a window of {size}", info.shape[-1]))
        if info.name in names and info.shape and len(info.shape) == 4 and not isinstance(info.shape[2], int)
        else info
        for info in signature
    ]


def _name_output(name: str) -> str | None:
    return next((new + name[len(old) :] for old, new in _OUTPUT_PREFIXES.items() if name.startswith(old)), None)


def _lacks_head_size(info: TensorInfo) -> bool:
    """onnxruntime-genai writes a cache as [texts, heads, tokens, head size], and fixes only the heads."""
    is_fixed = [isinstance(size, int) for size in (info.shape or ())[1:]]
    return _name_output(info.name) is not None and is_fixed == [True, False, False]


def _make_empty(info: TensorInfo, rows: int) -> Array:
    """Make a cache of no tokens, or a state of zeros. One axis counts texts, and in a cache one other counts tokens."""
    shape = info.shape or ()
    texts = next((axis for axis, size in enumerate(shape) if "batch" in str(size)), 0)
    open_axes = sum(not isinstance(size, int) for axis, size in enumerate(shape) if axis != texts)
    if _lacks_head_size(info):
        why = f"the size of a head is unknown; put the {GENAI_CONFIG} of its export beside the model"
    elif len(shape) < 2 or open_axes > 1:
        why = "which axis counts tokens is unknown"
    elif re.search("head|block", str(shape[texts])):
        why = "its first axis counts heads or pages, not texts; export it again with a plain cache"
    elif not (open_axes or _OF_A_STATE.search(info.name) or OF_THE_ENCODER in info.name):
        why = "a fixed length isn't supported"
    else:
        sizes = [rows if axis == texts else _settle_size(size) for axis, size in enumerate(shape)]
        return np.zeros(sizes, info.dtype or np.float32)
    raise DataError(f"an empty cache can't be supplied for {info}: {why}")


def _settle_size(size: object) -> int:
    if window := _WINDOW.fullmatch(str(size)):
        return int(window[1])
    return size if isinstance(size, int) else 0
