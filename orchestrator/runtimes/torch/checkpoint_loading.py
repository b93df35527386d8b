"""Load a checkpoint as it was stored, or refuse it. Left to itself, transformers runs whatever it could make of it."""

import fnmatch
import inspect
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.common.errors import CaseError
from orchestrator.common.notices import Notice, note
from orchestrator.common.wording import listing

_ONLY_FOR_TRAINING = re.compile(r"(^|\.)(masked_spec_embed|mask_token|num_batches_tracked)$")
# Older versions stored these constants, and pretraining has a head that lies within another.
_NEVER_READ = re.compile(
    r"(^|\.)(masked_bias|inv_freq|position_ids|token_type_ids|(attn|attention)\.(bias|causal_mask))$"
    r"|^cls\.seq_relationship\."
)
_POOLER = re.compile(r"^(\w+\.)?pooler\.")
_OWN_CODE = "a checkpoint's own code is never run; load it in a function of yours, with runtime `torch`"


class LoadedCheckpoint(NamedTuple):
    model: Any
    notes: list[Notice]


def load_checkpoint(transformers: Any, folder: Path, dtype: Any, unused: Collection[str]) -> LoadedCheckpoint:
    """`unused` has patterns for the stored tensors that the user knows to be needless."""
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    _require_known_quantisation(transformers, config)

    def load(kind: Any, **settings: Any) -> tuple[Any, set[str], set[str]]:
        model, report = kind.from_pretrained(
            folder, config=config, dtype=dtype, use_safetensors=True, output_loading_info=True, **settings
        )
        _spoil(model, for_training := set(filter(_ONLY_FOR_TRAINING.search, report["missing_keys"])))
        return model, set(report["missing_keys"]) - for_training, set(report["unexpected_keys"])

    model, missing, ignored = load(_choose_class(transformers, config))
    notes = []
    if missing and not any(name.startswith(f"{model.base_model_prefix}.") for name in missing - _in_pooler(missing)):
        named, head = type(model).__name__, _list_head_tensors(model)
        if head and head <= missing:
            base = type(model.base_model)
            del model  # It must go before the base model takes as much memory again.
            model, missing, ignored = load(base)
            notes.append(note(f"the checkpoint has no head for a {named}, so it runs as a {base.__name__}"))
    is_optional = "add_pooling_layer" in inspect.signature(type(model)).parameters
    if missing and is_optional and missing == _in_pooler(model.state_dict()):
        model.pooler, missing = None, set()
    if missing:
        raise CaseError("load", f"the checkpoint lacks {listing(sorted(missing), 3)}, which would be drawn at random")
    stated = {name for name in ignored for pattern in unused if fnmatch.fnmatchcase(name, pattern)}
    if needed := sorted(name for name in ignored - stated if _would_need(model, name)):
        raise CaseError(
            "load",
            f"the checkpoint holds {listing(needed, 3)}, which a {type(model).__name__} with this config.json would "
            "ignore; mend the config, or list tensors that are needless in `options.unused_tensors`",
        )
    return LoadedCheckpoint(model, notes)


def _require_known_quantisation(transformers: Any, config: Any) -> None:
    for part in (config, config.get_text_config()):
        stated = getattr(part, "quantization_config", None)
        if isinstance(stated, dict) and not transformers.quantizers.AutoHfQuantizer.supports_quant_method(stated):
            raise CaseError(
                "load",
                f"config.json has the `quant_method` {stated.get('quant_method')!r}, which transformers doesn't know, "
                "so the weights would be used without their scales",
            )


def _choose_class(transformers: Any, config: Any) -> Any:
    """Return the class that the checkpoint names. Any other would draw a head of its own at random."""
    own = [str(x).rpartition(".")[2] for key, x in getattr(config, "auto_map", {}).items() if "Model" in key]
    name = next(iter(config.architectures or own), None)
    if name is None:
        can_write = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not config.is_encoder_decoder
        return transformers.AutoModelForCausalLM if can_write else transformers.AutoModel
    kind = getattr(transformers, name, None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        raise CaseError("load", f"config.json names the class {name!r}, which transformers doesn't have; {_OWN_CODE}")
    if own and name not in own:
        raise CaseError("load", f"config.json has the class {own[0]!r} in its `auto_map`; {_OWN_CODE}")
    return kind


def _spoil(model: Any, names: Collection[str]) -> None:
    """Fill tensors that were drawn at random with NaN, which fails the case if they are used after all."""
    for name, tensor in model.named_parameters():
        if name in names:
            tensor.data.fill_(float("nan"))


def _in_pooler(names: Collection[str]) -> set[str]:
    return set(filter(_POOLER.match, names))


def _list_head_tensors(model: Any) -> set[str]:
    """Name the weights that the base model doesn't share."""
    shared = set(map(id, model.base_model.parameters()))
    return {name for name, tensor in model.named_parameters() if id(tensor) not in shared}


def _would_need(model: Any, name: str) -> bool:
    """Tell whether a tensor belongs to a part that the model has. Any other is of a head for another task."""
    if _ONLY_FOR_TRAINING.search(name) or _NEVER_READ.search(name) or _POOLER.match(name):
        return False
    parts = {model.base_model_prefix, *dict(model.named_children()), *dict(model.base_model.named_children())}
    return name.partition(".")[0] in parts
