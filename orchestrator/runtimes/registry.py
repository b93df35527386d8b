"""A runtime is found by its name, or by a model's suffix."""

import contextlib
import functools
from pathlib import Path

from orchestrator import plugins
from orchestrator.common.errors import UsageError
from orchestrator.runtimes.base import Runtime
from orchestrator.specs.models import HubRepository, NamedModel

RUNTIMES: plugins.Registry[Runtime] = plugins.Registry("orchestrator.runtimes", "runtime", Runtime)


def choose_default_runtime(model: NamedModel) -> str:
    if isinstance(model, HubRepository):
        return "transformers"
    if (name := _find_by_suffix(model.suffix)) is None:
        raise UsageError(f"no runtime is the default for {Path(model.text).name!r}; name a `runtime`")
    return name


@functools.cache
def _find_by_suffix(suffix: str) -> str | None:
    for name in RUNTIMES.names():
        with contextlib.suppress(UsageError):  # A broken plugin is reported to those who name it.
            if suffix in RUNTIMES[name].suffixes:
                return name
    return None
