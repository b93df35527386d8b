"""Each of a suite's Python files gets the imports that it would have in a process of its own.

Without this, two checkouts of one package would share whichever was imported first, and so always agree.

A file's folder comes first on its path, as a script's does. Where a module there has a library's name, the asker
decides: the user's code gets the user's, and ours gets the library. Other libraries get a checkout for as long as they
work for the user's code, and never a mere namesake.
"""

import builtins
import importlib
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from orchestrator.user_code.imported_code import ImportedCode
from orchestrator.user_code.packages import (
    ALIAS,
    NEVER_THE_USERS,
    OUR_MODULES,
    ChoosingFinder,
    Package,
    Rival,
    UsersSource,
    get_attribute,
    get_place,
    is_installed,
    resolve,
    resolve_on,
)
from orchestrator.user_code.scope import Scope
from orchestrator.user_code.switching import Switcher
from orchestrator.user_code.unwritten_memory import UNWRITTEN


class Asker(NamedTuple):
    """The asker is the module that imports another."""

    name: str
    source: UsersSource | None  # It is None unless the module is the user's.

    @classmethod
    def from_globals(cls, names: dict[str, Any]) -> "Asker":
        loader = names.get("__loader__")
        return cls(str(names.get("__name__")), loader if isinstance(loader, UsersSource) else None)

    @property
    def top(self) -> str:
        return self.name.partition(".")[0]


# It takes the asker, a top-level name, and a function that does the import with that name or another in its place.
Listener = Callable[[Asker, str, Callable[[str], ModuleType]], ModuleType]


