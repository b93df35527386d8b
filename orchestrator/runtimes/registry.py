"""A runtime is found by its name, by its file, or by a model's suffix."""

import contextlib
import functools
from pathlib import Path
from typing import Any

from pydantic import ConfigDict

from orchestrator import plugins, user_code
from orchestrator.common.errors import UsageError
from orchestrator.common.layouts import LAYOUTS
from orchestrator.runtimes.base import Runtime
from orchestrator.runtimes.own_runtime import load_own_runtime
from orchestrator.specs.models import HubRepository, ModelReference, list_pieces


class _AnyOptions(plugins.Options):
    model_config = ConfigDict(extra="allow")


class UnloadedRuntime(Runtime):
    """This stands in for a `file.py:Class`, which only a worker may load. It leaves all refusing to the worker."""

    Options = _AnyOptions
    needs_model = knows_devices = False
    layouts = LAYOUTS

    @classmethod
    def has_float64_twin(cls) -> bool:
        return True

    @classmethod
    def would_run(cls, model: ModelReference, options: dict[str, Any], own_options: dict[str, Any] | None) -> bool:
        """It is taken to load only those models for which no other runtime is the default."""
        is_known = isinstance(model, HubRepository) or (model.suffix and _find_by_suffix(model.suffix))
        return not is_known


class _Runtimes(plugins.Registry[Runtime]):
    def __getitem__(self, name: str) -> type[Runtime]:
        return UnloadedRuntime if user_code.is_code(name) else super().__getitem__(name)


RUNTIMES = _Runtimes("orchestrator.runtimes", "runtime", Runtime)


def load_runtime(name: str) -> type[Runtime]:
    """Return a runtime's real class. Only a worker may call this, since it may run the user's code."""
    return load_own_runtime(name) if user_code.is_code(name) else RUNTIMES[name]


def shorten_runtime_name(name: str) -> str:
    """Leave out the folder of a runtime's file, which differs from checkout to checkout."""
    return name.rpartition("/")[2]


def choose_default_runtime(model: ModelReference) -> str:
    if isinstance(model, HubRepository):
        return "transformers"
    if (name := _find_by_suffix(model.suffix)) is None:
        raise UsageError(f"no runtime is the default for {Path(str(list_pieces(model)[0])).name!r}; name a `runtime`")
    return name


@functools.cache
def _find_by_suffix(suffix: str | None) -> str | None:
    for name in RUNTIMES.names():
        with contextlib.suppress(UsageError):  # A broken plugin is reported to those who name it.
            if suffix in RUNTIMES[name].suffixes:
                return name
    return None
