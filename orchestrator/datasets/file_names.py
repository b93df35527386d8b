"""Find a file by the name that another file gives it, which may have been written on another system."""

import functools
import os
from pathlib import Path, PureWindowsPath

from orchestrator.common.accents import compose


def is_present(path: Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110  # `Path.exists` raises for a name that is too long.


def find_named_file(folder: Path, typed: str) -> Path:
    """Return where the file lies, whichever way its slashes lean and its accents are composed. It may be absent."""
    path = folder / typed.replace("\\", "/")
    if is_present(path):
        return path
    if (theirs := PureWindowsPath(typed)).drive:  # It is another machine's, and its end says where in the folder.
        ends = (_respell(folder.joinpath(*theirs.parts[i:])) for i in range(1, len(theirs.parts)))
        return next(filter(is_present, ends), path)
    return folder / typed if is_present(folder / typed) else _respell(path)


def _respell(path: Path) -> Path:
    if str(path).isascii() or is_present(path):
        return path
    parent = _respell(path.parent)
    try:
        names = _index_names(parent, parent.stat().st_mtime_ns)
    except (OSError, ValueError):
        return path
    return parent / names.get(compose(path.name), path.name)


@functools.lru_cache(maxsize=64)
def _index_names(folder: Path, changed_at: int) -> dict[str, str]:
    return {compose(each.name): each.name for each in folder.iterdir() if not each.name.isascii()}
