"""This runtime runs a checkpoint of transformers, from a folder or a repository on the hub."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import CaseError, UnavailableError, UsageError
from orchestrator.common.wording import listing
from orchestrator.runtimes.base import defer_options
from orchestrator.runtimes.decoder import NO_ENCODER_DECODERS, Decoder, Limits, describe_token_inputs
from orchestrator.runtimes.onnx.lookup_tables import CONFIG
from orchestrator.runtimes.torch.module_runtime import TorchModule

if TYPE_CHECKING:
    from orchestrator.specs.models import ModelReference

_WEIGHTS, _SHARD_INDEX = "model.safetensors", "model.safetensors.index.json"
_CACHE_NAMES = ("past_key_values", "cache")  # The name depends on the version of transformers.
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
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if getattr(config, "is_encoder_decoder", False):
            raise CaseError("load", NO_ENCODER_DECODERS)
        # Any other class would draw a head of its own at random.
        kind = getattr(transformers, (config.architectures or [""])[0], transformers.AutoModelForCausalLM)
        dtype = getattr(self._torch, self.request.options.dtype)
        model, loading = kind.from_pretrained(
            folder, config=config, dtype=dtype, use_safetensors=True, output_loading_info=True
        )
        if missing := sorted(loading["missing_keys"]):
            raise CaseError("load", f"the checkpoint lacks {listing(missing, 3)}, which would be drawn at random")
        self._module = model.to(self._device).eval()
        self._parameters = inspect.signature(model.forward).parameters
        self._read_forward()
        if model.can_generate():  # GPT-2 would add the embedding of a tokenizer's `token_type_ids`.
            names = [name for name in ("input_ids", "attention_mask", "position_ids") if name in self._parameters]
            self.signature = describe_token_inputs(names)

    def bind(self, inputs: Values) -> Callable[[], Any]:
        if not self._module.can_generate():
            return super().bind(inputs)
        if "position_ids" in self._parameters and "attention_mask" in inputs:
            inputs = {"position_ids": (inputs["attention_mask"].cumsum(axis=1) - 1).clip(min=0)} | inputs
        return self._bind_with(inputs, {"use_cache": False})

    def new_decoder(self) -> Decoder:
        if not self._module.can_generate():
            raise CaseError("load", f"`generate` needs a decoder, and this is a {type(self._module).__name__}")
        return _TransformersDecoder(self._bind_with, set(self._parameters))

    def read_token_limits(self) -> Limits:
        config = self._module.config.get_text_config()
        return Limits(getattr(config, "max_position_embeddings", None), getattr(config, "vocab_size", None))

    @classmethod
    def fetch_repository(cls, fetch: Callable[[str], Path | None]) -> Path:
        if (config := fetch(CONFIG)) is None:
            raise CaseError("load", f"the repository has no {CONFIG}, so it isn't a checkpoint of transformers")
        if fetch(_WEIGHTS) is None:
            if (index := fetch(_SHARD_INDEX)) is None:
                raise CaseError("load", _NO_WEIGHTS)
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
    def __init__(self, bind: Callable[[Values, dict[str, Any]], Callable[[], Any]], parameters: set[str]) -> None:
        self._bind, self._parameters = bind, parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in parameters), "")
        self.has_cache = bool(self._cache_name)

    def start(self, rows: int, length: int) -> None:
        self._cache = None

    def step(self, inputs: Values) -> Array:
        settings = {self._cache_name: self._cache, "use_cache": self.has_cache, "logits_to_keep": 1}
        outputs = self._bind(inputs, {name: x for name, x in settings.items() if name in self._parameters})()
        self._cache = getattr(outputs, self._cache_name, None)
        return dtypes.to_numpy(outputs.logits[:, -1].clone())
