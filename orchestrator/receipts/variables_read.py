"""A build depends on the environment variables that it read. Their values may be secrets, so none is stored."""

import functools
import hashlib
import json
import os
import re
import sys
import traceback
from collections.abc import Mapping
from typing import Any, NamedTuple

from orchestrator.receipts.hearing import hear_variables
from orchestrator.receipts.libraries import NATIVE_CODE
from orchestrator.receipts.moves import Move
from orchestrator.user_code.packages import NEVER_THE_USERS, is_installed

# These describe the session, the network or where things are kept. They count only if the user's code asks for one.
AMBIENT = re.compile(
    r"_|(OLD)?PWD|SHLVL|HOME|USER(NAME)?|LOGNAME|HOSTNAME|TE?MP(DIR)?|COLUMNS|LINES|CI|(NO|FORCE)_COLOR|COLORTERM"
    r"|(TERM|TMUX|SSH|XDG|DBUS|ORCHESTRATOR|PYTEST|HF_HUB)(_.*)?|HF_TOKEN|(?i:.*_proxy)|.*_NUM_THREADS"
)
# With these events, the variables go to another process or to native code.
_HANDS_THEM_ON = {"subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork", "ctypes.dlopen"}
_SPAWNING_MODULES = {"multiprocessing.popen_spawn_posix", "multiprocessing.popen_forkserver"}  # They raise no event.
_ROUNDS = 50_000  # A slow hash makes a short secret hard to guess from its digest.


class VariablesRead(NamedTuple):
    names: list[str]
    may_be_any: bool  # The build went through them all, or handed them to code that can't be watched.
    digest: str = ""

    def hash_values(self, environment: Mapping[str, str]) -> str:
        names = {*self.names, *(name for name in environment if self.may_be_any and not AMBIENT.fullmatch(name))}
        return hash_slowly(json.dumps([[name, environment.get(name)] for name in sorted(names)]))

    def is_current(self, environment: Mapping[str, str], move: Move) -> bool:
        return self.hash_values({name: move.backward(value) for name, value in environment.items()}) == self.digest


@functools.cache
def hash_slowly(text: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", text.encode(), b"orchestrator", _ROUNDS).hex()


class VariableWatch:
    """From its start, it notes which variables this process reads, and for whom."""

    def __init__(self) -> None:
        self._at_start = dict(os.environ)
        self._names = {"PYTHONPATH"}  # Python has read it already.
        self._may_be_any = False
        self._loops: set[tuple[str, int]] = set()  # These lines go through all variables.
        hear_variables(self._note_name, self._note_all)
        sys.addaudithook(self._hear)

    def _hear(self, event: str, details: tuple[Any, ...]) -> None:
        states_its_own = event in ("subprocess.Popen", "os.posix_spawn") and details[-1] is not None
        if event in _HANDS_THEM_ON and not states_its_own:
            asker = _find_asker()  # A thread of a pool may have none.
            self._may_be_any |= asker is None or not is_installed(asker[0])

    def _note_name(self, name: str) -> None:
        asker = _find_asker()
        if asker and asker not in self._loops and not (is_installed(asker[0]) and AMBIENT.fullmatch(name)):
            self._names.add(name)

    def _note_all(self) -> None:
        if asker := _find_asker():
            self._loops.add(asker)
            self._may_be_any |= not is_installed(asker[0])

    def list_values(self) -> list[str]:
        return [self._at_start[name] for name in sorted(self._names & self._at_start.keys())]

    def conclude(self, files: list[str]) -> VariablesRead:
        """Return what was read. Native code reads unseen, so a variable that leads to one of `files` counts too."""
        names = self._names | {
            name
            for name, value in self._at_start.items()
            if value and not AMBIENT.fullmatch(name) and _leads_to_any(os.path.abspath(value), files)  # noqa: PTH100
        }
        runs_native_code = any(map(NATIVE_CODE.search, files))
        may_be_any = self._may_be_any or runs_native_code or not _SPAWNING_MODULES.isdisjoint(sys.modules)
        read = VariablesRead(sorted(names), may_be_any)
        return read._replace(digest=read.hash_values(self._at_start))


def _leads_to_any(path: str, files: list[str]) -> bool:
    """Tell whether a path is one of the files, or a folder that holds some. One that holds all is just the project."""
    within = [file for file in files if f"{file}/".startswith(f"{path}/")]
    return 0 < len(within) < len(files)


def _find_asker() -> tuple[str, int] | None:
    """Return the nearest file and line that are neither in the standard library nor in this package, if any are."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        top = str(frame.f_globals.get("__name__")).partition(".")[0]
        if top not in NEVER_THE_USERS:
            return frame.f_code.co_filename, line
    return None