def hear_imports(listener: Listener) -> None:
    """Have the listener carry out every import from now on, since a finder isn't asked for what is imported already."""
    python_import, python_import_module = builtins.__import__, importlib.import_module

    def hear_statement(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        names = globals if isinstance(globals, dict) else sys._getframe(1).f_globals
        asker = Asker.from_globals(names)
        if level:
            return listener(asker, asker.top, lambda _: python_import(name, globals, locals, fromlist, level))
        if fromlist == []:  # Compiled code imports so, in the name of whichever module called it.
            asker = Asker("", None) if asker.source else asker
        top, dot, rest = name.partition(".")
        return listener(asker, top, lambda used: python_import(used + dot + rest, globals, locals, fromlist))

    def hear_function(name: str, package: str | None = None) -> ModuleType:
        asker, (top, dot, rest) = Asker.from_globals(sys._getframe(1).f_globals), name.partition(".")
        if not top:
            return listener(asker, (package or "").partition(".")[0], lambda _: python_import_module(name, package))
        return listener(asker, top, lambda used: python_import_module(used + dot + rest))

    builtins.__import__, importlib.import_module = hear_statement, hear_function


class Importer(Switcher[Scope], ChoosingFinder):
    def __init__(self) -> None:
        super().__init__()
        self._asked_by_user: set[str] = set()  # The user's own imports are waiting for these names.
        self._heard: dict[str, set[str]] = {}  # One of the user's modules → the files that its imports gave it.

    def get_scope(self, file: Path) -> Scope:
        if not self._scopes:
            is_installed(str(file))  # Its first call imports, which must not be heard.
            sys.meta_path.insert(0, self)
            UNWRITTEN.wrap_torch()
            hear_imports(self._hear)
        if file not in self._scopes:
            self._scopes[file] = Scope(file, self)
        return self._scopes[file]

    def take_imported_code(self) -> dict[str, ImportedCode]:
        """Return what each file that has run since the last call imports."""
        used, self.used = self.used, set()
        return {str(scope.file): scope.find_imported_code(self._heard) for scope in used}

    def list_files(self) -> list[str]:
        return list(map(str, self._scopes))

    def find_code_of(self, files: Iterable[str]) -> dict[str, ImportedCode]:
        """Return what each of these files imports, if it has ever run here."""
        scopes = {file: self._scopes[Path(file)] for file in files if Path(file) in self._scopes}
        return {file: scope.find_imported_code(self._heard) for file, scope in scopes.items()}

    def _hear(self, asker: Asker, top: str, do_import: Callable[[str], ModuleType]) -> ModuleType:
        module = self._carry_out(asker, top, do_import)
        if top == "torch":
            UNWRITTEN.wrap_torch()
        return module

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
        if top not in NEVER_THE_USERS and (place := get_attribute(sys.modules.get(top), "__file__")):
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
            module = do_import(name)
        finally:
            self._asked_by_user.discard(name)
        if name not in NEVER_THE_USERS and (file := get_attribute(module, "__file__")):
            self._heard.setdefault(source.path, set()).add(file)
        return module

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        scope = self.current
        if scope is None or target is not None:
            return None
        if path is not None:
            is_own = (top := name.partition(".")[0]) not in self._yielded and scope.adopts(top)
            return self._load_from_source(resolve(name, path)) if is_own else None
        if (rival := self.find_rival(name)) and self._means_the_library(rival, scope):
            return resolve_on(name, self.list_library_path())
        spec = self._find_own_spec(name) or self._borrow_spec(name, scope)
        if spec is None:
            return None
        for other in self._scopes.values():
            package = other.packages.get(name) if other is not scope else None
            if package and package.modules and package.place == get_place(spec):
                shared = self._list_sharable(other, scope)
                if name in shared or package.is_native:
                    found = [each for each in shared.values() if each.name not in sys.modules and resolve(each.name)]
                    return ModuleSpec(name, _Sharing(scope, [package, *found]), origin=spec.origin)
        scope.packages[name] = Package(name, get_place(spec))
        return self._load_from_source(spec)

    def _means_the_library(self, rival: Rival, scope: Scope) -> bool:
        name = rival.own.name
        return name in self._yielded or not (rival.may_be_a_copy and (self.running or name in scope.packages))

    def _find_own_spec(self, name: str) -> ModuleSpec | None:
        own = PathFinder.find_spec(name.removesuffix(ALIAS), self.list_roots(sys.path))
        spec = own and resolve(name)
        return spec if own and spec and get_place(spec) == get_place(own) else None

    def _borrow_spec(self, name: str, scope: Scope) -> ModuleSpec | None:
        """Find a module on another file's path, since a hook may count on the one that its model's file set up."""
        if name not in self._asked_by_user and (scope.is_a_side or not self.running):
            return None  # A library that looks for an optional package must not find another case's file.
        for other in self._scopes.values():
            spec = PathFinder.find_spec(name, self.list_roots(other.path)) if other is not scope else None
            if spec and (spec.origin or name in other.packages) and not resolve(name):
                scope.borrowed[name] = str(get_place(spec))
                return spec
        return None

    def _list_sharable(self, other: Scope, scope: Scope) -> dict[str, Package]:
        """List the other's packages that have imported nothing for which the current scope has a namesake."""
        held = {name: package for name, package in other.packages.items() if package.modules}
        imports = {name: package.imports for name, package in held.items()}
        places = {name: place for each in imports.values() for name, place in each.items()}
        places |= {name: package.place for name, package in held.items()}
        differing = {name for name, place in places.items() if (spec := resolve(name)) and get_place(spec) != place}
        if differing and other.is_a_side and scope.is_a_side:  # A library may have imported that one for any of them.
            return {}
        while more := {name for name in held.keys() - differing if differing & imports[name].keys()}:
            differing |= more
        return {name: package for name, package in held.items() if name not in differing}

    def _load_from_source(self, spec: ModuleSpec | None) -> ModuleSpec | None:
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = UsersSource(spec.name, spec.origin, self.note_loaded)
        return spec


class _Sharing(Loader):
    """This loader hands a scope the very packages that another has imported."""

    def __init__(self, scope: Scope, packages: list[Package]) -> None:
        self._scope, self._packages = scope, packages

    def exec_module(self, module: ModuleType) -> None:
        for package in self._packages:
            self._scope.packages[package.name] = package
            sys.modules.update(package.modules)


IMPORTER = Importer()
