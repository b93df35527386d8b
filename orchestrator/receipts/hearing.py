"""Python raises no audit event when it looks at a file, reads a variable or finds a module imported already."""

import builtins
import contextlib
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

from orchestrator.system.fingerprint import choose_untraced_start

MODULE_FINDERS = ("importlib", "_frozen_importlib", "pkgutil", "pkg_resources")
_read_link, _read_status = os.readlink, os.stat  # These are never heard.


def hear_looks(note: Callable[[str, str], None]) -> None:
    """From now on, `note` gets the name of each function that is asked about a path, and that path."""
    for name in ("stat", "lstat", "readlink", "access"):
        _hear_function(name, note)
    importer: Any = sys.modules["_frozen_importlib_external"]  # It looks at ten thousand files for PyTorch.
    importer._path_stat = lambda path: _read_status(path, dir_fd=choose_untraced_start(path))


def _hear_function(name: str, note: Callable[[str, str], None]) -> None:
    ask = getattr(os, name)

    def note_and_ask(path: Any, *args: Any, **options: Any) -> Any:
        if isinstance(path, str | bytes | os.PathLike):
            is_a_link = options.get("follow_symlinks") is False
            note("lstat" if is_a_link else name, make_absolute(path, options.get("dir_fd")))
            if name != "access" and options.get("dir_fd") is None:
                options["dir_fd"] = choose_untraced_start(os.fsdecode(path))
        return ask(path, *args, **options)

    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        able.update([note_and_ask] if ask in able else [])
    setattr(os, name, note_and_ask)


def hear_imported_modules(note: Callable[[str, Sequence[str]], None]) -> None:
    """From now on, `note` gets the name of each module that is imported, even once more, and what is taken from it."""
    import_statement, import_module = builtins.__import__, importlib.import_module

    def hear_statement(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        module = import_statement(name, globals, locals, fromlist, level)
        note(getattr(module, "__name__", "") if level else name, fromlist or ())
        return module

    def hear_function(name: str, package: str | None = None) -> ModuleType:
        module = import_module(name, package)
        note(importlib.util.resolve_name(name, package), ())
        return module

    builtins.__import__, importlib.import_module = hear_statement, hear_function


def hear_variables(note_name: Callable[[str], None], note_all: Callable[[], None]) -> None:
    """From now on, these are called when a variable is read, and when a loop over them all begins."""

    class HeardEnviron(os._Environ):  # type: ignore[type-arg]
        def __getitem__(self, name: Any) -> Any:
            if isinstance(name, str | bytes):
                note_name(os.fsdecode(name))
            return super().__getitem__(name)

        def __iter__(self) -> Iterator[Any]:
            note_all()
            return super().__iter__()

    os.environ.__class__ = os.environb.__class__ = HeardEnviron


def make_absolute(path: Any, folder: int | None = None) -> str:
    """Return a path from the root. Links stay links, since they can be moved, and `..` stays for their sake."""
    text = os.fsdecode(path)
    if not text.startswith("/"):
        with contextlib.suppress(OSError):
            text = f"{os.getcwd() if folder is None else _read_link(f'/proc/self/fd/{folder}')}/{text}"  # noqa: PTH109
    if "/.." not in text:
        return os.path.normpath(text)
    parts: list[str] = []
    for part in (part for part in text.split("/") if part not in ("", ".")):
        if part == ".." and parts and parts[-1] != ".." and not describe_link("/" + "/".join(parts)):
            parts.pop()
        else:
            parts.append(part)
    return "/" + "/".join(parts)


def describe_link(path: str) -> str:
    """Return where a link leads, which is nowhere for any other path."""
    try:
        return _read_link(path, dir_fd=choose_untraced_start(path))
    except (OSError, ValueError):
        return ""


def find_source(file: str) -> str:
    """Return the source of cached bytecode, which is all that Python opens of a module, or else the file."""
    with contextlib.suppress(ValueError):
        return importlib.util.source_from_cache(file) if file.endswith(".pyc") else file
    return file
