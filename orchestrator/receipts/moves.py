"""A cache may be restored beside a checkout that lies somewhere else, as CI does."""

import functools
import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from orchestrator.system.cache import get_cache_folder
from orchestrator.system.fingerprint import Fingerprint

_LARGEST_TEXT = 2**20
_LOST = "\0"


class Places(NamedTuple):
    """These are the folders that may move."""

    home: str  # The suite or the recipe lies here.
    cache: str
    python: str

    @classmethod
    def around(cls, home: Path | str) -> "Places":
        return cls(os.path.normpath(home), str(get_cache_folder()), sys.prefix)


class Move:
    """It leads from the places where something was stored to those where it is wanted."""

    def __init__(self, old: Places, new: Places) -> None:
        self._homes, self.has_moved = (old.home, new.home), old != new
        self._forward = dict([_find_roots(old.home, new.home), *zip(old[1:], new[1:], strict=True)])
        # A path that still leads to an old place says nothing of the new one.
        self._backward = dict.fromkeys(self._forward, _LOST) | {new: old for old, new in self._forward.items()}
        folders = sorted(self._backward, key=len, reverse=True)
        self._pattern = re.compile(rf"(?<![\w.-])({'|'.join(map(re.escape, folders))})(?![\w.-])")

    def forward(self, text: str) -> str:
        """Put the new places in the place of the old."""
        return self._pattern.sub(lambda x: self._forward.get(x[0], x[0]), text) if self.has_moved else text

    def backward(self, text: str) -> str:
        """Return what a text of the new places would have been in the old."""
        return self._pattern.sub(lambda x: self._backward[x[0]], text) if self.has_moved else text

    def keeps(self, path: str, holds: Callable[[str], bool]) -> bool:
        """Tell whether a fact still holds wherever the code that read this path may be led now."""
        if not self.has_moved:
            return holds(path)
        old, new = self._homes
        meant, others = self.forward(path), {path, os.path.normpath(f"{new}/{os.path.relpath(path, old)}")}
        return holds(meant) and all(holds(each) for each in others - {meant} if os.path.lexists(each))

    def keeps_all(self, taken: Fingerprint) -> bool:
        if not self.has_moved:
            return taken.is_current()

        def holds(field: str, fact: str, path: str) -> bool:
            return Fingerprint(**{field: {path: fact}}).is_current()

        facts = ((field, *each) for field in ("files", "listings", "entries") for each in getattr(taken, field).items())
        return (
            Fingerprint(libraries=taken.libraries).is_current()
            and all(self.keeps(path, functools.partial(holds, field, fact)) for field, path, fact in facts)
            and not self.is_tied_to_the_past(taken.files)
        )

    def is_tied_to_the_past(self, files: Iterable[str]) -> bool:
        """Tell whether one of these spells out an old place, and so would be led there."""
        moved = (Path(new) for file in files if (new := self.forward(file)) != file)
        contents = (file.read_bytes() for file in moved if file.is_file() and file.stat().st_size <= _LARGEST_TEXT)
        return any(_LOST in self.backward(os.fsdecode(each)) for each in contents if b"\0" not in each)


def find_place_in_checkout(folder: Path | str) -> str | None:
    """Return a folder's path from the top of its git repository. Another folder there is no copy, however alike."""
    path = Path(os.path.normpath(folder))
    return next((str(path.relative_to(top)) for top in (path, *path.parents) if (top / ".git").exists()), None)


def _find_roots(old: str, new: str) -> tuple[str, str]:
    """Return the two checkouts, which is what is left of the homes without their common end."""
    while old != new and Path(old).name == Path(new).name and min(old.count("/"), new.count("/")) > 1:
        old, new = str(Path(old).parent), str(Path(new).parent)
    return old, new
