"""The stack says on whose behalf something is read."""

import contextlib
import functools
import re
import sys
from pathlib import Path
from types import CodeType, FrameType
from typing import Literal, NamedTuple

from orchestrator.receipts.libraries import OUR_PACKAGE, find_library
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.packages import is_installed

Author = Literal["user", "library", "neither"]  # The last is Python itself, or this package.
_ASKS_FOR_TIMES = re.compile(rb"(st_|get|['\"])[mc]time|st_size")


class Caller(NamedTuple):
    files: frozenset[str] = frozenset()  # These modules of the user's are waiting for the answer.
    nearest: Author = "neither"  # It wrote the innermost frame that the user or a library did.
    line: tuple[CodeType, int] | None = None  # That frame is at this line.
    is_for_all: bool = False  # A library is being imported, which happens only once.
    is_the_importer: bool = False  # Python itself asks, as it looks for a module or loads one.
    asks_for_times: bool = False  # Their text shows that they may go by a file's time or size.
    is_importing: bool = False  # One of the user's modules is being imported.
    is_remembered: bool = False  # A library caches the function that asks.

    @property
    def is_for_the_user(self) -> bool:
        return bool(self.files) and not self.is_for_all


def find_caller(outermost: CodeType) -> Caller:
    """Look at the frames between the watch's own and that of the function with this code."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    is_the_importer = bool(frame and str(frame.f_globals.get("__name__")).startswith(("importlib", "_frozen_import")))
    nearest: Author = "neither"
    line, files = None, set[str]()
    is_for_all = asks_for_times = is_importing = is_remembered = False
    while frame and (code := frame.f_code) is not outermost:
        if (author := _find_author(code.co_filename)) != "neither" and line is None:
            nearest, line = author, (code, frame.f_lineno)
        if author == "user":
            files.add(code.co_filename)
            asks_for_times |= _asks_for_times(code.co_filename)
            is_importing |= code.co_name == "<module>"
        elif author == "library" and not files:
            is_for_all |= code.co_name == "<module>"
            is_remembered |= hasattr(type(frame.f_globals.get(code.co_name)), "cache_info")
        frame = frame.f_back
    return Caller(
        frozenset(files), nearest, line, is_for_all, is_the_importer, asks_for_times, is_importing, is_remembered
    )


def list_running_modules() -> frozenset[str]:
    """Return the files of the user's code whose turn it is, for a read that comes with no stack of theirs."""
    return frozenset(file for scope in IMPORTER.running for file in scope.list_known_modules())


def is_users_file(file: object) -> bool:
    return isinstance(file, str) and _find_author(file) == "user"


@functools.cache
def _asks_for_times(file: str) -> bool:
    with contextlib.suppress(OSError):
        return _ASKS_FOR_TIMES.search(Path(file).read_bytes()) is not None
    return False


@functools.cache
def _find_author(file: str) -> Author:
    if file.startswith(f"{OUR_PACKAGE}/"):
        return "user" if file.startswith(f"{OUR_PACKAGE}/suites/") else "neither"
    if find_library(file):
        return "library"
    return "neither" if file.startswith("<") or is_installed(file) else "user"
