"""The trace adds the reads that Python has not told of, which are those of native code."""

import re
from collections import Counter
from dataclasses import dataclass, field

from orchestrator.receipts.callers import Caller, list_running_modules
from orchestrator.receipts.file_uses import FileUses
from orchestrator.receipts.hearing import make_absolute
from orchestrator.receipts.ledger import Ledger
from orchestrator.receipts.reads import NO_TRACE, OPENS_A_SOCKET, STARTS_A_PROGRAM
from orchestrator.system.file_trace import FileTrace, Traced
from orchestrator.user_code.imports import IMPORTER

_OF_A_DRIVER = re.compile(r"nscd|nvidia|cuda|/userdb/")  # These local sockets lead to the machine's own services.
_OF_MODULES = ".py", ".pyc", ".so"


@dataclass
class Told:
    """Python has told of these since the trace was last read, so the trace needn't."""

    opened: Counter[str] = field(default_factory=Counter)
    looked_at: set[str] = field(default_factory=set)
    programs_of_libraries: int = 0


class TraceReader:
    def __init__(self, trace: FileTrace, ledger: Ledger, files: FileUses) -> None:
        self.told, self.has_connected = Told(), False
        self._trace, self._ledger, self._files = trace, ledger, files
        self._modules_loaded = 0

    def skip_calls(self) -> None:
        self._trace.take_calls()
        self.told.opened.clear()

    def note_calls(self) -> None:
        calls = self._trace.take_calls()
        if calls or not self._trace.is_on:
            caller = Caller(list_running_modules(), is_importing=self._modules_loaded != len(IMPORTER.loaded.files))
            for call in calls:
                self._note_call(call, caller)
            programs = len({call.pid for call in calls if call.action == "run"})
            if caller.files and (programs > self.told.programs_of_libraries or not self._trace.is_on):
                self._ledger.note(STARTS_A_PROGRAM if self._trace.is_on else NO_TRACE, caller)
            self.told = Told()
        self._modules_loaded = len(IMPORTER.loaded.files)

    def _note_call(self, call: Traced, caller: Caller) -> None:
        if call.action == "unknown":
            self._ledger.note(NO_TRACE, caller)
        elif call.action == "connect":
            if not _OF_A_DRIVER.search(call.path):
                self.has_connected = True
                self._ledger.note(OPENS_A_SOCKET, caller)
        elif not self._ledger.count_library(path := make_absolute(call.path)):
            if call.action == "open" and self.told.opened[path]:
                self.told.opened[path] -= 1
            elif call.action in ("look", "follow"):
                if path not in self.told.looked_at and not self._files.is_only_a_way(path):
                    self._files.note("content" if call.action == "look" else "link", path, call.stamp, caller)
            else:
                is_a_far_ends = not caller.files and path.endswith(_OF_MODULES)  # It imports each only once too.
                self._files.note_opening(path, call.flags, call.stamp, caller._replace(is_for_all=is_a_far_ends))
