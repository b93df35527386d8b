"""What an exported decoder's graph leaves open is read from the configuration beside it, here or on the hub."""

from typing import Any

from orchestrator.common.errors import DataError
from orchestrator.execution.job import Job
from orchestrator.execution.sides.loaded_models import Loaded
from orchestrator.model_files.checkpoint import Checkpoint
from orchestrator.runtimes.decoding.cache_ports import CachePorts, settle_head_size
from orchestrator.runtimes.decoding.configs import CONFIG, GENAI_CONFIG, read_context

_GRAPHS = (".onnx", ".ort", ".xml")


def find_context_beside(job: Job, loaded: Loaded) -> int | None:
    context = _read_setting(job, loaded, GENAI_CONFIG, "model", "context_length")
    return context if type(context) is int else read_context(_read_setting(job, loaded, CONFIG) or {})


def complete_signature(job: Job, loaded: Loaded) -> None:
    """Give the cache the size of its heads, without which no empty one can be made."""
    runtime = loaded.runtime
    if runtime.signature and CachePorts(runtime.signature).lacks_head_size:
        size = _read_setting(job, loaded, GENAI_CONFIG, "model", "decoder", "head_size")
        if type(size) is int and size > 0:
            runtime.signature = settle_head_size(runtime.signature, size)
            loaded.host.call(setattr, runtime, "signature", runtime.signature)


def _read_setting(job: Job, loaded: Loaded, file: str, *keys: str) -> Any:
    model = loaded.used.model or loaded.runtime.request.model  # The first is as the suite names it.
    if not model.lower().endswith(_GRAPHS):
        return None
    try:
        value: Any = Checkpoint(model, job.fetch_if_there).read_settings(file)
    except DataError:  # It may be something else's.
        return None
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
