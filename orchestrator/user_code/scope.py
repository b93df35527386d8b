"""Each of a suite's Python files has a scope, with a `sys.path` and imports of its own."""

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Mapping
from importlib import import_module  # This is Python's own, which the importer doesn't hear.
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from orchestrator.common.errors import CaseError
from orchestrator.system.fingerprint import hash_facts
from orchestrator.user_code.imported_code import ImportedCode, find_imported_code
from orchestrator.user_code.packages import (
    NEVER_THE_USERS,
    OUR_MODULES,
    Package,
    Rival,
    UsersSource,
    get_attribute,
    get_place,
    is_installed,
    resolve,
)
from orchestrator.user_code.switching import Namespace, Switcher

_UNNAMED = "suite_code_"  # The module of a file that can't be imported by its own name starts so.


class Import(NamedTuple):
    """An import has the place of what it got, and that of the namesake that it passed over, if there is one."""

    got: str | None
    passed_over: str | None


class Account(NamedTuple):
    """An account says what one file's code has imported, in whatever process."""

    file: str
    imports: dict[str, Import]
    doubts: list[str]  # Each tells of a package that may not be the one that was meant.
    not_found_in: dict[str, list[str]]  # An import → the entries of its own path that had no such module.

    def require_apart_from(self, other: "Account") -> None:
        """Refuse two sides that each have a checkout, and both got one that is installed or on PYTHONPATH."""
        for name in self.imports.keys() & other.imports.keys():
            own, others = self.imports[name], other.imports[name]
            if own.got == others.got and own.passed_over != others.passed_over:
                file, place = (self.file, own.passed_over) if own.passed_over else (other.file, others.passed_over)
                what = f"both sides got {name!r} from {own.got}, which is in front of {place}"
                raise CaseError("load", f"{what}; have {file} insert its checkout at the start of sys.path")


