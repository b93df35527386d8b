"""A ledger says which reads count for which case.

A module is imported once in a worker, and may remember what it reads. So what is read for one of the user's modules
counts for every later case that has that module, and what a library reads for itself counts for all. A module that
comes to hold something new may have kept whatever the user's code read meanwhile.

A file that a case hands to its code as an argument is the exception. It doesn't count where that argument is another.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from orchestrator.receipts.callers import Caller
from orchestrator.receipts.holdings import Holdings
from orchestrator.receipts.libraries import NATIVE_CODE, find_library
from orchestrator.receipts.reads import Read

EVERYONE, ANY_NATIVE_CODE = "everyone", "native code"  # These own reads, as the paths of modules do.


class Ledger:
    def __init__(self) -> None:
        self.collectors: list[set[Read]] = []  # Each gets all that is read while it is here.
        self.pauses = 0
        self.arguments: dict[str, str] = {}  # A file or a folder that the case's `args` name → that argument's name.
        self._owned: dict[str, set[Read]] = defaultdict(set)
        self._by_argument: dict[str, dict[str, set[Read]]] = defaultdict(lambda: defaultdict(set))
        self._of_libraries: set[str] = set()
        self.holdings = Holdings()
        self._unsettled: set[tuple[Read, str | None]] = set()  # Any module may have kept these, each with its argument.

    def note(self, read: Read, caller: Caller) -> None:
        if caller.is_for_all:
            self.count_for_all(read)
        elif not self.pauses:
            self.count(read)
            argument = None if caller.is_importing else self._find_argument(read.subject)
            if caller.files:
                self._hand_to([EVERYONE] if caller.is_remembered else caller.files, read, argument)
                self._unsettled.add((read, argument))

    def settle(self) -> None:
        """Hand what the user's code has read to the modules that may have kept it."""
        keepers = self.holdings.take_changed() if self._unsettled else set()
        while self._unsettled:
            self._hand_to(keepers, *self._unsettled.pop())

    def _hand_to(self, owners: Iterable[str], read: Read, argument: str | None) -> None:
        for owner in owners:
            (self._by_argument[owner][argument] if argument else self._owned[owner]).add(read)

    def _find_argument(self, path: str) -> str | None:
        return next((name for named, name in self.arguments.items() if f"{path}/".startswith(f"{named}/")), None)

    def count(self, read: Read, owners: Iterable[str] = ()) -> None:
        for reads in (*self.collectors, *(self._owned[owner] for owner in owners)):
            reads.add(read)

    def count_for_all(self, read: Read) -> None:
        self._owned[EVERYONE].add(read)

    def count_library(self, path: str) -> bool:
        """Tell whether a path is a library's, and count that library if so."""
        if path not in self._of_libraries:
            if (library := find_library(path)) is None:
                return False
            reads = Read("site", library[0]), Read("library", library[1])
            self._owned[EVERYONE].update(read for read in reads if read.subject)
            self._owned[EVERYONE].update([Read("native code", path)] if NATIVE_CODE.search(path) else [])
            self._of_libraries.add(path)
        return True

    def complete(self, reads: Iterable[Read], stated: Collection[str]) -> set[Read]:
        """Add what was read earlier for the modules among these reads, and for all. `stated` names its own `args`."""
        self.settle()
        whole, seen = set(reads), set[str]()
        waiting = [EVERYONE, *_list_owners(whole)]
        while waiting:
            if (owner := waiting.pop()) not in seen:
                seen.add(owner)
                by_default = (each for name, each in self._by_argument[owner].items() if name not in stated)
                whole |= (inherited := self._owned[owner].union(*by_default))
                waiting += _list_owners(inherited)
        return whole


def _list_owners(reads: Iterable[Read]) -> Iterator[str]:
    for read in reads:
        if read.kind == "content" and read.subject.endswith(".py"):
            yield read.subject
        elif read.kind == "native code" and not find_library(read.subject):
            yield ANY_NATIVE_CODE
