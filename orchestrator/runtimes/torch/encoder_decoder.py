"""An encoder-decoder checkpoint runs with transformers' own cache. For `locate`, each part can also run by itself."""

import copy
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import CaseError
from orchestrator.common.part_names import DECODER, ENCODER, WITH_PAST
from orchestrator.runtimes.decoding.cache_ports import AFTER_AN_ENCODER
from orchestrator.runtimes.decoding.decoder import LOGITS, Decoder
from orchestrator.runtimes.decoding.part_graph import LAST_STATE, STATES, STATES_MASK
from orchestrator.runtimes.torch.module_runtime import TorchModule
from orchestrator.tensors.plain.signature import TensorInfo
from orchestrator.tensors.plain.token_inputs import IDS, MASK

if TYPE_CHECKING:
    from orchestrator.runtimes.torch.transformers import Transformers

STEP_ARGUMENTS = frozenset({AFTER_AN_ENCODER, "encoder_outputs"})
_LAYER_COUNTS = "num_decoder_layers", "decoder_layers", "num_hidden_layers"


def _bind_encoder(whole: "Transformers", inputs: Values) -> Callable[[], Any]:
    own = copy.copy(whole)
    own._module = whole._module.get_encoder()
    own._parameters = inspect.signature(own._module.forward).parameters
    return own._bind_known(inputs, {})


def _bind_step(whole: "Transformers", ids: Array, encoded: Any, mask: Array | None, cache: Any) -> Callable[[], Any]:
    inputs = {AFTER_AN_ENCODER: ids.copy()} | ({} if mask is None else {MASK: mask})
    return whole._bind_known(inputs, {"encoder_outputs": encoded, whole._cache_name: cache, "use_cache": True})


class CheckpointDecoder(Decoder):
    def __init__(self, runtime: "Transformers") -> None:
        self._runtime, self.has_cache = runtime, bool(runtime._cache_name)

    def encode(self, inputs: Values, mask: Array | None) -> None:
        self._encoded, self._mask = _bind_encoder(self._runtime, inputs)(), mask

    def start(self, rows: int, length: int) -> None:
        self._cache, self._has_stepped = None, False

    def step(self, inputs: Values) -> Array:
        if self._has_stepped and self._cache is None:
            raise CaseError("run", "the model takes a cache and returns none; set `kv_cache: false`")
        outputs = _bind_step(self._runtime, inputs[IDS], self._encoded, self._mask, self._cache)()
        self._cache, self._has_stepped = getattr(outputs, self._runtime._cache_name, None), True
        return dtypes.to_numpy(outputs.logits[:, -1].clone())


class _Part(TorchModule):
    """It takes and gives what Optimum's graph of one part would, and shares the whole's module."""

    def __init__(self, whole: "Transformers") -> None:
        vars(self).update(vars(whole))
        self._whole = whole
        self._load()


class EncoderPart(_Part):
    def _load(self) -> None:
        self.signature, self.output_names = None, [LAST_STATE]

    def bind(self, inputs: Values) -> Callable[[], Any]:
        encode = _bind_encoder(self._whole, inputs)
        return lambda: {LAST_STATE: encode()[0]}


class DecoderPart(_Part):
    def _load(self) -> None:
        config = getattr(self._module.config, DECODER, None) or self._module.config
        layers = next(filter(None, (getattr(config, key, None) for key in _LAYER_COUNTS)), 0)
        self._places = [
            f"{layer}.{attention}.{kind}"
            for layer in range(layers)
            for attention in ("decoder", "encoder")
            for kind in ("key", "value")
        ]
        self.signature = [TensorInfo(IDS), TensorInfo(STATES, self._find_float_dtype()), TensorInfo(STATES_MASK)]
        self.output_names = [LOGITS, *(f"present.{place}" for place in self._places)]

    def _build_cache(self, inputs: Values) -> Any:
        return None

    def bind(self, inputs: Values) -> Callable[[], Any]:
        encoded = self._whole.framework().modeling_outputs.BaseModelOutput(self.to_torch(inputs[STATES]))
        step = _bind_step(self._whole, inputs[IDS], encoded, inputs[STATES_MASK], self._build_cache(inputs))

        def call() -> Values:
            outputs = step()
            cache = getattr(outputs, self._whole._cache_name)
            layers = zip(cache.self_attention_cache.layers, cache.cross_attention_cache.layers)
            tensors = [tensor for pair in layers for layer in pair for tensor in (layer.keys, layer.values)]
            return dict(zip(self.output_names, [outputs.logits, *tensors]))

        return call


class DecoderWithPastPart(DecoderPart):
    def _load(self) -> None:
        super()._load()
        self._past = [TensorInfo(f"past_key_values.{place}", self._find_float_dtype()) for place in self._places]
        self.signature = [*(self.signature or ()), *self._past]

    def _build_cache(self, inputs: Values) -> Any:
        transformers, past = self._whole.framework(), [self.to_torch(inputs[info.name]) for info in self._past]
        halves = transformers.DynamicCache(), transformers.DynamicCache()
        for at in range(0, len(past), 2):
            halves[at // 2 % 2].update(*past[at : at + 2], at // 4)
        return transformers.EncoderDecoderCache(*halves)


PART_RUNTIMES: dict[str, Callable[["Transformers"], TorchModule]] = {
    ENCODER: EncoderPart,
    DECODER: DecoderPart,
    WITH_PAST: DecoderWithPastPart,
}
