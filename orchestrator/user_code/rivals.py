"""A rival is one of the user's modules that has the name of a library."""

from collections.abc import Sequence
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import NamedTuple

from orchestrator.user_code.packages import STANDARD_MODULES, get_place, is_installed, resolve, resolve_on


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
