"""Gives each of a suite's Python files the imports that it would have in a process of its own.

Without this, two checkouts of one package would share whichever was imported first, and so always agree.
"""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from orchestrator.errors import CaseError
from orchestrator.fingerprint import Fingerprint, digest_of
from orchestrator.user_code.packages import Package, is_installed, place_of


class Scope:
    """One file's `sys.path`, and the user's packages that it imported. They stay in force until another's are."""

    def __init__(self, file: Path) -> None:
        self.file, self.folder = file, str(file.parent)
        self.module: ModuleType | None = None
        self.path: list[str] = []
        self.packages: dict[str, Package] = {}
        self.borrowed: dict[str, str] = {}  # Packages from where its own path doesn't lead, each with its place.

    def load(self) -> ModuleType:
        if self.module is None:
            IMPORTER.switch_to(self)
            try:
                module = self._import()
            except Exception:
                if not self._must_start_over():
                    raise
                self.module = self._import()
            else:
                self.module = self._import() if self._must_start_over() else module
        return self.module

    def _must_start_over(self) -> bool:
        """Whether it put a checkout in front of a package that was imported already, and so got that one."""
        if shadowed := self._adopt_path():
            IMPORTER.start_over(self, shadowed)
        return bool(shadowed)

    def _import(self) -> ModuleType:
        name = self.file.stem
        spec = IMPORTER.resolve(name) if name.isidentifier() else None
        is_taken = name in sys.modules and Package.imported(name).place != str(self.file)
        if spec and spec.origin == str(self.file) and not is_taken:
            return importlib.import_module(name)  # By its own name, so that a spawned process finds it too.
        loader = _SourceOnly(f"suite_code_{digest_of(str(self.file))}", str(self.file))
        spec = spec_from_loader(loader.name, loader)
        assert spec is not None
        module = sys.modules[loader.name] = module_from_spec(spec)
        loader.exec_module(module)
        return module

    def __enter__(self) -> None:
        IMPORTER.switch_to(self)

    def __exit__(self, *_: object) -> None:
        for package in self._adopt_path():
            if package.name in self.packages:
                raise CaseError(
                    "load",
                    f"{self.file} put another {package.name!r} on sys.path after it had imported {package.place}; "
                    "give each checkout a file of its own",
                )
            self.borrowed[package.name] = str(package.place)

    def _adopt_path(self) -> list[Package]:
        """Take over what its code did to `sys.path`. Returns the packages that this puts out of reach."""
        if sys.path == self.path or IMPORTER.current is not self:
            return []
        sys.path[:] = self.path = list(dict.fromkeys(sys.path))
        roots, shadowed = IMPORTER.roots(sys.path), []
        for name in {name for name in sys.modules if "." not in name} - sys.stdlib_module_names - _OURS:
            if PathFinder.find_spec(name, roots) and (spec := IMPORTER.resolve(name)):
                package = Package.imported(name)
                if package.place != place_of(spec) and package.is_native:
                    self.borrowed[name] = str(package.place)
                elif package.place != place_of(spec):
                    shadowed.append(package)
        return shadowed


class _Importer(MetaPathFinder):
    def __init__(self) -> None:
        self.current: Scope | None = None
        self.loaded = Fingerprint()  # Of the user's modules, as they were when they were imported.
        self._scopes: dict[Path, Scope] = {}
        self._common_path: list[str] = []
        self._hidden: list[Package] = []  # Libraries for which the current scope has namesakes.

    def scope_of(self, file: Path) -> Scope:
        if file not in self._scopes:
            self._scopes[file] = Scope(file)
        return self._scopes[file]

    def roots(self, path: Sequence[str]) -> list[str]:
        """The entries of a path under which the user's own code lies."""
        folders = {scope.folder for scope in self._scopes.values()}
        return [each for each in path if each in folders or not (each in self._common_path or is_installed(each))]

    def switch_to(self, scope: Scope) -> None:
        if scope is self.current:
            return
        if self.current is None:
            sys.meta_path.insert(0, self)
        self._leave()
        own = scope.path or [*self._common_path, scope.folder]  # Last, or a neighbour `onnx.py` would hide a library.
        sys.path[:] = scope.path = list(dict.fromkeys([*own, *self._common_path]))
        self.current = scope
        for package in scope.packages.values():
            self._put_in(package)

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

    def start_over(self, scope: Scope, shadowed: list[Package]) -> None:
        """Forget what the current scope imported, and hide `shadowed` from it."""
        for package in scope.packages.values():
            package.take_out()
        scope.packages = {package.name: Package(package.name, None) for package in shadowed}
        for package in scope.packages.values():
            self._put_in(package)

    def resolve(self, name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
        """What Python itself would import."""
        finders = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        return next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        scope = self.current
        if scope is None or target is not None:
            return None
        if path is not None:
            return _from_source(self.resolve(name, path)) if name.partition(".")[0] in scope.packages else None
        spec = self._own_spec(name, scope) or self._borrowed_spec(name, scope)
        if spec is None:
            return None
        for other in self._scopes.values():
            package = other.packages.get(name) if other is not scope else None
            if package and package.modules and package.place == place_of(spec):
                shared = self._in_common_with(other)
                if shared is not None or package.is_native:
                    return ModuleSpec(name, _Sharing(scope, [package, *(shared or ())]), origin=spec.origin)
        scope.packages[name] = Package(name, place_of(spec))
        return _from_source(spec)

    def _own_spec(self, name: str, scope: Scope) -> ModuleSpec | None:
        own = PathFinder.find_spec(name, self.roots(sys.path))
        spec = own and self.resolve(name)
        return spec if own and spec and place_of(spec) == place_of(own) else None

    def _borrowed_spec(self, name: str, scope: Scope) -> ModuleSpec | None:
        """A hook may count on the path that its model's file has set up."""
        for other in self._scopes.values():
            spec = PathFinder.find_spec(name, self.roots(other.path)) if other is not scope else None
            if spec and (spec.origin or name in other.packages) and not self.resolve(name):
                if other.folder != scope.folder or self.roots(sys.path) != [scope.folder]:
                    scope.borrowed[name] = str(place_of(spec))
                return spec
        return None

    def _in_common_with(self, other: Scope) -> list[Package] | None:
        """Those of its packages that are found here too, and not yet imported.

        None if one of its packages has a namesake here: any of the others may have imported that one.
        """
        found = [(each, spec) for name, each in other.packages.items() if each.modules and (spec := self.resolve(name))]
        if any(place_of(spec) != package.place for package, spec in found):
            return None
        return [package for package, _ in found if package.name not in sys.modules]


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


class _SourceOnly(SourceFileLoader):
    """Cached bytecode misses an edit made within a second that keeps the file's size."""

    def get_code(self, fullname: str) -> Any:
        IMPORTER.loaded |= Fingerprint.of([self.path])
        return self.source_to_code(self.get_data(self.path), self.path)


def _from_source(spec: ModuleSpec | None) -> ModuleSpec | None:
    if spec and spec.origin and type(spec.loader) is SourceFileLoader:
        spec.loader = _SourceOnly(spec.name, spec.origin)
    return spec


_OURS = {"orchestrator", "__main__"}
IMPORTER = _Importer()
