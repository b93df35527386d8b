"""Finds modes and runtimes by name."""

import functools
from importlib import metadata
from typing import Any, Generic, TypeVar, cast

from pydantic import BaseModel, ConfigDict

from orchestrator.errors import UsageError, describe
from orchestrator.user_code import is_code, load_object
from orchestrator.wording import suggest

T = TypeVar("T")
_NAMES_OF_THE_FIRST_RELEASE = frozenset(
    {"exact", "tolerance", "relative", "dual_threshold", "ulp", "top_k", "ranking", "cosine", "snr", "psnr", "kl"}
    | {"range", "border", "onnxruntime", "onnx", "openvino", "torch", "litert", "paddle", "python", "command"}
)


class Options(BaseModel):
    """Base of a plugin's options: a misspelt one is an error when the suite loads."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


@functools.cache
def _entry_points() -> Any:
    return metadata.entry_points()


class Registry(Generic[T]):
    """The plugins of one entry-point group, each imported on first use."""

    def __init__(self, group: str, noun: str, base: type, public_bases: str | None = None) -> None:
        self._group, self._noun, self._base = group, noun, base
        self._public_bases = public_bases or f"orchestrator.{base.__name__}"
        self._loaded: dict[str, type[T]] = {}

    @functools.cached_property
    def _entries(self) -> dict[str, metadata.EntryPoint]:
        found = sorted(_entry_points().select(group=self._group), key=_claim_to_its_name)
        return {entry.name: entry for entry in found}

    def names(self) -> list[str]:
        """By their claims, so that a search for a default seldom imports a stranger's code, and keeps its result."""
        return sorted(self._entries, key=lambda name: (-_claim_to_its_name(self._entries[name]), name))

    def __getitem__(self, name: str) -> type[T]:
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    def _load(self, name: str) -> type[T]:
        if is_code(name):
            plugin = load_object(name)
        elif name not in self._entries:
            raise UsageError(f"unknown {self._noun} {name!r}; {suggest(name, self.names())}")
        else:
            try:
                plugin = self._entries[name].load()
            except Exception as error:
                raise UsageError(
                    f"the plugin for {self._noun} {name!r} can't be imported: {describe(error)}"
                ) from error
        if not (isinstance(plugin, type) and issubclass(plugin, self._base)):
            raise UsageError(f"{self._noun} {name!r} must be a subclass of {self._public_bases}")
        return cast("type[T]", plugin)


def _claim_to_its_name(entry: metadata.EntryPoint) -> int:
    """Installing a package must not change what `tolerance` means, nor an upgrade what a user's `wer` means."""
    if not _is_built_in(entry):
        return 1
    return 2 if entry.name in _NAMES_OF_THE_FIRST_RELEASE else 0


def _is_built_in(entry: metadata.EntryPoint) -> bool:
    return entry.module.startswith("orchestrator.")