class Scope(Namespace):
    """A scope runs one file's code. Its path and packages stay in force until another's are."""

    def __init__(self, file: Path, switcher: "Switcher[Scope]") -> None:
        super().__init__(file)
        self._switcher = switcher
        self.is_a_side = False
        self.module: ModuleType | None = None
        self._imports: dict[str, Import] = {}
        self._not_found_in: dict[str, list[str]] = {}
        self._prepared: set[tuple[str, ...]] = set()  # Each is a name, and the path that it was looked up on.
        self._code, self._code_size = ImportedCode({}, ""), -1
        self._known_modules: set[str] = set()
        self._usual_folder = Path.cwd()
        self._own_folder: Path | None = None  # The file made this the current one as it was imported.

    def load(self) -> ModuleType:
        if self.module is None:
            self._usual_folder = Path.cwd()
            with self:
                try:
                    module = self._import()
                except Exception:
                    if not self._must_start_over():
                        raise
                    self.module = self._import()
                else:
                    self.module = self._import() if self._must_start_over() else module
                if Path.cwd() != self._usual_folder:
                    self._own_folder = Path.cwd()
        return self.module

    def _must_start_over(self) -> bool:
        """Tell whether the file put a checkout in front of an imported package, and so may have got that one."""
        if shadowed := [each.name for each in self._adopt_path() if each.name not in self.packages]:
            for package in self.packages.values():
                package.take_out()
            self.packages, self._prepared = {}, set()
            for name in shadowed:
                self._switcher.make_way_for(name, self)
        return bool(shadowed)

    def _import(self) -> ModuleType:
        name, spec = self.file.stem, None
        if name.isidentifier() and name not in OUR_MODULES:
            spec = resolve(name := self._switcher.claim(name, self))
        is_taken = name in sys.modules and Package.from_modules(name).place != str(self.file)
        if spec and spec.origin == str(self.file) and not is_taken:
            return import_module(name)  # Under its own name, a spawned process finds it too.
        loader = UsersSource(_UNNAMED + hash_facts(str(self.file)), str(self.file), self._switcher.note_loaded)
        spec = spec_from_loader(loader.name, loader)
        assert spec is not None
        module = sys.modules[loader.name] = module_from_spec(spec)
        loader.exec_module(module)
        return module

    def __enter__(self) -> None:
        self._switcher.before_each_turn()
        self._switcher.switch_to(self)
        self._switcher.running.append(self)
        self._switcher.used.add(self)
        if len(sys.modules) != len(self._known_modules):
            self._known_modules = set(sys.modules)
        if self._own_folder:
            with contextlib.suppress(OSError):  # It may have been a temporary one.
                os.chdir(self._own_folder)

    def __exit__(self, *_: object) -> None:
        self._switcher.before_each_turn()
        self._switcher.running.pop()
        for package in self._adopt_path():
            self._refuse_a_second(package)
            if package.name in self._imports:
                self.borrowed[package.name] = str(package.place)
        if len(sys.modules) != len(self._known_modules) and self._switcher.current is self:
            self._keep_imports_apart()
        if self._own_folder and self not in self._switcher.running:
            os.chdir(self._usual_folder)

    def _keep_imports_apart(self) -> None:
        """Leave no other file what this one's code has just loaded by hand, or found by a relative path."""
        for name in set(sys.modules) - self._known_modules:
            if "." not in name and not name.startswith(_UNNAMED):
                self.adopts(name)
        for entry in [each for each in list(sys.path_importer_cache) if not str(each).startswith("/")]:
            del sys.path_importer_cache[entry]

    def adopts(self, top: str) -> bool:
        """Tell whether a package is the scope's. One that its code loaded by hand, from a file's path, becomes so."""
        if top not in self.packages and top not in NEVER_THE_USERS:
            place = get_attribute(sys.modules.get(top), "__file__")
            is_users = isinstance(place, str) and not is_installed(place) and not self._switcher.find_rival(top)
            if is_users and not ((spec := resolve(top)) and spec.origin == place):
                self.packages[top] = Package(top, place)
        return top in self.packages

    def _refuse_a_second(self, package: Package) -> None:
        if package.name in self.packages:
            what = f"{self.file} put another {package.name!r} on sys.path after it had imported {package.place}"
            raise CaseError("load", f"{what}; give each checkout a file of its own")

    def _adopt_path(self) -> list[Package]:
        """Take over what its code did to `sys.path`, and return the packages that this puts out of reach."""
        if sys.path == self.path or self._switcher.current is not self:
            return []
        sys.path[:] = self.path = list(dict.fromkeys(x if x in self.path else self._anchor(x) for x in sys.path))
        roots = [each for each in self._switcher.list_roots(sys.path) if each != self.folder]
        names = {name for name in sys.modules if "." not in name} - NEVER_THE_USERS
        return [package for name in names if (package := self._find_shadowed(name, roots))]

    def _anchor(self, entry: str) -> str:
        """Return the folder that a relative entry leads to, if that is only so through the file's own `chdir`."""
        place = Path(getattr(sys.path_importer_cache.get(entry), "path", None) or entry).absolute()
        return entry if place == self._usual_folder / entry else str(place)

    def _find_shadowed(self, name: str, entries: list[str]) -> Package | None:
        """Return the imported package of that name, if these entries of the path now put another in front of it."""
        own = PathFinder.find_spec(name, entries)
        if not (own and (spec := resolve(name))) or get_place(spec) != get_place(own):
            return None
        package, rival = Package.from_modules(name), self._switcher.find_rival(name)
        if package.place == get_place(spec) or (rival and not rival.may_be_a_copy):
            return None
        if not package.is_native:
            return package
        if name in self._imports or name in self.packages:
            self.borrowed[name] = str(package.place)
        return None

    def prepare_import(self, name: str) -> str | None:
        """Note where an import statement will lead, and return that place. The path may be put back right after."""
        if (name, *sys.path) not in self._prepared:
            added = list(Counter(sys.path) - Counter(self.path))
            if name in sys.modules and (package := self._find_shadowed(name, added)):
                self._refuse_a_second(package)
                self._switcher.make_way_for(name, self)
            if name not in self._imports or name not in sys.modules:
                got = get_place(spec) if (spec := resolve(name)) else None
                own = [each for each in sys.path if each in added or self._switcher.is_own(each, self)]
                self._imports[name] = Import(got, self._find_passed_over(name, got, own))
                self._not_found_in[name] = [each for each in own if not PathFinder.find_spec(name, [each])]
            self._note_copies_held_by(name)
            self._prepared.add((name, *sys.path))
        return self._imports[name].got

    def _note_copies_held_by(self, library: str) -> None:
        """Note other copies that a library holds, since it keeps the modules that it got for the first file."""
        waiting, seen = [] if library in self.packages else [library], {library, *self.packages}
        while waiting:
            for name, place in list(self._switcher.held_by_libraries.get(waiting.pop(), {}).items()):
                if self._differs(name, place):
                    self.borrowed[name] = f"{place} (through {library!r})"
                if name not in seen:
                    seen.add(name)
                    waiting.append(name)

    def _differs(self, name: str, place: str) -> bool:
        """Tell whether a library that was imported now would get another module of that name."""
        if rival := self._switcher.find_rival(name):
            return place != (rival.own if rival.may_be_a_copy else rival.library).origin
        return not is_installed(place) and (spec := resolve(name)) is not None and spec.origin != place

    def _find_passed_over(self, name: str, got: str | None, entries: list[str]) -> str | None:
        own, spec = PathFinder.find_spec(name, entries), resolve(name)
        if got is None or spec is None or own is None or own.origin in (None, got, str(self.file)):
            return None
        is_the_same = Path(got).resolve() == Path(str(own.origin)).resolve()
        return own.origin if Rival(own, spec).may_be_a_copy and not is_the_same else None

    def find_imported_code(self, heard: Mapping[str, set[str]]) -> ImportedCode:
        """Return what the file imports. The search is repeated only once more has been imported."""

        def count_imports() -> int:
            return len(self.loaded_files) + sum(len(heard.get(file, ())) for file in self._code.files)

        if count_imports() != self._code_size:
            self._code = find_imported_code(str(self.file), self.loaded_files, heard, self.path)
            self._code_size = count_imports()
        return self._code

    def list_known_modules(self) -> list[str]:
        """List its file and the user's modules that it is known to have, without reading any."""
        places = [*(x.got for x in self._imports.values()), *(x.place for x in self.packages.values())]
        return [str(self.file), *self.loaded_files, *(place for place in places if place and not is_installed(place))]

    def give_account(self) -> Account:
        doubts = {name: f"{place}, which its own sys.path doesn't lead to" for name, place in self.borrowed.items()}
        for name, (got, passed_over) in self._imports.items():
            if passed_over:
                doubts[name] = f"{got}, which is in front of {passed_over} on sys.path"
        advice = "put the copy that it means beside it, or at the start of sys.path"
        texts = [f"it got {name!r} from {doubt}; {advice}" for name, doubt in doubts.items()]
        return Account(str(self.file), self._imports, texts, self._not_found_in)
