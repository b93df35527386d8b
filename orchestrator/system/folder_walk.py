"""Walk a folder as users build one, with links to other folders."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path


def walk_following_links(root: Path | str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Do what `os.walk` does, and follow each link unless it leads back to a folder that the walk is inside."""
    for parent, folders, names in os.walk(root, followlinks=True):
        folders[:] = [name for name in folders if not _leads_back(Path(parent, name), Path(root))]
        yield parent, folders, names


def _leads_back(folder: Path, root: Path) -> bool:
    if not folder.is_symlink():
        return False
    inside = (each.resolve() for each in folder.parents if each.is_relative_to(root))
    return any(each.is_relative_to(folder.resolve()) for each in inside)
