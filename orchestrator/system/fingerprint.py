"""A fingerprint says what something depends on: files by their content, and libraries by their versions."""

import functools
import hashlib
import json
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from orchestrator.system.folder_walk import walk_following_links

ABSENT = "absent"
Stamp = Optional[tuple[int, ...]]  # It is None where there is no file.
_read_status = os.stat  # A watch doesn't hear this one.


@dataclass(frozen=True)
class Fingerprint:
    files: dict[str, str] = field(default_factory=dict)  # A file's or a folder's path → the digest of its content.
    libraries: dict[str, str] = field(default_factory=dict)  # A distribution's name → its version.
    listings: dict[str, str] = field(default_factory=dict)  # A folder's path → the digest of the names in it.
    entries: dict[str, str] = field(default_factory=dict)  # A path → where it links to, or whether it is a folder.

    @classmethod
    def take(
        cls,
        paths: Iterable[Path | str],
        libraries: Iterable[str] = (),
        listings: Iterable[Path] = (),
        entries: Iterable[Path] = (),
    ) -> "Fingerprint":
        return cls(
            {str(path): hash_contents(path) for path in paths},
            {name: _find_version(name) for name in libraries},
            {str(folder): _hash_listing(folder) for folder in listings},
            {str(path): _describe_entry(path) for path in entries},
        )

    def __or__(self, other: "Fingerprint") -> "Fingerprint":
        return Fingerprint(*(own | theirs for own, theirs in zip(vars(self).values(), vars(other).values())))

    def is_current(self) -> bool:
        """Tell whether all is as it was. That is cheap, since a file is read again only once it has been touched."""
        for path, digest in self.files.items():
            if hash_contents(path) != digest:
                return False
        if not (self.libraries or self.listings or self.entries):
            return True
        return self == self.take(self.files, self.libraries, map(Path, self.listings), map(Path, self.entries))

    def move(self, move: Callable[[str], str]) -> "Fingerprint":
        """Return the same facts of other paths."""
        by_path = self.files, self.listings, self.entries
        files, listings, entries = ({move(path): fact for path, fact in each.items()} for each in by_path)
        return Fingerprint(files, self.libraries, listings, entries)


def hash_facts(facts: Any) -> str:
    """Return a short name for plain data."""
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=str).encode()).hexdigest()[:20]


def hash_contents(path: Path | str) -> str:
    """Return the digest of a file, or of all that a folder holds."""
    try:
        status = os.stat(path)  # noqa: PTH116 (pathlib is slow for 100,000 cases)
        if stat.S_ISDIR(status.st_mode):
            return hash_facts({str(file.relative_to(path)): hash_contents(file) for file in walk_files(Path(path))})
        return _hash_bytes_in(str(path), make_stamp(status)) if stat.S_ISREG(status.st_mode) else ABSENT
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return ABSENT


def _hash_listing(folder: Path) -> str:
    return hash_facts(sorted(path.name for path in folder.glob("*") if not _is_hidden(path.name)))


def _describe_entry(path: Path) -> str:
    return str(path.readlink() if path.is_symlink() else path.is_dir())


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file that must be there."""
    return _hash_bytes_in(str(path), make_stamp(path.stat()))


def make_stamp(status: os.stat_result) -> tuple[int, ...]:
    """Identify a file's state. The time of change is included, since `cp -p` and archives can't set it back."""
    return stat.S_IFMT(status.st_mode), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def choose_untraced_start(path: str) -> Optional[int]:
    """Return a folder's descriptor that spares a look the trace. For an absolute path, the system ignores it."""
    return 0 if path.startswith("/") else None


def read_stamp(path: str) -> Stamp:
    """Return what changes whenever a file does. It starts with the file's type, and ends with its time of change."""
    try:
        return make_stamp(_read_status(path, dir_fd=choose_untraced_start(path)))
    except (OSError, ValueError):
        return None


@functools.cache
def _hash_bytes_in(path: str, _stamp: tuple[int, ...]) -> str:
    digest = hashlib.sha256()
    with Path(path).open("rb") as file:
        while chunk := file.read(2**18):
            digest.update(chunk)
    return digest.hexdigest()


@functools.cache
def _find_version(library: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return ABSENT


def walk_files(folder: Path) -> Iterator[Path]:
    """Yield a folder's files at any depth, but for those in hidden folders and Python's caches."""
    for parent, folders, names in walk_following_links(folder):
        folders[:] = [name for name in folders if not _is_hidden(name)]
        yield from (Path(parent, name) for name in names if Path(parent, name).is_file())


def list_files_to_send(paths: Iterable[Path]) -> list[Path]:
    """List what another machine needs to have these files and folders. Python may import a file's neighbours."""
    files: list[Path] = []
    for path in dict.fromkeys(paths):
        files += walk_files(path) if path.is_dir() else [path] if path.is_file() else []
        if path.suffix == ".py" and path.is_file():
            files += path.parent.glob("*.py")
            files += [file for marker in path.parent.glob("*/__init__.py") for file in marker.parent.rglob("*.py")]
    return [file for file in dict.fromkeys(files) if os.access(file, os.R_OK)]


def find_named_paths(value: Any, folder: Path) -> Iterator[Path]:
    """Yield the files and folders that the texts within `value` name, as seen from `folder`."""
    if isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from find_named_paths(item, folder)
    elif isinstance(value, str) and value:
        path = folder / os.path.expanduser(value)  # noqa: PTH111 (unlike pathlib, these two take any text)
        if not os.path.exists(path):  # noqa: PTH110
            return
        if not (path.is_dir() and folder.resolve().is_relative_to(path.resolve())):
            yield path
        elif os.access(path, os.R_OK):  # Below "." or "/" lies far more than is meant.
            yield from (each for each in path.iterdir() if each.is_file())
