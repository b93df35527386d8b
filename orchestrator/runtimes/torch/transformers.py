"""This runtime runs a checkpoint of transformers, from a folder or a repository on the hub."""

import copy
import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import CaseError, UnavailableError, UsageError
from orchestrator.runtimes.base import defer_options
from orchestrator.runtimes.decoding.configs import CONFIG, read_context, read_limits_of_parts
from orchestrator.runtimes.decoding.decoder import Decoder, Limits, describe_token_inputs
from orchestrator.runtimes.decoding.unpadded import UnpaddedDecoder
from orchestrator.runtimes.torch import encoder_decoder
from orchestrator.runtimes.torch.checkpoint_loading import ADAPTER_CONFIG, load_checkpoint
from orchestrator.runtimes.torch.module_runtime import TorchModule
from orchestrator.tensors.plain.token_inputs import IDS, MASK, POSITIONS

if TYPE_CHECKING:
    from orchestrator.specs.models import ModelReference

_WEIGHTS, _SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
# The name depends on the model and the version. RWKV's `state` is left out, since it mixes up the texts of a batch.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
_NO_WEIGHTS = f"it has no {_WEIGHTS}, and weights in other formats are pickles, which are never loaded"


class Transformers(TorchModule):
    Options = defer_options("TransformersOptions")
    module = package = "transformers"
    also_loads = ()
    takes_only_tokens = True
    keeps_state = False

    @classmethod
    def framework(cls) -> Any:
        transformers = super().framework()
        TorchModule.framework()
        return transformers

    def _load(self) -> None:
        transformers, folder = self.framework(), Path(self.request.model)
        if not (folder / CONFIG).is_file():
            raise CaseError("load", f"runtime transformers needs a folder with a {CONFIG}, and {folder} is not one")
        if not any((folder / name).is_file() for name in (_WEIGHTS, _SHARD_INDEX)):
            raise CaseError("load", f"{folder}: {_NO_WEIGHTS}")
        transformers.logging.disable_progress_bar()
        options = self.request.options
        model, notes = load_checkpoint(
            transformers, folder, getattr(self._torch, options.dtype), options.unused_tensors
        )
        self.warnings += notes
        self._module = model.to(self._device).eval()
        self._parameters = inspect.signature(model.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._parameters), "")
        self._is_decoder = model.can_generate() and not model.config.is_encoder_decoder
        takes_steps = model.can_generate() and encoder_decoder.STEP_ARGUMENTS.issubset(self._parameters)
        self.has_an_encoder = bool(takes_steps and model.config.is_encoder_decoder)
        self._first_position = _find_first_position(model)
        self._read_forward()
        if self._is_decoder:  # GPT-2 would add the embedding of a tokenizer's `token_type_ids`.
            self.signature = describe_token_inputs([IDS, MASK, *[POSITIONS] * (POSITIONS in self._parameters)])

    def bind(self, inputs: Values) -> Callable[[], Any]:
        if not self._is_decoder:
            return super().bind(inputs)
        if POSITIONS not in inputs and MASK in inputs and (np.diff(inputs[MASK].astype(float)) > 0).any():
            inputs = inputs | {POSITIONS: (inputs[MASK].cumsum(axis=1) - 1).clip(min=0) + self._first_position}
        return self._copy_if_stateful()._bind_known(inputs, {"use_cache": False})

    def _bind_known(self, inputs: Values, settings: dict[str, Any]) -> Callable[[], Any]:
        """Bind a call with those of the arguments that the model has."""
        return self._bind_with(
            *({k: x for k, x in each.items() if k in self._parameters} for each in (inputs, settings))
        )

    @property
    def _keeps_state_in_layers(self) -> bool:
        """RecurrentGemma does, and it fills the cache that it is given, and returns none."""
        return hasattr(self._module.base_model, "_setup_cache")

    def _copy_if_stateful(self) -> "Transformers":
        """Return a runtime whose layers hold no other text's state. The weights are shared."""
        if not self._keeps_state_in_layers:
            return self
        own, model = copy.copy(self), self._module
        own._module = copy.deepcopy(model, {id(each): each for each in (*model.parameters(), *model.buffers())})
        return own

    def new_decoder(self) -> Decoder:
        if self.has_an_encoder:
            return encoder_decoder.CheckpointDecoder(self)
        if self._module.config.is_encoder_decoder:
            kind = type(self._module).__name__
            raise CaseError("load", f"its config calls it an encoder-decoder, and a {kind} can't answer as one")
        if "perm_mask" in self._parameters:
            raise CaseError("load", "XLNet predicts a token at a mask, and not after the last, so it can't `generate`")
        if not self._is_decoder:
            why = "".join(f"; {each}" for each in self.warnings)
            raise CaseError("load", f"`generate` needs a decoder, and this is a {type(self._module).__name__}{why}")
        if MASK in self._parameters and POSITIONS in self._parameters and not self._keeps_state_in_layers:
            return _TransformersDecoder(self)
        return UnpaddedDecoder(lambda: _TransformersDecoder(self))

    def read_token_limits(self) -> Limits:
        config = self._module.config.get_text_config()
        context = self.request.options.context or read_context(config.to_dict())
        return Limits(context and context - self._first_position, getattr(config, "vocab_size", None))

    def read_limits_of_parts(self) -> tuple[Limits, Limits]:
        encoder, decoder = read_limits_of_parts(self._module.config.to_dict())
        context = self.request.options.context
        vocabulary = getattr(self._module.get_output_embeddings(), "out_features", None)
        return encoder._replace(context=context or encoder.context), Limits(context or decoder.context, vocabulary)

    def open_part(self, part: str) -> TorchModule:
        return encoder_decoder.PART_RUNTIMES[part](self)

    @classmethod
    def fetch_repository(cls, fetch: Callable[[str], Path | None]) -> Path:
        if (config := fetch(CONFIG)) is None:
            raise CaseError("load", f"the repository has no {CONFIG}, so it isn't a checkpoint of transformers")
        fetch(ADAPTER_CONFIG)
        if fetch(_WEIGHTS) is None:
            if (index := fetch(_SHARD_INDEX)) is None:
                raise CaseError("load", f"{_NO_WEIGHTS}; for an export in it, name its file or folder, such as /onnx")
            for shard in sorted(set(json.loads(index.read_bytes())["weight_map"].values())):
                fetch(shard)
        return config.parent

    @classmethod
    def would_run(cls, model: "ModelReference", options: dict[str, Any], own_options: dict[str, Any] | None) -> bool:
        from orchestrator.runtimes.registry import choose_default_runtime  # A far end can't import this.

        try:
            return model.suffix is None or choose_default_runtime(model) == "transformers"
        except UsageError:  # A folder has no suffix to go by.
            return True

    @classmethod
    def devices(cls) -> list[str]:
        try:
            return super().devices()
        except UnavailableError:
            return []


