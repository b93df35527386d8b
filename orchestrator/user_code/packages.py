"""A package here is a top-level module, with all that was imported below it."""

import functools
import site
import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib.abc import MetaPathFinder
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple


def _list_standard_modules() -> frozenset[str]:
    if hasattr(sys, "stdlib_module_names"):  # It came with Python 3.10.
        return sys.stdlib_module_names
    import pkgutil

    folder = sysconfig.get_path("stdlib")
    found = pkgutil.iter_modules([folder, f"{folder}/lib-dynload"])
    return frozenset({*sys.builtin_module_names, *(module.name for module in found)})


STANDARD_MODULES = _list_standard_modules()
OUR_MODULES = frozenset({"orchestrator", "__main__"})
NEVER_THE_USERS = STANDARD_MODULES | OUR_MODULES
ALIAS = "__of_the_suite"  # A library's mere namesake is imported with this ending, so that both can be.


def get_attribute(module: object, name: str) -> Any:
    """Return a module's attribute or None, without waking a lazy module's `__getattr__`."""
    return getattr(module, "__dict__", {}).get(name)


class UsersSource(SourceFileLoader):
    """This loads one of the user's modules, always from its source: bytecode misses an edit made within a second."""

    def __init__(self, name: str, file: str, on_load: Callable[[str], None]) -> None:
        super().__init__(name, file)
        self.imports: dict[str, str | None] = {}  # The top-level names that it imported, each with its place.
        self._on_load = on_load

    @property
    def is_in_a_package(self) -> bool:
        return "." in self.name or self.is_package(self.name)

    def get_code(self, fullname: str) -> Any:
        self._on_load(self.path)
        return self.source_to_code(self.get_data(self.path), self.path)


@dataclass
class Package:
    """A package can be taken out of `sys.modules`, to make way for a namesake, and put back."""

    name: str
    place: str | None  # Its file or, for a namespace package, its folder.
    modules: dict[str, ModuleType] = field(default_factory=dict)

    @classmethod
    def from_modules(cls, name: str) -> "Package":
        module = sys.modules[name]
        # A namespace package's `_path` is read as it is: iterating over `__path__` would look it up again.
        folders = getattr(get_attribute(module, "__path__"), "_path", None) or [None]
        return cls(name, get_attribute(module, "__file__") or folders[0], _list_members(name))

    def take_out(self) -> "Package":
        self.modules = _list_members(self.name)
        for name in self.modules:
            del sys.modules[name]
        return self

    @property
    def imports(self) -> dict[str, str | None]:
        loaders = (get_attribute(module, "__loader__") for module in self.modules.values())
        sources = (loader for loader in loaders if isinstance(loader, UsersSource))
        return {name: place for source in sources for name, place in source.imports.items()}

    @property
    def is_native(self) -> bool:
        """A package with compiled code can't be loaded twice."""
        files = (get_attribute(module, "__file__") or "" for module in self.modules.values())
        return any(file.endswith(tuple(EXTENSION_SUFFIXES)) for file in files)


def _list_members(top: str) -> dict[str, ModuleType]:
    if top not in sys.modules:
        return {}
    if "__path__" not in getattr(sys.modules[top], "__dict__", ()):
        return {top: sys.modules[top]}
    prefix = f"{top}."
    return {name: module for name, module in list(sys.modules.items()) if name == top or name.startswith(prefix)}


class ChoosingFinder(MetaPathFinder):
    """This finder chooses among what the others find, so `resolve` doesn't ask it."""


def resolve(name: str, path: Sequence[str] | None = None) -> ModuleSpec | None:
    """Find what Python itself would import."""
    if path is None and name.endswith(ALIAS):
        spec = resolve(name.removesuffix(ALIAS))
        return spec_from_file_location(name, spec.origin) if spec and spec.has_location else None
    return next(filter(None, (finder.find_spec(name, path) for finder in _list_finders())), None)


def resolve_on(name: str, entries: Sequence[str]) -> ModuleSpec | None:
    """Find what Python itself would import, if `sys.path` had only these entries."""
    specs = (finder.find_spec(name, entries if finder is PathFinder else None) for finder in _list_finders())
    return next(filter(None, specs), None)


def _list_finders() -> list[Any]:
    return [each for each in sys.meta_path if hasattr(each, "find_spec") and not isinstance(each, ChoosingFinder)]


def get_place(spec: ModuleSpec) -> str | None:
    return spec.origin or next(iter(spec.submodule_search_locations or ()), None)


@functools.cache
def is_installed(path: str) -> bool:
    """Tell whether a path belongs to Python or to an installed library, rather than to the user."""
    return any(Path(path).is_relative_to(folder) for folder in _list_library_folders())


@functools.cache
def _list_library_folders() -> list[str]:
    own = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib")]
    return [*own, *site.getsitepackages(), site.getusersitepackages()]


class Rival(NamedTuple):
    """A rival pairs one of the user's modules with the library that it is in front of."""

    own: ModuleSpec
    library: ModuleSpec

    @property
    def may_be_a_copy(self) -> bool:
        """Tell a checkout of a library from a mere namesake, such as a neighbour `onnx.py` or `random.py`."""
        if self.own.name in STANDARD_MODULES:
            return False
        if not isinstance(self.own.loader, SourceFileLoader):  # Compiled code has no other name than its own.
            return True
        is_a_mere_file = self.library.submodule_search_locations and not self.own.submodule_search_locations
        return not (is_a_mere_file and is_installed(str(get_place(self.library))))

    @property
    def is_compiled(self) -> bool:
        files = [file for folder in self.own.submodule_search_locations or () for file in Path(folder).rglob("*")]
        return any(str(file).endswith(tuple(EXTENSION_SUFFIXES)) for file in (self.own.origin, *files))


def find_rival(name: str, own_path: Sequence[str], library_path: Sequence[str]) -> Rival | None:
    own = PathFinder.find_spec(name, own_path)
    if not (own and own.origin and (first := resolve(name)) and first.origin == own.origin):
        return None
    library = resolve_on(name, library_path)
    if library is None or (library.origin and Path(library.origin).resolve() == Path(own.origin).resolve()):
        return None
    return Rival(own, library)
