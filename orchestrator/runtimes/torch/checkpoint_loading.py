"""Load a checkpoint as it was stored, or refuse it. Left to itself, transformers runs whatever it could make of it."""

import fnmatch
import inspect
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.common.errors import CaseError
from orchestrator.common.notices import Code, Notice, doubt, note
from orchestrator.common.wording import format_shape, listing

_ONLY_FOR_TRAINING = re.compile(r"(^|\.)(masked_spec_embed|mask_token|num_batches_tracked)$")
# Older versions stored these constants, and pretraining has a head that lies within another.
_NEVER_READ = re.compile(
    r"(^|\.)(masked_bias|inv_freq|position_ids|token_type_ids|(attn|attention)\.(bias|causal_mask))$"
    r"|^cls\.seq_relationship\."
)
_OF_AN_ADAPTER = re.compile(r"^base_model\.|\.lora_")
_NARROW = re.compile(r"[IU]8|F[468](_|$)")  # These are safetensors' names.
_POOLER = re.compile(r"^(\w+\.)?pooler\.")
ADAPTER_CONFIG = "adapter_config.json"
_OWN_CODE = "a checkpoint's own code is never run; load it in a function of yours, with runtime `torch`"


class _Stored(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


class LoadedCheckpoint(NamedTuple):
    model: Any
    notes: list[Notice]


def load_checkpoint(transformers: Any, folder: Path, dtype: Any, unused: Collection[str]) -> LoadedCheckpoint:
    """`unused` has patterns for the stored tensors that the user knows to be needless."""
    if (folder / ADAPTER_CONFIG).exists():
        raise CaseError("load", f"{folder} holds an adapter, which is never applied; merge it into the weights")
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    config.return_dict, stored = True, _read_headers(folder)
    _require_known_quantisation(transformers, config, stored)

    def load(kind: Any) -> tuple[Any, set[str], set[str]]:
        settings = {"use_safetensors": True, "output_loading_info": True, "ignore_mismatched_sizes": True}
        model, report = kind.from_pretrained(folder, config=config, dtype=dtype, **settings)
        if report["mismatched_keys"]:
            name, own, wanted = min(report["mismatched_keys"])
            sizes = f"{name} is {format_shape(own)}, and config.json makes it {format_shape(wanted)}"
            raise CaseError("load", f"the checkpoint's {sizes}; mend the config")
        _spoil(model, for_training := set(filter(_ONLY_FOR_TRAINING.search, report["missing_keys"])))
        return model, set(report["missing_keys"]) - for_training, set(report["unexpected_keys"])

    model, missing, ignored = load(_choose_class(transformers, config))
    notes = [_doubt_own_code(type(model).__name__)] if _list_own_classes(config) else []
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
    ignored = {name for name in ignored - stated if not _is_needless(name)}
    if ignored and not config.architectures and model is model.base_model:
        advice = "name its class in `architectures`, or list tensors that are needless in `options.unused_tensors`"
        raise CaseError("load", f"config.json doesn't say what {listing(sorted(ignored), 3)} belongs to; {advice}")
    if needed := sorted(name for name in ignored if _would_need(model, name, stored.get(name))):
        raise CaseError(
            "load",
            f"the checkpoint holds {listing(needed, 3)}, which a {type(model).__name__} with this config.json would "
            "ignore; mend the config, or list tensors that are needless in `options.unused_tensors`",
        )
    return LoadedCheckpoint(model, notes)


def _read_headers(folder: Path) -> dict[str, _Stored]:
    import safetensors

    found: dict[str, _Stored] = {}
    for file in sorted(folder.glob("model*.safetensors")):
        try:
            with safetensors.safe_open(file, "np") as tensors:
                views = {name: tensors.get_slice(name) for name in tensors.keys()}  # noqa: SIM118
                found |= {name: _Stored(x.get_dtype(), tuple(x.get_shape())) for name, x in views.items()}
        except safetensors.SafetensorError as error:
            raise CaseError("load", f"{file} is damaged, cut short, or a pointer of Git LFS: {error}") from None
    return found


def _require_known_quantisation(transformers: Any, config: Any, stored: dict[str, _Stored]) -> None:
    methods = [getattr(part, "quantization_config", None) for part in (config, config.get_text_config())]
    narrow = [name for name, each in stored.items() if name.endswith("weight") and _NARROW.match(each.dtype)]
    if narrow and not any(methods):
        what = f"the checkpoint holds {listing(narrow, 3)} in {stored[narrow[0]].dtype}"
        raise CaseError("load", f"{what}, and config.json has no `quantization_config` that says how to scale it")
    for stated in methods:
        if isinstance(stated, dict) and not transformers.quantizers.AutoHfQuantizer.supports_quant_method(stated):
            raise CaseError(
                "load",
                f"config.json has the `quant_method` {stated.get('quant_method')!r}, which transformers doesn't know, "
                "so the weights would be used without their scales",
            )


def _list_own_classes(config: Any) -> list[str]:
    stated = getattr(config, "auto_map", None) or {}
    return [str(place).rpartition(".")[2] for key, place in stated.items() if "Model" in key]


def _doubt_own_code(name: str) -> Notice:
    text = f"config.json's `auto_map` names code of its own, and transformers' {name} ran in its place"
    return doubt(f"{text}; if they may differ, load it in a function of yours, with runtime `torch`", Code.OWN_CODE)


def _choose_class(transformers: Any, config: Any) -> Any:
    """Return the class that the checkpoint names. Any other would draw a head of its own at random."""
    own = _list_own_classes(config)
    name = next(iter(config.architectures or own), None)
    if name is None:
        can_write = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not config.is_encoder_decoder
        return transformers.AutoModelForCausalLM if can_write else transformers.AutoModel
    kind: Any = getattr(transformers, name, None)
    config_class = getattr(kind, "config_class", None) or object
    if not (isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel)):
        raise CaseError("load", f"config.json names the class {name!r}, which transformers doesn't have; {_OWN_CODE}")
    if own and name not in own:
        raise CaseError("load", f"config.json has the class {own[0]!r} in its `auto_map`; {_OWN_CODE}")
    if not any(isinstance(part, config_class) for part in (config, config.get_text_config())):
        what = f"config.json names the class {name!r}, which isn't one for its `model_type` {config.model_type!r}"
        raise CaseError("load", f"{what}; mend one of them")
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


def _is_needless(name: str) -> bool:
    return bool(_ONLY_FOR_TRAINING.search(name) or _NEVER_READ.search(name) or _POOLER.match(name))


def _would_need(model: Any, name: str, stored: _Stored | None) -> bool:
    """Tell whether a tensor belongs to a part that the model has. Any other is of a head for another task."""
    head = getattr(model.get_output_embeddings(), "weight", None)
    if _OF_AN_ADAPTER.search(name) or (stored and head is not None and stored.shape == tuple(head.shape)):
        return True
    parts = {model.base_model_prefix, *dict(model.named_children()), *dict(model.base_model.named_children())}
    return name.partition(".")[0] in parts
