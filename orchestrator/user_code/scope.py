"""One of a suite's Python files, with the `sys.path` and the imports that are its own."""

import sys
from collections import Counter
from importlib import import_module  # Python's own, which the importer doesn't hear.
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.common.errors import CaseError
from orchestrator.system.fingerprint import hash_facts
from orchestrator.user_code.packages import (
    NEVER_THE_USERS,
    OUR_MODULES,
    Package,
    UsersSource,
    is_installed,
    place_of,
    resolve,
)
from orchestrator.user_code.rivals import Rival

if TYPE_CHECKING:
    from orchestrator.user_code.imports import Importer


class Import(NamedTuple):
    """The places of what an import statement got, and of the namesake that it passed over, if there is one."""

    got: str | None
    passed_over: str | None


class Account(NamedTuple):
    """What one file's code has imported, in whatever process."""

    file: str
    imports: dict[str, Import]
    doubts: list[str]  # About packages that may not be the ones that were meant.
    not_found_in: dict[str, list[str]]  # For each import, the entries of its own path that had no such module.

    def require_apart_from(self, other: "Account") -> None:
        """Two sides that each have a checkout must not both get one that is installed, or on PYTHONPATH."""
        for name in self.imports.keys() & other.imports.keys():
            own, others = self.imports[name], other.imports[name]
            if own.got == others.got and own.passed_over != others.passed_over:
                file, place = (self.file, own.passed_over) if own.passed_over else (other.file, others.passed_over)
                raise CaseError(
                    "load",
                    f"both sides got {name!r} from {own.got}, which is in front of {place}; "
                    f"have {file} insert its checkout at the start of sys.path",
                )


