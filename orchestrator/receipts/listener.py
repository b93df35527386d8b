"""The listener turns Python's events into reads. Unlike the trace, these events say who asks."""

import contextlib
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

from orchestrator.receipts.callers import Caller, find_caller, is_users_file, list_running_modules
from orchestrator.receipts.file_uses import FileUses
from orchestrator.receipts.hearing import hear_imported_modules, hear_looks, hear_variables, make_absolute
from orchestrator.receipts.ledger import EVERYONE, Ledger
from orchestrator.receipts.reads import (
    ALL_VARIABLES,
    NO_TRACE,
    OPENS_A_SOCKET,
    STARTS_A_PROGRAM,
    Read,
    can_read_variables,
)
from orchestrator.receipts.trace_reader import TraceReader
from orchestrator.receipts.variables_read import AMBIENT
from orchestrator.system.fingerprint import read_stamp
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.packages import get_attribute, is_installed


class Listener:
    def __init__(self, ledger: Ledger, files: FileUses, reader: TraceReader, outermost: CodeType) -> None:
        """Listen for as long as the process lives. Callers are looked for only within the function `outermost`."""
        self._ledger, self._files, self._reader, self._outermost = ledger, files, reader, outermost
        self._lock, self._pid, self._is_busy = threading.RLock(), os.getpid(), False
        self._loops: set[tuple[CodeType, int] | None] = set()  # These lines of libraries go through all variables.
        self._handlers: dict[str, Callable[..., object]] = {
            "open": self._hear_opening,
            "os.rename": lambda _, path, *__: self._hear_opening(path, None, os.O_WRONLY | os.O_TRUNC),
            "os.symlink": lambda text, link, _: self._files.note_new_link(make_absolute(link), os.fsdecode(text)),
            "os.mkdir": self._hear_making,
            "ctypes.dlopen": lambda _: self._note_for_the_user(Read("native code")),
            "ctypes.dlsym": self._hear_symbol,
            **dict.fromkeys(("os.listdir", "os.scandir"), self._hear_listing),
            **dict.fromkeys(("subprocess.Popen", "os.system", "os.fork", "os.posix_spawn"), self._hear_program),
            **dict.fromkeys(
                (f"socket.{x}" for x in ("bind", "connect", "sendto", "sendmsg", "getaddrinfo", "gethostbyname")),
                lambda *_: self._note_for_the_user(OPENS_A_SOCKET),
            ),
        }
        is_installed(__file__)  # Its first call imports.
        hear_looks(lambda function, path: self.handle(self._hear_look, function, path))
        hear_variables(lambda name: self.handle(self._hear_variable, name), lambda: self.handle(self._hear_loop))
        hear_imported_modules(self._hear_import)
        sys.addaudithook(self._hear)
        sys.meta_path.insert(0, self)

    @contextlib.contextmanager
    def hearing_nothing(self) -> Iterator[None]:
        with self._lock:
            self._is_busy = True
            try:
                yield
            finally:
                self._is_busy = False

    def handle(self, handler: Callable[..., object], *details: Any) -> None:
        """Call the handler for one thread at a time, and hear nothing of what it does itself."""
        if os.getpid() != self._pid:  # The lock may belong to a thread that the fork left behind.
            return
        with self._lock:
            if self._is_busy:
                if handler in (self._hear_opening, self._hear_listing) and isinstance(details[0], str | Path):
                    self._reader.told.opened[make_absolute(details[0])] += 1  # The watch's own doing is no read.
                return
            self._is_busy = True
            try:
                handler(*details)
            except Exception:  # The call that was heard must go on as it would have.
                self._ledger.count_for_all(NO_TRACE)
            finally:
                self._is_busy = False

    def _hear(self, event: str, details: tuple[Any, ...]) -> None:
        if event in self._handlers:
            self.handle(self._handlers[event], *details)

    def _find_caller(self) -> Caller:
        """A pool's thread has none of the user's frames, and works for whoever's turn it is."""
        caller = find_caller(self._outermost)
        if caller.files or threading.current_thread() is threading.main_thread():
            return caller
        return caller._replace(files=list_running_modules() or frozenset([EVERYONE]), is_importing=True)

    def _note_for_the_user(self, read: Read) -> bool:
        if (caller := self._find_caller()).is_for_the_user:
            self._ledger.note(read, caller)
        return caller.is_for_the_user

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        """Python asks this first for each module that it imports."""
        self.handle(self._hear_search, name, sys.path if path is None else path)

    def _hear_search(self, name: str, entries: Sequence[str]) -> None:
        """A new file in one of these folders would be imported in place of what is found now."""
        for folder in (make_absolute(entry) for entry in entries if isinstance(entry, str)):
            if not (self._ledger.count_library(f"{folder}/") or is_installed(folder)):
                self._ledger.count_for_all(Read("modules", folder))
                self._ledger.count_for_all(Read("sought module", name.rpartition(".")[2]))

    def _hear_import(self, name: str, taken: Sequence[str]) -> None:
        """No text shows what a pickle or a library imports for the user's code."""
        if IMPORTER.running and is_users_file(get_attribute(sys.modules.get(name), "__file__")):
            above = itertools.accumulate(name.split("."), "{}.{}".format)
            self.handle(self._note_modules, [*above, *(f"{name}.{each}" for each in taken)])

    def _note_modules(self, names: list[str]) -> None:
        caller = self._find_caller()._replace(is_the_importer=True)
        for module in filter(None, map(sys.modules.get, names)):
            if is_users_file(file := get_attribute(module, "__file__")):
                self._files.note("content", path := make_absolute(file), read_stamp(path), caller)
                self._ledger.holdings.add(module, path)

    def _hear_opening(self, path: Any, _: object, flags: int) -> None:
        if not isinstance(path, int) and not self._ledger.count_library(file := make_absolute(path)):
            self._reader.told.opened[file] += 1
            self._files.note_opening(file, flags, read_stamp(file), self._find_caller())

    def _hear_making(self, path: Any, _: object, parent: int) -> None:
        if read_stamp(folder := make_absolute(path, None if parent < 0 else parent)) is None:
            self._files.made.add(folder)

    def _hear_look(self, function: str, path: str) -> None:
        self._reader.told.looked_at.add(path)
        if self._ledger.count_library(path) or self._files.is_only_a_way(path):
            return
        if not (caller := self._find_caller()).is_the_importer:
            self._files.note("content", path, read_stamp(path), caller)
            if function in ("lstat", "readlink"):
                self._files.note("link", path, None, caller)
            if caller.asks_for_times:
                self._files.note("time", path, None, caller)

    def _hear_listing(self, path: Any) -> None:
        folder = make_absolute(".", path) if isinstance(path, int) else make_absolute(path or ".")
        self._reader.told.opened[folder] += 1
        if not (self._ledger.count_library(folder) or (caller := self._find_caller()).is_the_importer):
            self._files.note("names", folder, read_stamp(folder), caller)
            for entry in Path(folder).glob("*") if caller.asks_for_times else ():  # `scandir` gives times unheard.
                self._files.note("time", str(entry), None, caller)

    def _hear_program(self, *_: object) -> None:
        self._reader.told.programs_of_libraries += not self._note_for_the_user(STARTS_A_PROGRAM)

    def _hear_symbol(self, _: object, name: object) -> None:
        if can_read_variables(f"\0{name}\0".encode()):
            self._note_for_the_user(ALL_VARIABLES)

    def _hear_variable(self, name: str) -> None:
        caller = self._find_caller()
        if caller.nearest == "library" and caller.line not in self._loops and not AMBIENT.fullmatch(name):
            self._ledger.count_for_all(Read("variable", name))
        elif caller.is_for_the_user:
            self._ledger.note(Read("variable", name), caller)

    def _hear_loop(self) -> None:
        if not self._note_for_the_user(ALL_VARIABLES):
            self._loops.add(self._find_caller().line)
