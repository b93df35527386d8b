"""Gives each of a suite's Python files the imports that it would have in a process of its own.

Without this, two checkouts of one package would share whichever was imported first, and so always agree.
"""

import builtins
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from orchestrator.fingerprint import Fingerprint
from orchestrator.user_code.packages import (
    NEVER_THE_USERS,
    ChoosingFinder,
    Package,
    UsersSource,
    is_installed,
    place_of,
    resolve,
)
from orchestrator.user_code.scope import Scope


class Importer(ChoosingFinder):
    def __init__(self) -> None:
        self.current: Scope | None = None
        self.loaded = Fingerprint()  # Of the user's modules, as they were when they were imported.
        self._scopes: dict[Path, Scope] = {}
        self._common_path: list[str] = []
        self._hidden: list[Package] = []  # Libraries for which the current scope has namesakes.

    def scope_of(self, file: Path) -> Scope:
        if file not in self._scopes:
            self._scopes[file] = Scope(file, self)
        return self._scopes[file]

    def note_loaded(self, file: str) -> None:
        self.loaded |= Fingerprint.of([file])

    def is_own(self, entry: str, scope: Scope) -> bool:
        """Whether an entry of the path is there for this scope's sake."""
        return entry == scope.folder or not (entry in self._common_path or is_installed(entry))

    def roots(self, path: Sequence[str]) -> list[str]:
        """The entries of a path under which the user's own code lies."""
        folders = {scope.folder for scope in self._scopes.values()}
        return [each for each in path if each in folders or not (each in self._common_path or is_installed(each))]

    def switch_to(self, scope: Scope) -> None:
        if scope is self.current:
            return
        if self.current is None:
            sys.meta_path.insert(0, self)
            self._hear_import_statements()
        self._leave()
        own = scope.path or [*self._common_path, scope.folder]  # Last, or a neighbour `onnx.py` would hide a library.
        sys.path[:] = scope.path = list(dict.fromkeys([*own, *self._common_path]))
        self.current = scope
        for package in scope.packages.values():
            self._put_in(package)

    def _hear_import_statements(self) -> None:
        """A finder isn't asked for what is imported already."""
        python_import = builtins.__import__

        def hear(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> ModuleType:
            if not level and isinstance(globals, dict) and isinstance(loader := globals.get("__loader__"), UsersSource):
                top = name.partition(".")[0]
                if self.current and top not in NEVER_THE_USERS:
                    loader.imports[top] = self.current.prepare_import(top)
            return python_import(name, globals, locals, fromlist, level)

        builtins.__import__ = hear

    def _leave(self) -> None:
        old = self.current
        for entry in sys.path:
            if entry not in self._common_path and (old is None or entry not in old.path or _is_library(entry, old)):
                self._common_path.append(entry)
        for package in old.packages.values() if old else ():
            package.take_out()
        while self._hidden:
            sys.modules.update(self._hidden.pop().modules)

    def _put_in(self, package: Package) -> None:
        if package.name in sys.modules:
            self._hidden.append(Package.imported(package.name).take_out())
        sys.modules.update(package.modules)

    def make_way_for(self, name: str, scope: Scope) -> None:
        """Hide a library from the current scope, which has a namesake."""
        scope.packages[name] = Package(name, None)
        self._put_in(scope.packages[name])

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        scope = self.current
        if scope is None or target is not None:
            return None
        if path is not None:
            is_own = self._adopts(name.partition(".")[0], scope)
            return self._from_source(resolve(name, path)) if is_own else None
        spec = self._own_spec(name) or self._borrowed_spec(name, scope)
        if spec is None:
            return None
        for other in self._scopes.values():
            package = other.packages.get(name) if other is not scope else None
            if package and package.modules and package.place == place_of(spec):
                shared = self._sharable(other, scope)
                if name in shared or package.is_native:
                    found = [each for each in shared.values() if each.name not in sys.modules and resolve(each.name)]
                    return ModuleSpec(name, _Sharing(scope, [package, *found]), origin=spec.origin)
        scope.packages[name] = Package(name, place_of(spec))
        return self._from_source(spec)

    def _adopts(self, top: str, scope: Scope) -> bool:
        """Whether that package is the scope's. One that its code loaded by hand, from a file's path, becomes so."""
        if top not in scope.packages and top not in NEVER_THE_USERS:
            place = getattr(sys.modules.get(top), "__dict__", {}).get("__file__")
            if place and not is_installed(place) and not ((spec := resolve(top)) and spec.origin == place):
                scope.packages[top] = Package(top, place)
        return top in scope.packages

    def _own_spec(self, name: str) -> ModuleSpec | None:
        own = PathFinder.find_spec(name, self.roots(sys.path))
        spec = own and resolve(name)
        return spec if own and spec and place_of(spec) == place_of(own) else None

    def _borrowed_spec(self, name: str, scope: Scope) -> ModuleSpec | None:
        """A hook may count on the path that its model's file has set up."""
        for other in self._scopes.values():
            spec = PathFinder.find_spec(name, self.roots(other.path)) if other is not scope else None
            if spec and (spec.origin or name in other.packages) and not resolve(name):
                scope.borrowed[name] = str(place_of(spec))
                return spec
        return None

    def _sharable(self, other: Scope, scope: Scope) -> dict[str, Package]:
        """Those of the other's packages that have imported nothing for which the current scope has a namesake."""
        held = {name: package for name, package in other.packages.items() if package.modules}
        imports = {name: package.imports for name, package in held.items()}
        places = {name: place for each in imports.values() for name, place in each.items()}
        places |= {name: package.place for name, package in held.items()}
        differing = {name for name, place in places.items() if (spec := resolve(name)) and place_of(spec) != place}
        if differing and other.is_a_side and scope.is_a_side:  # A library may have imported that one for any of them.
            return {}
        while more := {name for name in held.keys() - differing if differing & imports[name].keys()}:
            differing |= more
        return {name: package for name, package in held.items() if name not in differing}

    def _from_source(self, spec: ModuleSpec | None) -> ModuleSpec | None:
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = UsersSource(spec.name, spec.origin, self.note_loaded)
        return spec


def _is_library(entry: str, scope: Scope) -> bool:
    """Libraries extend the path too, and that must hold for all."""
    return entry != scope.folder and is_installed(entry)


class _Sharing(Loader):
    """Hands a scope the very packages that another has imported."""

    def __init__(self, scope: Scope, packages: list[Package]) -> None:
        self._scope, self._packages = scope, packages

    def exec_module(self, module: ModuleType) -> None:
        for package in self._packages:
            self._scope.packages[package.name] = package
            sys.modules.update(package.modules)


IMPORTER = Importer()