class Scope:
    """Its path and packages stay in force until another's are."""

    def __init__(self, file: Path, importer: "Importer") -> None:
        self.file, self.folder, self._importer = file, str(file.parent), importer
        self.is_a_side = False
        self.module: ModuleType | None = None
        self.path: list[str] = []
        self.packages: dict[str, Package] = {}
        self._imports: dict[str, Import] = {}
        self._not_found_in: dict[str, list[str]] = {}
        self._prepared: set[tuple[str, ...]] = set()  # A name, and the path that it was looked up on.
        self.borrowed: dict[str, str] = {}  # Packages from where its own path doesn't lead, each with its place.

    def load(self) -> ModuleType:
        if self.module is None:
            with self:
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
        """Whether it put a checkout in front of a package that was imported already, and so may have got that one."""
        if shadowed := [each.name for each in self._adopt_path() if each.name not in self.packages]:
            for package in self.packages.values():
                package.take_out()
            self.packages, self._prepared = {}, set()
            for name in shadowed:
                self._importer.make_way_for(name, self)
        return bool(shadowed)

    def _import(self) -> ModuleType:
        name, spec = self.file.stem, None
        if name.isidentifier() and name not in OUR_MODULES:
            spec = resolve(name := self._importer.claim(name, self))
        is_taken = name in sys.modules and Package.imported(name).place != str(self.file)
        if spec and spec.origin == str(self.file) and not is_taken:
            return import_module(name)  # By its own name, so that a spawned process finds it too.
        loader = UsersSource(f"suite_code_{hash_facts(str(self.file))}", str(self.file), self._importer.note_loaded)
        spec = spec_from_loader(loader.name, loader)
        assert spec is not None
        module = sys.modules[loader.name] = module_from_spec(spec)
        loader.exec_module(module)
        return module

    def __enter__(self) -> None:
        self._importer.switch_to(self)
        self._importer.running.append(self)

    def __exit__(self, *_: object) -> None:
        self._importer.running.pop()
        for package in self._adopt_path():
            self._refuse_a_second(package)
            if package.name in self._imports:
                self.borrowed[package.name] = str(package.place)

    def _refuse_a_second(self, package: Package) -> None:
        if package.name in self.packages:
            raise CaseError(
                "load",
                f"{self.file} put another {package.name!r} on sys.path after it had imported {package.place}; "
                "give each checkout a file of its own",
            )

    def _adopt_path(self) -> list[Package]:
        """Take over what its code did to `sys.path`. Returns the packages that this puts out of reach."""
        if sys.path == self.path or self._importer.current is not self:
            return []
        sys.path[:] = self.path = list(dict.fromkeys(sys.path))
        roots = [each for each in self._importer.roots(sys.path) if each != self.folder]
        names = {name for name in sys.modules if "." not in name} - NEVER_THE_USERS
        return [package for name in names if (package := self._shadowed(name, roots))]

    def _shadowed(self, name: str, entries: list[str]) -> Package | None:
        """The imported package of that name, if these entries of the path now put another in front of it."""
        own = PathFinder.find_spec(name, entries)
        if not (own and (spec := resolve(name))) or place_of(spec) != place_of(own):
            return None
        package, rival = Package.imported(name), self._importer.find_rival(name)
        if package.place == place_of(spec) or (rival and not rival.may_be_a_copy):
            return None
        if not package.is_native:
            return package
        if name in self._imports or name in self.packages:
            self.borrowed[name] = str(package.place)
        return None

    def prepare_import(self, name: str) -> str | None:
        """Called at each import statement, since the path may be put back right after it. Returns the place."""
        if (name, *sys.path) not in self._prepared:
            added = list(Counter(sys.path) - Counter(self.path))
            if name in sys.modules and (package := self._shadowed(name, added)):
                self._refuse_a_second(package)
                self._importer.make_way_for(name, self)
            if name not in self._imports or name not in sys.modules:
                got = place_of(spec) if (spec := resolve(name)) else None
                own = [each for each in sys.path if each in added or self._importer.is_own(each, self)]
                self._imports[name] = Import(got, self._passed_over(name, got, own))
                self._not_found_in[name] = [each for each in own if not PathFinder.find_spec(name, [each])]
            self._note_copies_held_by(name)
            self._prepared.add((name, *sys.path))
        return self._imports[name].got

    def _note_copies_held_by(self, library: str) -> None:
        """A library is imported once, and keeps the modules that it got for whichever file came first."""
        waiting, seen = [] if library in self.packages else [library], {library, *self.packages}
        while waiting:
            for name, place in list(self._importer.held_by_libraries.get(waiting.pop(), {}).items()):
                if self._differs(name, place):
                    self.borrowed[name] = f"{place} (through {library!r})"
                if name not in seen:
                    seen.add(name)
                    waiting.append(name)

    def _differs(self, name: str, place: str) -> bool:
        """Tell whether a library that was imported now would get another module of that name."""
        if rival := self._importer.find_rival(name):
            return place != (rival.own if rival.may_be_a_copy else rival.library).origin
        return not is_installed(place) and (spec := resolve(name)) is not None and spec.origin != place

    def _passed_over(self, name: str, got: str | None, entries: list[str]) -> str | None:
        own, spec = PathFinder.find_spec(name, entries), resolve(name)
        if got is None or spec is None or own is None or own.origin in (None, got, str(self.file)):
            return None
        is_the_same = Path(got).resolve() == Path(str(own.origin)).resolve()
        return own.origin if Rival(own, spec).may_be_a_copy and not is_the_same else None

    def account(self) -> Account:
        doubts = {name: f"{place}, which its own sys.path doesn't lead to" for name, place in self.borrowed.items()}
        for name, (got, passed_over) in self._imports.items():
            if passed_over:
                doubts[name] = f"{got}, which is in front of {passed_over} on sys.path"
        advice = "put the copy that it means beside it, or at the start of sys.path"
        texts = [f"it got {name!r} from {doubt}; {advice}" for name, doubt in doubts.items()]
        return Account(str(self.file), self._imports, texts, self._not_found_in)
