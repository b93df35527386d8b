"""The files that a task needs on another machine, and the task as it reads there."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path

from orchestrator.data.cache import file_digest
from orchestrator.data.paths import Resolver
from orchestrator.execution.task import Task
from orchestrator.runtimes.base import RUNTIMES
from orchestrator.suite.case import adapter, decode, encode
from orchestrator.suite.sides import model_side, reference_side

Manifest = dict[str, str]  # Path on the client → the SHA-256 of what it holds.


def _with_paths(task: Task, resolver: Resolver) -> dict[str, str]:
    return {
        key: encode(key, adapter(key).validate_python(json.loads(text), context=resolver))
        for key, text in task.case.items()
    }


def mirrored(task: Task, root: str) -> Task:
    """With every path moved below `root`, which keeps them where they are relative to one another."""
    return dataclasses.replace(task, case=_with_paths(task, root.__add__), folder=root + task.folder, mirror=root)


def manifest_of(task: Task) -> Manifest:
    named: list[Path] = []

    def note(path: str) -> str:
        named.append(Path(path))
        return path

    _with_paths(task, note)
    case = decode(task.case)
    for side in (model_side(case), reference_side(case)):
        if side and side.runtime:
            kind = RUNTIMES[side.runtime]
            model = Path(side.model) if isinstance(side.model, str) and Path(side.model).is_file() else None
            with contextlib.suppress(Exception):  # A damaged model is for the worker to report.
                named += kind.files_needed(model, kind.Options.model_validate(side.options), Path(task.folder))
    return {str(file): file_digest(file) for path in named for file in _files_of(path) if os.access(file, os.R_OK)}


def _files_of(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for parent, folders, files in os.walk(path, followlinks=True):
            folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
            yield from (Path(parent, name) for name in files if Path(parent, name).is_file())
    elif path.is_file():
        yield path
        if path.suffix == ".py":  # It may import its neighbours.
            yield from path.parent.glob("*.py")
            for marker in path.parent.glob("*/__init__.py"):
                yield from marker.parent.rglob("*.py")