class _TransformersDecoder(Decoder):
    def __init__(self, runtime: Transformers) -> None:
        self._shared = runtime
        self._cache_name = runtime._cache_name
        self.has_cache = bool(self._cache_name)
        rope = getattr(runtime._module.config.get_text_config(), "rope_parameters", None) or {}
        self._long_from = rope.get("original_max_position_embeddings") if rope.get("rope_type") == "longrope" else None

    def start(self, rows: int, length: int) -> None:
        runtime = self._runtime = self._shared._copy_if_stateful()
        self._cache, self._has_stepped = None, False
        self._steps: list[Values] = []
        if runtime._keeps_state_in_layers:
            self._cache = runtime.framework().DynamicCache(config=runtime._module.config)

    def step(self, inputs: Values) -> Array:
        if self._has_stepped and self._cache is None:
            raise CaseError("run", "the model takes a cache and returns none; set `kv_cache: false`")
        inputs = self._start_over_if_stale(inputs)
        if MASK in inputs and inputs[MASK].all():  # Mamba would spread one new token over the whole mask.
            del inputs[MASK]
        if POSITIONS in inputs:
            inputs[POSITIONS] = inputs[POSITIONS] + self._runtime._first_position
        settings = {self._cache_name: self._cache, "use_cache": self.has_cache, "logits_to_keep": 1}
        outputs = self._runtime._bind_known(inputs, settings)()
        if (returned := getattr(outputs, self._cache_name, None)) is not None:
            self._cache = returned
        self._has_stepped = True
        return dtypes.to_numpy(outputs.logits[:, -1].clone())

    def _start_over_if_stale(self, inputs: Values) -> Values:
        """LongRoPE turns every token otherwise once a text is long, so transformers' own loop starts over there."""
        if self._long_from and POSITIONS in inputs:
            self._steps.append({name: inputs[name].copy() for name in (IDS, POSITIONS)})
            if self._has_stepped and inputs[POSITIONS].max() == self._long_from:
                self._cache = None
                return inputs | {name: np.hstack([each[name] for each in self._steps]) for name in (IDS, POSITIONS)}
        return dict(inputs)


def _find_first_position(model: Any) -> int:
    """RoBERTa's family counts positions from after its pad token's id, whose row of the table is for padding."""
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else int(padding) + 1
