"""A watch learns all that a worker reads. Python's events say who asks, and a trace adds what native code does."""

import contextlib
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import CodeType

from orchestrator.receipts.file_uses import FileUses
from orchestrator.receipts.hearing import make_absolute
from orchestrator.receipts.ledger import Ledger
from orchestrator.receipts.listener import Listener
from orchestrator.receipts.reads import ALL_VARIABLES, OPENS_A_SOCKET, Read, Stocktaker
from orchestrator.receipts.trace_reader import TraceReader
from orchestrator.receipts.variables_read import VariablesRead
from orchestrator.records.inventory import Inventory
from orchestrator.system.file_trace import FileTrace
from orchestrator.system.fingerprint import Fingerprint, read_stamp
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.packages import get_attribute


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
        self._files = FileUses(self._ledger)
        self._reader = TraceReader(trace, self._ledger, self._files)
        self._listener = Listener(self._ledger, self._files, self._reader, outermost)
        self._modules: set[str] = set()
        IMPORTER.before_each_turn = self._read_trace

    def begin_case(self, home: str, own_folder: str | None, arguments: Mapping[str, str]) -> None:
        """`arguments` maps the paths that its `args` name to those arguments' names."""
        with self.looking_away():
            self._ledger.settle()  # The last case may have ended before it took stock.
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
        with self._listener.hearing_nothing():
            try:
                yield
            finally:
                self._reader.skip_calls()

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
            if code and self._reader.has_connected and _holds_a_connection():  # It may be used with no call to connect.
                whole.add(OPENS_A_SOCKET)
            return self.stocktaker.take_inventory(whole)

    def _read_trace(self) -> None:
        """Call it whenever the turn passes to or from the user's code, since the trace knows no callers."""
        self._listener.handle(self._reader.note_calls)


def _holds_a_connection() -> bool:
    import psutil

    return any(each.raddr for each in psutil.Process().net_connections("tcp"))
