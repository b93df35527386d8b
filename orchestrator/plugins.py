"""Find modes and runtimes by name."""

import functools
from importlib import metadata
from typing import Any, Generic, TypeVar, cast

from pydantic import BaseModel, ConfigDict

from orchestrator.common.errors import UsageError, describe
from orchestrator.common.wording import listing, suggest
from orchestrator.user_code import is_code, load_object

T = TypeVar("T")


class Options(BaseModel):
    """A plugin's options derive from this, so that a misspelt one is an error when the suite loads."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


@functools.cache
def _read_entry_points() -> Any:
    return metadata.entry_points()


class Registry(Generic[T]):
    """A registry holds the plugins of one entry-point group, and imports each on first use."""

    def __init__(self, group: str, noun: str, base: type, public_bases: str | None = None) -> None:
        self._group, self._noun, self._base = group, noun, base
        self._public_bases = public_bases or f"orchestrator.{base.__name__}"
        self._loaded: dict[str, type[T]] = {}

    @functools.cached_property
    def _entries(self) -> dict[str, list[metadata.EntryPoint]]:
        """Map each name to the entry points that claim it."""
        entries: dict[str, list[metadata.EntryPoint]] = {}
        for entry in _read_entry_points().select(group=self._group):
            entries.setdefault(entry.name, []).append(entry)
        return entries

    def names(self) -> list[str]:
        """List the built-ins' names first, so that a search for a default seldom imports a stranger's code."""
        return sorted(self._entries, key=lambda name: (not any(map(_is_built_in, self._entries[name])), name))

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
            entry = self._choose_entry(name)
            try:
                plugin = entry.load()
            except Exception as error:
                raise UsageError(
                    f"the plugin for {self._noun} {name!r} can't be imported: {describe(error)}"
                ) from error
        if not (isinstance(plugin, type) and issubclass(plugin, self._base)):
            raise UsageError(f"{self._noun} {name!r} must be a subclass of {self._public_bases}")
        return cast("type[T]", plugin)

    def _choose_entry(self, name: str) -> metadata.EntryPoint:
        """Prefer an installed plugin to a built-in, and refuse a name that two plugins claim."""
        installed = {entry.value: entry for entry in self._entries[name] if not _is_built_in(entry)}
        if len(installed) > 1:
            raise UsageError(f"{self._noun} {name!r} is claimed by {listing(sorted(installed))}; uninstall all but one")
        return next(iter(installed.values()), self._entries[name][0])


@functools.cache
def _is_ours(distribution: metadata.Distribution | None) -> bool:
    return distribution is not None and distribution.name == "orchestrator"


def _is_built_in(entry: metadata.EntryPoint) -> bool:
    """A plugin may give one of our classes another name, so the module alone doesn't tell."""
    return entry.module.startswith("orchestrator.") and _is_ours(entry.dist)
