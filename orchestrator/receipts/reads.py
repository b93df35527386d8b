"""A read is one thing that a worker has used, as it was then. A case's reads come to its inventory."""

import functools
import re
import stat
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from orchestrator.common.mapped_files import map_bytes
from orchestrator.receipts import facts
from orchestrator.receipts.libraries import find_library, is_users_own
from orchestrator.receipts.moves import Move
from orchestrator.records.inventory import Aspect, Inventory
from orchestrator.system.fingerprint import ABSENT, Stamp, read_stamp

Kind = Aspect | Literal["output", "native code", "sought module", "variable", "all variables", "blind spot"]
_OF_THE_SYSTEM = re.compile(r"/(etc|(usr/)?(s?bin|lib(32|64|exec)?|share)|usr/local/cuda[^/]*|opt/(rocm|intel)[^/]*)/")


class Read(NamedTuple):
    kind: Kind
    subject: str = ""  # A path, a name or, for a blind spot, what the case's code did.
    stamp: Stamp = None

    @classmethod
    def of(cls, kind: Kind, path: str, stamp: Stamp) -> "Read":
        """Of a folder that was only looked at, nothing counts but that it is one."""
        return cls(kind, path, stamp[:1] if stamp and kind == "content" and not stat.S_ISREG(stamp[0]) else stamp)


ALL_VARIABLES = Read("all variables")
STARTS_A_PROGRAM = Read("blind spot", "its code starts a program, and what that reads can't be known")
OPENS_A_SOCKET = Read("blind spot", "its code opens a socket, and what answers there can't be known")
NO_TRACE = Read("blind spot", "this system can't show all that its code reads")


def is_of_the_system(path: str) -> bool:
    return bool(_OF_THE_SYSTEM.match(path)) or path.startswith((f"{sys.prefix}/lib/", f"{sys.base_prefix}/lib/"))


def can_read_variables(symbols: bytes | memoryview) -> bool:
    """Tell by its symbols whether native code may read variables, which no watch would see."""
    return re.search(rb"\0_*(secure_)?(getenv|environ)[\0@]", symbols) is not None


def list_reads(inventory: Inventory, move: Move) -> Iterator[Read]:
    """Return what it would be to read all that an inventory lists, now."""
    for aspect, paths in inventory.facts.items():
        for path in map(move.forward, paths):
            yield Read.of(aspect, path, read_stamp(path) if aspect in ("content", "names") else None)
    yield from (Read("sought module", name) for name in inventory.sought_modules)
    yield from (Read("variable", name) for name in inventory.variables)
    yield from [ALL_VARIABLES] if inventory.reads_any_variable else []


class Stocktaker:
    """A worker keeps one, since a library that it has imported stays as it was."""

    def __init__(self) -> None:
        self.libraries: dict[tuple[Aspect, str], str] = {}

    def take_inventory(self, reads: Collection[Read]) -> Inventory:
        by_kind: dict[Kind, dict[str, set[Stamp]]] = defaultdict(lambda: defaultdict(set))
        for kind, subject, stamp in reads:
            by_kind[kind][subject].add(stamp)
        if by_kind["blind spot"]:
            return Inventory(blind_spot=min(by_kind["blind spot"]))
        inventory = Inventory(
            sought_modules=sorted(by_kind["sought module"]),
            variables=sorted(by_kind["variable"]),
            reads_any_variable=ALL_VARIABLES in reads or any(map(_is_own_and_reads_variables, by_kind["native code"])),
        )
        aspect: Aspect
        for aspect in ("content", "names"):
            for path, stamps in sorted(by_kind[aspect].items()):
                if (fact := _describe_as_read(aspect, path, stamps)) is None:
                    return Inventory(blind_spot=f"{path} changed after it was read")
                inventory.facts.setdefault(aspect, {})[path] = fact
        for path in sorted(by_kind["output"]):  # A later case may read it, so it must still be there.
            inventory.facts.setdefault("content", {}).setdefault(path, facts.describe("content", path))
        sought = frozenset(inventory.sought_modules)
        for aspect in ("link", "time", "modules"):
            inventory.facts[aspect] = {path: facts.describe(aspect, path, sought) for path in sorted(by_kind[aspect])}
        for aspect in ("site", "library"):
            inventory.facts[aspect] = {path: self._describe_library(aspect, path) for path in sorted(by_kind[aspect])}
        return inventory

    def _describe_library(self, aspect: Aspect, path: str) -> str:
        if (aspect, path) not in self.libraries:
            self.libraries[aspect, path] = facts.describe(aspect, path)
        return self.libraries[aspect, path]


@functools.cache
def _is_own_and_reads_variables(native_code: str) -> bool:
    library, file = find_library(native_code), Path(native_code)
    is_own = library[1] and is_users_own(library[1]) if library else not is_of_the_system(native_code)
    if not (is_own and file.is_file() and file.stat().st_size):
        return False
    with file.open("rb") as opened:
        return can_read_variables(map_bytes(opened).data)


def _describe_as_read(aspect: Aspect, path: str, stamps: set[Stamp]) -> str | None:
    """Return the fact as it was when it was read, or None if that can no longer be told."""
    if stamps == {None} and aspect == "content":
        return ABSENT
    if stamps == {(stat.S_IFDIR,)}:
        return facts.FOLDER
    fact = facts.describe(aspect, path)
    return fact if stamps == {Read.of(aspect, path, read_stamp(path)).stamp} else None
