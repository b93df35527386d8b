"""Built models, environments, kept results and generated tests lie in one cache folder."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

LOCK, PARTIAL = ".lock", ".partial"


class Section(NamedTuple):
    """A section is a folder of the cache. An entry in it is used and removed as a whole."""

    title: str
    depth: int = 1  # At 2, its entries lie in folders that each hold the versions of one thing.


# Nothing else in the cache's folder is ever touched, since the user may have named one that holds more.
SECTIONS = {
    "results": Section("results of cases", 2),
    "references": Section("outputs of references", 2),
    "builds": Section("built models", 2),
    "environments": Section("environments"),
    "hub": Section("copies of hub models"),
    "unlinked": Section("copies of linked models"),
    "onnx-node-tests": Section("ONNX node tests"),
    "files": Section("files from a cluster's clients"),
    "received": Section("files from other machines"),
    "digests": Section("digests of large files"),
}


def get_cache_folder() -> Path:
    if chosen := os.environ.get("ORCHESTRATOR_CACHE"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("orchestrator")


def find_entry(path: str, cache: Path) -> Path | None:
    """Return the entry that a file is part of, or None if it lies in no section of the cache."""
    section, *below = path.removeprefix(f"{cache}/").split("/")
    return cache.joinpath(section, *below[: SECTIONS[section].depth]) if section in SECTIONS else None


def mark_as_used(entry: Path) -> None:
    with contextlib.suppress(OSError):  # The cache may be read-only.
        os.utime(entry)


def fill_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Make `folder` appear whole or not at all. One process fills it, however many ask."""
    mark_as_used(folder)
    if not folder.exists():
        with lock_for_filling(folder) as partial:
            if not folder.exists():
                fill(partial)
                partial.rename(folder)
    return folder


@contextlib.contextmanager
def lock_for_filling(folder: Path) -> Iterator[Path]:
    """Lock `folder`, and yield an empty one beside it to work in."""
    import filelock

    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_name(folder.name + LOCK)):
        partial = folder.with_name(folder.name + PARTIAL)
        shutil.rmtree(partial, ignore_errors=True)  # A process that was killed may have left it.
        partial.mkdir()
        try:
            yield partial
        finally:
            shutil.rmtree(partial, ignore_errors=True)
