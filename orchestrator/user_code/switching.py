"""Only one file's path and packages are in force at a time. They are switched in `sys.path` and `sys.modules`."""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from orchestrator.system.fingerprint import Fingerprint
from orchestrator.user_code.packages import ALIAS, Package, Rival, find_rival, is_installed
from orchestrator.user_code.process_pools import ProcessPools


class Namespace:
    """A namespace holds the path and the packages that are one Python file's own."""

    def __init__(self, file: Path) -> None:
        self.file, self.folder = file, str(file.parent)
        self.path: list[str] = []
        self.packages: dict[str, Package] = {}
        self.borrowed: dict[str, str] = {}  # Its own path doesn't lead to these packages, which have these places.
        self.loaded_files: set[str] = set()  # These modules were loaded while it was in force.
        self.pools = ProcessPools()


AnyNamespace = TypeVar("AnyNamespace", bound=Namespace)


class Switcher(Generic[AnyNamespace]):
    def __init__(self) -> None:
        self.current: AnyNamespace | None = None
        self.running: list[AnyNamespace] = []  # Their code is being run, in any thread.
        self.before_each_turn: Callable[[], object] = bool  # It is called just before `running` changes.
        self.used: set[AnyNamespace] = set()  # Their code has run in this case.
        self.loaded = Fingerprint()  # It covers the user's modules, as they were when they were imported.
        self.held_by_libraries: dict[str, dict[str, str]] = {}  # A library → what it imported for a scope, and where.
        self._scopes: dict[Path, AnyNamespace] = {}
        self._common_path: list[str] = []
        self._hidden: dict[str, Package] = {}  # The current scope has copies of its own of these libraries.
        self._yielded: set[str] = set()  # These are back for a while, since our own code needs them.
        self._rivals: dict[str, Rival | None] = {}
        self._path_of_rivals: list[str] = []

    def note_loaded(self, file: str) -> None:
        self.loaded |= Fingerprint.take([file])
        if self.current:
            self.current.loaded_files.add(file)

    def is_own(self, entry: str, scope: Namespace) -> bool:
        """Tell whether an entry of the path is there for this scope's sake."""
        return entry == scope.folder or not (entry in self._common_path or is_installed(entry))

    def list_roots(self, path: Sequence[str]) -> list[str]:
        """List the entries of a path under which the user's own code lies."""
        folders = {scope.folder for scope in self._scopes.values()}
        return [each for each in path if each in folders or not (each in self._common_path or is_installed(each))]

    def find_rival(self, name: str) -> Rival | None:
        """Find the user's module of that name, if the path puts it in front of a library."""
        if sys.path != self._path_of_rivals:
            self._rivals, self._path_of_rivals = {}, list(sys.path)
        rivals = self._rivals
        if name not in rivals:
            rivals[name] = None  # Looking may import.
            rivals[name] = find_rival(name, self.list_roots(sys.path), self.list_library_path())
        return rivals[name]

    def list_library_path(self) -> list[str]:
        """List the entries of the path that are there for no scope's sake."""
        if self.current is None:
            return list(sys.path)
        folders = {scope.folder for scope in self._scopes.values()}
        return [x for x in sys.path if x in self._common_path or (is_installed(x) and x not in folders)]

    def switch_to(self, scope: AnyNamespace) -> None:
        if scope is self.current:
            for name in list(self._yielded):
                self._take_back(name, scope)
            return
        self._leave()
        sys.path[:] = scope.path = list(dict.fromkeys([*(scope.path or [scope.folder]), *self._common_path]))
        self.current = scope
        scope.pools.put_in()
        for package in scope.packages.values():
            self._put_in(package)

    def claim(self, name: str, scope: Namespace) -> str:
        """Put the scope's own module of that name within reach, and return the name to import it by."""
        if name in self._yielded:
            self._take_back(name, scope)
        if name in scope.packages or (rival := self.find_rival(name)) is None:
            return name
        if not rival.may_be_a_copy:
            return name + ALIAS
        if name in sys.modules and rival.is_compiled and Package.from_modules(name).is_native:
            scope.borrowed[name] = str(Package.from_modules(name).place)
        else:
            self.make_way_for(name, scope)
        return name

    def _yield_to_library(self, name: str, scope: Namespace) -> None:
        own = scope.packages.get(name)
        if name in self._yielded or not ((rival := self.find_rival(name)) and rival.may_be_a_copy):
            return
        if own and name in sys.modules and Package.from_modules(name).is_native:
            return
        if own:
            own.take_out()
        if name in self._hidden:
            sys.modules.update(self._hidden.pop(name).modules)
        self._yielded.add(name)

    def _take_back(self, name: str, scope: Namespace) -> None:
        self._yielded.discard(name)
        if name in scope.packages:
            self._put_in(scope.packages[name])

    def _leave(self) -> None:
        old = self.current
        if old:
            old.pools.take_out()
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
            self._hidden.setdefault(package.name, Package.from_modules(package.name).take_out())
        sys.modules.update(package.modules)

    def make_way_for(self, name: str, scope: Namespace) -> None:
        """Hide a library from the current scope, which has a namesake."""
        scope.packages[name] = Package(name, None)
        self._put_in(scope.packages[name])


def _is_library(entry: str, scope: Namespace) -> bool:
    """Tell whether a library added an entry to the path, which must then hold for all scopes."""
    return entry != scope.folder and is_installed(entry)
