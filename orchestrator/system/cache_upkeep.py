"""Say what the cache holds, and remove what has gone unused."""

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from orchestrator.system.cache import LOCK, PARTIAL, SECTIONS, get_cache_folder

KEPT_DAYS = 30
_DAY = 24 * 3600
_IN_USE, _REMOVED = ".in-use", ".removed"
# Every name of ours holds a digest, so a folder `results` of the user's own loses nothing.
_OURS = re.compile(r"(\w+-)?([0-9a-f]{20}|[0-9a-f]{64})(\.zip|\.lock|(\.[\w.-]*)?\.(partial|removed))?")


class Holding(NamedTuple):
    title: str
    entries: int
    bytes: int
    idle_days: float  # The entry that has waited longest has been unused for this long.


def list_holdings() -> list[Holding]:
    holdings = []
    for name, section in SECTIONS.items():
        if uses := dict(_list_last_uses(name)):
            idle_days = (time.time() - min(uses.values())) / _DAY
            holdings.append(Holding(section.title, len(uses), sum(map(_weigh, uses)), idle_days))
    return holdings


@contextlib.contextmanager
def using_cache() -> Iterator[None]:
    """Nothing is pruned during the block."""
    with _locking(fcntl.LOCK_SH):
        yield


def prune(days: float) -> tuple[int, int] | None:
    """Return how many entries and bytes were removed, or None if a run is using the cache."""
    with _locking(fcntl.LOCK_EX | fcntl.LOCK_NB) as is_free:
        if not is_free:
            return None
        old = [entry for name in SECTIONS for entry, used in _list_last_uses(name) if _is_past(used, days)]
        sizes = [size for entry in old if (size := _remove(entry)) is not None]
        for name, section in SECTIONS.items():
            _remove_leftovers(get_cache_folder() / name, section.depth, days)
        return len(sizes), sum(sizes)


def _is_past(moment: float, days: float) -> bool:
    return not days or moment < time.time() - days * _DAY


@contextlib.contextmanager
def _locking(how: int) -> Iterator[bool]:
    """Yield False only if another process holds the lock. A cache may be read-only, or on a disk with no locks."""
    is_free = True
    with contextlib.ExitStack() as stack:
        try:
            get_cache_folder().mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((get_cache_folder() / _IN_USE).open("a+b")), how)
        except OSError as error:
            is_free = not isinstance(error, BlockingIOError)
        yield is_free


def _walk(folder: Path, depth: int) -> Iterator[tuple[Path, int]]:
    """Yield what is ours in a section, the deepest first, each with the levels that lie between it and the entries."""
    with contextlib.suppress(OSError):
        for path in [path for path in folder.iterdir() if _OURS.fullmatch(path.name)]:
            if depth > 1 and not _is_a_leftover(path):
                yield from _walk(path, depth - 1)
            yield path, depth - 1


def _is_a_leftover(path: Path) -> bool:
    return path.name.endswith((LOCK, PARTIAL, _REMOVED))


def _list_last_uses(section: str) -> Iterator[tuple[Path, float]]:
    for path, levels in _walk(get_cache_folder() / section, SECTIONS[section].depth):
        with contextlib.suppress(OSError):
            if not (levels or _is_a_leftover(path)):
                yield path, path.lstat().st_mtime


def _remove_leftovers(section: Path, depth: int, days: float) -> None:
    """Remove what killed runs have left, and folders of no versions. A cluster's worker may still be writing."""
    for path, levels in _walk(section, depth):
        with contextlib.suppress(OSError):
            if _is_a_leftover(path) and _is_past(path.lstat().st_mtime, min(days, 1)):
                _remove(path)
            elif levels:
                path.rmdir()


def _remove(entry: Path) -> int | None:
    """Return its bytes, or None if it stays. A folder is renamed first, so that half of one is never served."""
    size = _weigh(entry)
    try:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry.rename(entry.with_name(f"{entry.name}.{os.getpid()}{_REMOVED}")))
        else:
            entry.unlink()
    except OSError:
        return None
    return size


def _weigh(entry: Path) -> int:
    size = 0
    for file in [Path(parent, name) for parent, _, names in os.walk(entry) for name in names] or [entry]:
        with contextlib.suppress(OSError):
            size += file.lstat().st_size
    return size
