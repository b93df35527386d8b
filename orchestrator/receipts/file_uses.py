"""Of all that a worker opens and looks at, only some is an input. This tells which, and what counts of it."""

import os
import re
import stat
import sys
import tempfile
from pathlib import Path

from orchestrator.receipts.callers import Caller
from orchestrator.receipts.hearing import describe_link, find_source, make_absolute
from orchestrator.receipts.ledger import ANY_NATIVE_CODE, Ledger
from orchestrator.receipts.libraries import NATIVE_CODE, OUR_PACKAGE
from orchestrator.receipts.reads import Kind, Read, is_of_the_system
from orchestrator.system.cache import LOCK, find_entry, get_cache_folder
from orchestrator.system.fingerprint import Stamp, read_stamp
from orchestrator.user_code.imports import IMPORTER
from orchestrator.user_code.packages import is_installed

# A file of the hub's is fixed by its commit. The others are compilers' caches, which follow from what does count.
_NEVER_AN_INPUT = re.compile(
    r"/(models|datasets)--[^/]+/snapshots/[0-9a-f]{40}(/|$)|/(__pycache__|\.nv|\.triton|neo_compiler_cache)(/|$)"
    r"|/\.cache/numba(/|$)"
)
_OF_THE_MACHINE = re.compile(r"/(proc|sys|dev(?!/shm/))(/|$)|/dev/shm/(sem\.|__KMP)")
_HARMLESS = re.compile(r"/dev/(null|zero|tty|stdout|stderr)")


class FileUses:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._cache = ledger, get_cache_folder()
        self._links: dict[str, str] = {}  # The worker made these links to those places, perhaps in its scratch folder.
        self.begin_case(str(Path.cwd()), None)

    def begin_case(self, home: str, own_folder: str | None) -> None:
        """`home` holds the suite, and the case's reports go to `own_folder`."""
        self.made: set[str] = set()  # The case wrote these, so what it reads of them tells nothing new.
        scratch = [tempfile.gettempdir(), *filter(None, [own_folder])]
        self._scratch = tuple(f"{folder}/" for folder in scratch)
        # That these are folders says only where the project lies.
        ends = [Path(each, "*") for each in (home, *scratch, str(self._cache), OUR_PACKAGE)]
        ends += [Path(each) for each in sys.path if is_installed(each)]
        self._on_the_way = {str(folder) for end in ends for folder in end.parents}

    def note_new_link(self, link: str, text: str) -> None:
        if not f"{(target := make_absolute(Path(link).parent / text))}/".startswith(f"{link}/"):
            self._links[link] = target

    def is_only_a_way(self, path: str) -> bool:
        """Tell quickly that a look can't matter. To import PyTorch is to look at these ten thousand times."""
        return (path in self._on_the_way and not describe_link(path)) or is_installed(path)

    def note_opening(self, path: str, flags: int, stamp: Stamp, caller: Caller) -> None:
        if stamp and stat.S_ISDIR(stamp[0]):
            is_listed = flags & os.O_DIRECTORY and not flags & (os.O_WRONLY | os.O_RDWR)
            self.note("names" if is_listed else "content", path, stamp, caller)
        elif not (flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL) or (flags & os.O_CREAT and stamp is None)):
            source = find_source(path)
            self._note_reading(source, stamp if source == path else read_stamp(source), caller)
        elif not flags & os.O_APPEND and (stamp is None or stat.S_ISREG(stamp[0])):
            if caller.is_for_the_user and not self._ledger.pauses and self._is_an_input(path, None):
                self._ledger.count(Read("output", path))
            self.made.update([path] if stamp is None or flags & os.O_TRUNC else [])

    def _note_reading(self, file: str, stamp: Stamp, caller: Caller) -> None:
        if _OF_THE_MACHINE.match(file):
            is_unknown = caller.nearest == "user" and not _HARMLESS.fullmatch(file)
        else:
            is_unknown = bool(stamp and not stat.S_ISREG(stamp[0]))
        if is_unknown:
            self._ledger.note(Read("blind spot", f"its code reads {file}, which is no plain file"), caller)
        else:
            self.note("content", file, stamp, caller)

    def note(self, kind: Kind, path: str, stamp: Stamp, caller: Caller) -> None:
        if (kind == "content" and path in self._on_the_way) or not self._is_an_input(path, stamp):
            if link := next((link for link in self._links if f"{path}/".startswith(f"{link}/")), None):
                self.note(kind, self._links[link] + path.removeprefix(link), stamp, caller)
            return
        if path.endswith(".py") and caller.is_the_importer:  # Whoever has the module has it as it is now.
            self._ledger.count(Read.of(kind, path, stamp), [path])
        elif path.endswith(".py") and caller.is_for_all and caller.nearest == "library":
            return  # A library looks at the code on the stack, which counts only for those that run it.
        read, is_a_plugin = Read.of(kind, path, stamp), caller.is_the_importer and not IMPORTER.running
        if caller.is_for_all or self._ledger.pauses:
            self._ledger.note(read, caller)
        elif is_of_the_system(path) or (is_a_plugin and path.endswith(".py")):
            self._ledger.count_for_all(read)
        elif NATIVE_CODE.search(path) and stamp:  # A process loads each only once, whoever needs it.
            for each in (read, Read("native code", path)):
                self._ledger.count(each, [ANY_NATIVE_CODE, *caller.files])
        else:
            self._ledger.note(read, caller)

    def _is_an_input(self, path: str, stamp: Stamp) -> bool:
        if path in self.made or _OF_THE_MACHINE.match(path) or _NEVER_AN_INPUT.search(path) or is_installed(path):
            return False
        if find_entry(path, self._cache):  # Its folders come and go, and a finished file stays as it is.
            return bool(stamp and stat.S_ISREG(stamp[0]) and not path.endswith(LOCK))
        return not f"{path}/".startswith(self._scratch)
