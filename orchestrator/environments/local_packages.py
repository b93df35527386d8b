"""A requirement may name a wheel or a project on this machine."""

import contextlib
import os
import re
import shutil
import tempfile
import urllib.parse
from collections.abc import Iterator
from pathlib import Path

from orchestrator.plan.side_keys import find_local_path
from orchestrator.system.fingerprint import hash_contents, hash_facts

_FILE_URL = re.compile(r"file://(/[^\s#]+)")
_MADE_AT_THE_TOP = "build", "dist", "reports"
_MARKS_OF_A_MADE_FOLDER = "pyvenv.cfg", "PKG-INFO", "CACHEDIR.TAG", "journal.jsonl", "summary.html"


def _find_path(requirement: str) -> Path | None:
    path = urllib.parse.unquote(url[1]) if (url := _FILE_URL.search(requirement)) else find_local_path(requirement)
    return Path(path) if path else None


def _list_sources(project: Path) -> Iterator[Path]:
    """Yield a project's files, from its folder, without what builds and runs have left in it."""
    for parent, folders, names in os.walk(project, followlinks=True):
        left_out = ("__pycache__", *(_MADE_AT_THE_TOP if Path(parent) == project else ()))
        folders[:] = [name for name in folders if not (name[0] == "." or name in left_out or _is_made(parent, name))]
        yield from (Path(parent, name).relative_to(project) for name in names if Path(parent, name).is_file())


def _is_made(parent: str, name: str) -> bool:
    return any(Path(parent, name, mark).exists() for mark in _MARKS_OF_A_MADE_FOLDER)


def hash_local_package(requirement: str) -> str | None:
    if (path := _find_path(requirement)) is None or not path.is_dir():
        return hash_contents(path) if path else None
    return hash_facts({str(name): hash_contents(path / name) for name in _list_sources(path)})


@contextlib.contextmanager
def copy_projects(requirements: list[str]) -> Iterator[list[str]]:
    """Yield requirements of clean copies, since setuptools would install what an earlier build left behind."""
    with tempfile.TemporaryDirectory() as folder:
        yield [_copy_project(each, Path(folder, str(i))) for i, each in enumerate(requirements)]


def _copy_project(requirement: str, copy: Path) -> str:
    if (project := _find_path(requirement)) is None or not project.is_dir():
        return requirement
    for name in _list_sources(project):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(project / name, copy / name)
    if (project / ".git").is_dir():  # Its version may come from a tag.
        (copy / ".git").symlink_to(project / ".git")
    if path := find_local_path(requirement):
        return str(copy) + requirement.removeprefix(path)
    return _FILE_URL.sub(copy.as_uri(), requirement)
