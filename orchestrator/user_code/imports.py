"""Gives each of a suite's Python files the imports that it would have in a process of its own.

Without this, two checkouts of one package would share whichever was imported first, and so always agree.

A file's folder comes first on its path, as a script's does. Where a module there has a library's name, the asker
decides: the user's code gets the user's, and ours gets the library. Other libraries get a checkout for as long as they
work for the user's code, and never a mere namesake.
"""

import sys
from collections.abc import Callable, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from orchestrator.system.fingerprint import Fingerprint
from orchestrator.user_code.hearing import Asker, hear_imports
from orchestrator.user_code.packages import (
    ALIAS,
    NEVER_THE_USERS,
    OUR_MODULES,
    ChoosingFinder,
    Package,
    UsersSource,
    is_installed,
    place_of,
    resolve,
    resolve_on,
)
from orchestrator.user_code.rivals import Rival, find_rival
from orchestrator.user_code.scope import Scope


class Importer(ChoosingFinder):
    def __init__(self) -> None:
        self.current: Scope | None = None
        self.loaded = Fingerprint()  # Of the user's modules, as they were when they were imported.
        self._scopes: dict[Path, Scope] = {}
        self._common_path: list[str] = []
        self._hidden: dict[str, Package] = {}  # Libraries for which the current scope has copies of its own.
        self._yielded: set[str] = set()  # Those that are back for a while, since our own code needs them.
        self._rivals: dict[str, Rival | None] = {}
        self._path_of_rivals: list[str] = []
        self._asked_by_user: set[str] = set()  # The names that the user's own imports are waiting for.
        self.running: list[Scope] = []  # Whose code is being run, in any thread.
        self.held_by_libraries: dict[str, dict[str, str]] = {}  # What each imported for a scope, with the places.

    def get_scope(self, file: Path) -> Scope:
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

    def find_rival(self, name: str) -> Rival | None:
        """Find the user's module of that name, if the path puts it in front of a library."""
        if sys.path != self._path_of_rivals:
            self._rivals, self._path_of_rivals = {}, list(sys.path)
        rivals = self._rivals
        if name not in rivals:
            rivals[name] = None  # Looking may import.
            rivals[name] = find_rival(name, self.roots(sys.path), self.library_path())
        return rivals[name]

    def library_path(self) -> list[str]:
        """List the entries of the path that are there for no scope's sake."""
        if self.current is None:
            return list(sys.path)
        folders = {scope.folder for scope in self._scopes.values()}
        return [x for x in sys.path if x in self._common_path or (is_installed(x) and x not in folders)]

    def switch_to(self, scope: Scope) -> None:
        if scope is self.current:
            for name in list(self._yielded):
                self._take_back(name, scope)
            return
        if self.current is None:
            is_installed(scope.folder)  # Its first call imports, which must not be heard.
            sys.meta_path.insert(0, self)
            hear_imports(self._carry_out)
        self._leave()
        sys.path[:] = scope.path = list(dict.fromkeys([*(scope.path or [scope.folder]), *self._common_path]))
        self.current = scope
        for package in scope.packages.values():
            self._put_in(package)

    def _carry_out(self, asker: Asker, top: str, do_import: Callable[[str], ModuleType]) -> ModuleType:
        scope = self.current
        if scope is None or not top or top in OUR_MODULES:
            return do_import(top)
        if asker.source:
            return self._import_for_user(asker.source, top, scope, do_import)
        if asker.top in OUR_MODULES or asker.top == top or not self.running:
            if asker.top != top or top in self._hidden:
                self._yield_to_library(top, scope)
            return do_import(top)
        self.claim(top, scope)
        module = do_import(top)
        if top not in NEVER_THE_USERS and (place := getattr(sys.modules.get(top), "__dict__", {}).get("__file__")):
            self.held_by_libraries.setdefault(asker.top, {})[top] = place
        return module

    def _import_for_user(
        self, source: UsersSource, top: str, scope: Scope, do_import: Callable[[str], ModuleType]
    ) -> ModuleType:
        name = self.claim(top, scope)
        if name != top and source.name.partition(".")[0] == name and not source.is_in_a_package:
            return do_import(top)  # A file `onnx.py` that imports `onnx` means the library.
        if name not in NEVER_THE_USERS:
            source.imports[name] = scope.prepare_import(name)
        self._asked_by_user.add(name)
        try:
            return do_import(name)
        finally:
            self._asked_by_user.discard(name)

    def claim(self, name: str, scope: Scope) -> str:
        """Put the scope's own module of that name within reach. Returns the name to import it by."""
        if name in self._yielded:
            self._take_back(name, scope)
        if name in scope.packages or (rival := self.find_rival(name)) is None:
            return name
        if not rival.may_be_a_copy:
            return name + ALIAS
        if name in sys.modules and rival.is_compiled and Package.imported(name).is_native:
            scope.borrowed[name] = str(Package.imported(name).place)
        else:
            self.make_way_for(name, scope)
        return name

    def _yield_to_library(self, name: str, scope: Scope) -> None:
        own = scope.packages.get(name)
        if name in self._yielded or not ((rival := self.find_rival(name)) and rival.may_be_a_copy):
            return
        if own and name in sys.modules and Package.imported(name).is_native:
            return
        if own:
            own.take_out()
        if name in self._hidden:
            sys.modules.update(self._hidden.pop(name).modules)
        self._yielded.add(name)

    def _take_back(self, name: str, scope: Scope) -> None:
        self._yielded.discard(name)
        if name in scope.packages:
            self._put_in(scope.packages[name])

    def _leave(self) -> None:
        old = self.current
        for entry in sys.path:
            if entry not in self._common_path and (old is None or entry not in old.path or _is_library(entry, old)):
                self._common_path.append(entry)
        for package in old.packages.values() if old else ():
            if package.name not in self._yielded:
                package.take_out()
        self._yielded.clear()
        while self._hidden:
            sys.modules.update(self._hidden.popitem()[1].modules)

    def _put_in(self, package: Package) -> None:
        if package.name in sys.modules:
            self._hidden.setdefault(package.name, Package.imported(package.name).take_out())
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
            is_own = (top := name.partition(".")[0]) not in self._yielded and self._adopts(top, scope)
            return self._from_source(resolve(name, path)) if is_own else None
        if (rival := self.find_rival(name)) and self._means_the_library(rival, scope):
            return resolve_on(name, self.library_path())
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

    def _means_the_library(self, rival: Rival, scope: Scope) -> bool:
        name = rival.own.name
        return name in self._yielded or not (rival.may_be_a_copy and (self.running or name in scope.packages))

    def _adopts(self, top: str, scope: Scope) -> bool:
        """Whether that package is the scope's. One that its code loaded by hand, from a file's path, becomes so."""
        if top not in scope.packages and top not in NEVER_THE_USERS:
            place = getattr(sys.modules.get(top), "__dict__", {}).get("__file__")
            if (
                place
                and not is_installed(place)
                and not self.find_rival(top)
                and not ((spec := resolve(top)) and spec.origin == place)
            ):
                scope.packages[top] = Package(top, place)
        return top in scope.packages

    def _own_spec(self, name: str) -> ModuleSpec | None:
        own = PathFinder.find_spec(name.removesuffix(ALIAS), self.roots(sys.path))
        spec = own and resolve(name)
        return spec if own and spec and place_of(spec) == place_of(own) else None

    def _borrowed_spec(self, name: str, scope: Scope) -> ModuleSpec | None:
        """A hook may count on the path that its model's file has set up."""
        if name not in self._asked_by_user and (scope.is_a_side or not self.running):
            return None  # A library that looks for an optional package must not find another case's file.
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
