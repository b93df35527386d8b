"""A watch learns all that a worker reads. Python's events say who asks, and a trace adds what native code does."""

import contextlib
import itertools
import os
import re
import sys
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import CodeType
from typing import Any

from orchestrator.receipts.callers import Caller, find_caller, is_users_file
from orchestrator.receipts.file_uses import FileUses
from orchestrator.receipts.hearing import hear_imported_modules, hear_looks, hear_variables, make_absolute
from orchestrator.receipts.ledger import EVERYONE, Ledger
from orchestrator.receipts.reads import ALL_VARIABLES, Read, Stocktaker, can_read_variables
from orchestrator.receipts.variables_read import AMBIENT, VariablesRead
from orchestrator.records.inventory import Inventory
from orchestrator.system.file_trace import FileTrace, Traced
from orchestrator.system.fingerprint import Fingerprint, read_stamp
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.packages import get_attribute, is_installed

_OF_A_DRIVER = re.compile(r"nscd|nvidia|cuda|/userdb/")  # These local sockets lead to the machine's own services.
_OF_MODULES = ".py", ".pyc", ".so"
_STARTS_A_PROGRAM = Read("blind spot", "its code starts a program, and what that reads can't be known")
_OPENS_A_SOCKET = Read("blind spot", "its code opens a socket, and what answers there can't be known")
_NO_TRACE = Read("blind spot", "this system can't show all that its code reads")


class Unwatched:
    """This stands in for the watch in a worker that has none."""

    def __init__(self) -> None:
        self.variables = dict(os.environ)  # The worker started with these.

    @contextlib.contextmanager
    def collecting(self) -> Iterator[set[Read]]:
        """Yield a set that holds, after the block, what was read in it."""
        yield set()

    @contextlib.contextmanager
    def pausing(self) -> Iterator[None]:
        """Leave out the files, the programs and the sockets that the block uses, such as a download's."""
        yield

    def add(self, reads: Iterable[Read]) -> None:
        """Count these as read now."""

    def add_build(self, files: Fingerprint, variables: Iterable[VariablesRead], *, is_complete: bool) -> None:
        """Count what went into a build, which ran in a process of its own."""


