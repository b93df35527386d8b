"""What an exported decoder's graph leaves open is read from the configuration beside it, here or on the hub."""

import contextlib
from collections.abc import Sequence
from typing import Any

from orchestrator.common.errors import DataError
from orchestrator.execution.job import Job
from orchestrator.execution.sides.loaded import Loaded
from orchestrator.model_files.checkpoint import TOKENIZER_FILE, Checkpoint
from orchestrator.runtimes.decoding.cache_ports import CachePorts, settle_head_size, settle_window
from orchestrator.runtimes.decoding.configs import CONFIG, GENAI_CONFIG, read_context, read_limits_of_parts
from orchestrator.runtimes.decoding.decoder import Limits

_GRAPHS = (".onnx", ".ort", ".xml")


def find_context_beside(job: Job, loaded: Loaded) -> int | None:
    context = _read_setting(job, loaded, GENAI_CONFIG, "model", "context_length")
    if type(context) is int:
        return context
    with contextlib.suppress(DataError):  # A file of so common a name may be something else's.
        return read_context(_read_setting(job, loaded, CONFIG) or {})
    return None


def read_first_found(job: Job, homes: Sequence[str], name: str) -> dict[str, Any]:
    """Return the settings in the first of these places that has such a file."""
    return next(filter(None, (Checkpoint(home, job.fetch_if_there).read_settings(name) for home in homes)), {})


def find_limits_of_parts(job: Job, loaded: Loaded) -> tuple[Limits, Limits]:
    """Return the encoder's and the decoder's. A graph's own tables count first."""
    own = loaded.runtime.read_limits_of_parts()
    stated = read_limits_of_parts(read_first_found(job, loaded.homes, CONFIG)) if loaded.parts else own
    encoder, decoder = (Limits(x.context or y.context, x.vocabulary) for x, y in zip(own, stated, strict=True))
    return encoder, decoder


def complete_signature(job: Job, loaded: Loaded) -> None:
    """Give the cache the sizes of its heads and of its sliding windows, without which no empty one can be made."""
    runtime = loaded.runtime
    if not (runtime.signature and CachePorts(runtime.signature).names):
        return
    signature, decoder = runtime.signature, _read_setting(job, loaded, GENAI_CONFIG, "model", "decoder")
    if type(size := _pick(decoder, "head_size")) is int and size > 0:
        signature = settle_head_size(signature, size)
    window, slack, layers = (_pick(decoder, "sliding_window", key) for key in ("window_size", "cache_slack", "layers"))
    if type(window) is int and isinstance(layers, list):
        signature = settle_window(signature, layers, window + (slack if type(slack) is int else 0))
    if signature is not runtime.signature:
        runtime.signature = signature
        loaded.host.call(setattr, runtime, "signature", signature)


def locate_own_tokenizer(job: Job, loaded: Loaded) -> str | None:
    """onnxruntime-genai deploys an export with the tokenizer beside it, and Optimum does so with a model of parts."""
    homes = loaded.homes if loaded.parts else [_name_model(loaded)] if _read_setting(job, loaded, GENAI_CONFIG) else []
    exports = (Checkpoint(home, job.fetch_if_there) for home in homes)
    return next((export.locate(TOKENIZER_FILE) for export in exports if export.find(TOKENIZER_FILE)), None)


def read_own_end_tokens(job: Job, loaded: Loaded) -> list[int]:
    stated = _read_setting(job, loaded, GENAI_CONFIG, "model", "eos_token_id")
    return [each for each in (stated if isinstance(stated, list) else [stated]) if type(each) is int]


def _name_model(loaded: Loaded) -> str:
    return loaded.used.model or loaded.runtime.request.model  # The first is as the suite names it.


def _read_setting(job: Job, loaded: Loaded, file: str, *keys: str) -> Any:
    if loaded.parts or not (model := _name_model(loaded)).lower().endswith(_GRAPHS):
        return None
    return _pick(Checkpoint(model, job.fetch_if_there).read_settings(file), *keys)


def _pick(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
