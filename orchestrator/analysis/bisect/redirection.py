"""Every Python that runs at a commit starts with this, as its `sitecustomize`.

A project that is installed as editable leads to the checkout, and is led to the commit's copy instead. That Python may
be an old one without this package, so only the standard library is used.
"""

from __future__ import annotations

import json
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

VARIABLE = "ORCHESTRATOR_REDIRECTION"


def _move(path: str) -> str:
    checkout, copy, _ = json.loads(os.environ[VARIABLE])
    real = os.path.realpath(path)
    is_the_projects = os.path.isabs(path) and f"{real}/".startswith(f"{checkout}/")  # noqa: PTH117
    is_pythons = "-packages" in real or any(path.startswith(f"{x}/lib/") for x in (sys.prefix, sys.base_prefix))
    return copy + real[len(checkout) :] if is_the_projects and not is_pythons else path


class _MovedFinder:
    """This wraps a finder that an editable install has added."""

    def __init__(self, finder: Any) -> None:
        self._finder = finder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._finder, name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: ModuleSpec | None = self._finder.find_spec(name, path, target)
        if not (spec and spec.origin) or (origin := _move(spec.origin)) == spec.origin:
            return spec
        folders = spec.submodule_search_locations and list(map(_move, spec.submodule_search_locations))
        moved = spec_from_file_location(name, origin, submodule_search_locations=folders)
        return moved if Path(origin).exists() else None


class _OwnFinder:
    """The workers must be of this release, even where the checkout holds another."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, json.loads(os.environ[VARIABLE])[2:]) if name == "orchestrator" else None


def _redirect() -> None:
    sys.path[:] = [_move(entry) for entry in sys.path if entry != str(Path(__file__).parent)]
    finders: list[Any] = [_MovedFinder(x) if "editable" in str(x.__module__) else x for x in sys.meta_path]
    sys.meta_path[:] = [_OwnFinder, *finders]
    if (hidden := PathFinder.find_spec(__name__)) and hidden.loader:
        hidden.loader.exec_module(module_from_spec(hidden))


if __name__ == "sitecustomize" and VARIABLE in os.environ:
    _redirect()