class Watch(Unwatched):
    def __init__(self, trace: FileTrace, outermost: CodeType) -> None:
        """Callers are looked for only within the function whose code is `outermost`."""
        super().__init__()
        self.stocktaker, self._ledger = Stocktaker(), Ledger()
        self._trace, self._outermost, self._files = trace, outermost, FileUses(self._ledger)
        self._lock, self._pid, self._is_busy, self._has_connected = threading.RLock(), os.getpid(), False, False
        self._loops: set[tuple[CodeType, int] | None] = set()  # These lines of libraries go through all variables.
        self._modules: set[str] = set()
        # Python has told of these since the trace was last read, so the trace needn't.
        self._heard, self._programs_of_libraries, self._modules_loaded = Counter[str](), 0, 0
        self._looked_at: set[str] = set()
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
                lambda *_: self._note_for_the_user(_OPENS_A_SOCKET),
            ),
        }
        is_installed(__file__)  # Its first call imports.
        hear_looks(lambda function, path: self._handle(self._hear_look, function, path))
        hear_variables(lambda name: self._handle(self._hear_variable, name), lambda: self._handle(self._hear_loop))
        hear_imported_modules(self._hear_import)
        sys.addaudithook(self._hear)
        sys.meta_path.insert(0, self)
        IMPORTER.before_each_turn = self._read_trace

    def begin_case(self, home: str, own_folder: str | None, arguments: Mapping[str, str]) -> None:
        """`arguments` maps the paths that its `args` name to those arguments' names."""
        self._read_trace()
        self._ledger.arguments = {make_absolute(path): name for path, name in arguments.items()}
        self._files.begin_case(home, own_folder)

    @contextlib.contextmanager
    def collecting(self) -> Iterator[set[Read]]:
        self._read_trace()
        self._ledger.collectors.append(reads := set[Read]())
        try:
            yield reads
        finally:
            self._read_trace()
            self._ledger.collectors.pop()

    @contextlib.contextmanager
    def pausing(self) -> Iterator[None]:
        self._read_trace()
        self._ledger.pauses += 1
        try:
            yield
        finally:
            self._read_trace()
            self._ledger.pauses -= 1

    @contextlib.contextmanager
    def looking_away(self) -> Iterator[None]:
        """Nothing counts of the block, which only checks what others have read."""
        self._read_trace()
        with self._lock:
            self._is_busy = True
            try:
                yield
            finally:
                self._trace.take_calls()
                self._heard.clear()
                self._is_busy = False

    def add(self, reads: Iterable[Read]) -> None:
        for read in reads:
            self._ledger.count(read)

    def add_build(self, files: Fingerprint, variables: Iterable[VariablesRead], *, is_complete: bool) -> None:
        if not (files.is_current() and is_complete):  # To check the files is to read them.
            self.add([Read("blind spot", "its build may have read more than is known, or a file that has changed")])
        for each in variables:
            self.add([*(Read("variable", name) for name in each.names), *[ALL_VARIABLES] * each.may_be_any])

    def take_inventory(self, reads: set[Read], code: Collection[str], stated: Collection[str]) -> Inventory:
        """`code` has the user's modules that had a part in these reads, and `stated` names their `args`."""
        with self.looking_away():
            for name in sys.modules.keys() - self._modules:  # The trace has missed those that came before it.
                self._modules.add(name)
                self._ledger.count_library(str(get_attribute(sys.modules.get(name), "__file__")))
            sources = [x for x in map(make_absolute, code) if not self._ledger.count_library(x)]
            whole = self._ledger.complete([*reads, *(Read.of("content", x, read_stamp(x)) for x in sources)], stated)
            if not IMPORTER.loaded.is_current():
                whole.add(Read("blind spot", "a module changed after it was imported"))
            if code and self._has_connected and _holds_a_connection():  # It may be used with no call to connect.
                whole.add(_OPENS_A_SOCKET)
            return self.stocktaker.take_inventory(whole)

    def _handle(self, handler: Callable[..., object], *details: Any) -> None:
        if os.getpid() != self._pid:  # The lock may belong to a thread that the fork left behind.
            return
        with self._lock:
            if self._is_busy:
                if handler in (self._hear_opening, self._hear_listing) and isinstance(details[0], str | Path):
                    self._heard[make_absolute(details[0])] += 1  # The watch's own doing is no read.
                return
            self._is_busy = True
            try:
                handler(*details)
            except Exception:  # The call that was heard must go on as it would have.
                self._ledger.count_for_all(_NO_TRACE)
            finally:
                self._is_busy = False

    def _hear(self, event: str, details: tuple[Any, ...]) -> None:
        if event in self._handlers:
            self._handle(self._handlers[event], *details)

    def _find_caller(self) -> Caller:
        """A pool's thread has none of the user's frames, and works for whoever's turn it is."""
        caller = find_caller(self._outermost)
        if caller.files or threading.current_thread() is threading.main_thread():
            return caller
        return caller._replace(files=_list_running_modules() or frozenset([EVERYONE]), is_importing=True)

    def _note_for_the_user(self, read: Read) -> bool:
        if (caller := self._find_caller()).is_for_the_user:
            self._ledger.note(read, caller)
        return caller.is_for_the_user

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> None:
        """Python asks this first for each module that it imports."""
        self._handle(self._hear_search, name, sys.path if path is None else path)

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
            self._handle(self._note_modules, [*above, *(f"{name}.{each}" for each in taken)])

    def _note_modules(self, names: list[str]) -> None:
        caller = self._find_caller()._replace(is_the_importer=True)
        for file in filter(is_users_file, (get_attribute(sys.modules.get(name), "__file__") for name in names)):
            self._files.note("content", path := make_absolute(file), read_stamp(path), caller)

    def _hear_opening(self, path: Any, _: object, flags: int) -> None:
        if not isinstance(path, int) and not self._ledger.count_library(file := make_absolute(path)):
            self._heard[file] += 1
            self._files.note_opening(file, flags, read_stamp(file), self._find_caller())

    def _hear_making(self, path: Any, _: object, parent: int) -> None:
        if read_stamp(folder := make_absolute(path, None if parent < 0 else parent)) is None:
            self._files.made.add(folder)

    def _hear_look(self, function: str, path: str) -> None:
        self._looked_at.add(path)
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
        self._heard[folder] += 1
        if not (self._ledger.count_library(folder) or (caller := self._find_caller()).is_the_importer):
            self._files.note("names", folder, read_stamp(folder), caller)
            for entry in Path(folder).glob("*") if caller.asks_for_times else ():  # `scandir` gives times unheard.
                self._files.note("time", str(entry), None, caller)

    def _hear_program(self, *_: object) -> None:
        self._programs_of_libraries += not self._note_for_the_user(_STARTS_A_PROGRAM)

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

    def _read_trace(self) -> None:
        """Call it whenever the turn passes to or from the user's code, since the trace knows no callers."""
        self._handle(self._note_traced)

    def _note_traced(self) -> None:
        calls = self._trace.take_calls()
        if calls or not self._trace.is_on:
            caller = Caller(_list_running_modules(), is_importing=self._modules_loaded != len(IMPORTER.loaded.files))
            for call in calls:
                self._note_call(call, caller)
            programs = len({call.pid for call in calls if call.action == "run"})
            if caller.files and (programs > self._programs_of_libraries or not self._trace.is_on):
                self._ledger.note(_STARTS_A_PROGRAM if self._trace.is_on else _NO_TRACE, caller)
            self._heard.clear()
            self._looked_at.clear()
            self._programs_of_libraries = 0
        self._modules_loaded = len(IMPORTER.loaded.files)

    def _note_call(self, call: Traced, caller: Caller) -> None:
        if call.action == "unknown":
            self._ledger.note(_NO_TRACE, caller)
        elif call.action == "connect":
            if not _OF_A_DRIVER.search(call.path):
                self._has_connected = True
                self._ledger.note(_OPENS_A_SOCKET, caller)
        elif not self._ledger.count_library(path := make_absolute(call.path)):
            if call.action == "open" and self._heard[path]:
                self._heard[path] -= 1
            elif call.action in ("look", "follow"):
                if path not in self._looked_at and not self._files.is_only_a_way(path):
                    self._files.note("content" if call.action == "look" else "link", path, call.stamp, caller)
            else:
                is_a_far_ends = not caller.files and path.endswith(_OF_MODULES)  # It imports each only once too.
                self._files.note_opening(path, call.flags, call.stamp, caller._replace(is_for_all=is_a_far_ends))


def _list_running_modules() -> frozenset[str]:
    return frozenset(file for scope in IMPORTER.running for file in scope.list_known_modules())


def _holds_a_connection() -> bool:
    import psutil

    return any(each.raddr for each in psutil.Process().net_connections("tcp"))
