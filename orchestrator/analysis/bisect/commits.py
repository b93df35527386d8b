"""Each commit is checked out and built in a temporary folder, and run as if that were the checkout."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from orchestrator.analysis.bisect import redirection
from orchestrator.analysis.bisect.lines import PreparingError, Setting
from orchestrator.analysis.bisect.tree import Tree
from orchestrator.common.errors import DataError, UsageError
from orchestrator.common.masking import mask
from orchestrator.common.wording import describe_exit
from orchestrator.receipts.libraries import OUR_PACKAGE
from orchestrator.session.provenance.checkout import Checkout, GitError, find_checkout, find_checkout_of_suite
from orchestrator.suite.finder import find_shipped_suites, find_suite
from orchestrator.suite.loader import load_suite
from orchestrator.suite.variables import parse_assignments
from orchestrator.system import processes
from orchestrator.system.cache import get_cache_folder

# These name caches and tools, which all commits share even if they lie in the checkout.
_OF_SHARED_PLACES = re.compile(r"(HF|XDG|PIP|UV|TORCH)_.*|HOME|TMPDIR|VIRTUAL_ENV|CONDA_PREFIX")
# With one of these, git would work on the checkout wherever it is run.
_OF_THE_REPOSITORY = "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"
_LAST_WORDS = 1500
_READ_BACK = 2**20  # A secret that reaches into the last words must be whole to be masked.


class Commits:
    unit = "commit"
    if_alike = "see that the case uses each commit's own files: by relative paths, and with --build if they are built"

    def __init__(
        self, good: str, bad: str, start: Setting, build: str | None, scratch: Path, timeout: float | None
    ) -> None:
        for name in _OF_THE_REPOSITORY:
            os.environ.pop(name, None)
        self._start, self._build, self._scratch, self._timeout = start, build, scratch, timeout
        self._suite = find_suite(start.suite)
        is_shipped = self._suite.is_relative_to(find_shipped_suites())
        found = find_checkout(Path.cwd()) if is_shipped else find_checkout_of_suite(self._suite.parent)
        if found is None:
            raise UsageError("the suite is in no git repository that has a commit; --over NAME=A,B,C needs none")
        self._checkout = Checkout(Path(found.ask("rev-parse", "--show-toplevel")).resolve())
        self.good, self.bad = self._resolve("--good", good), self._resolve("--bad", bad)
        if self.good == self.bad or self._checkout.ask("rev-list", "-1", self.good, f"^{self.bad}", "--"):
            raise UsageError(f"--good {good} must be an ancestor of --bad {bad}{self._advise_if_shallow()}")
        self._tracked = set(self._checkout.ask("ls-files", "-z", "--recurse-submodules").split("\0"))
        self._trees: dict[bool, Tree] = {}
        shutil.copy(redirection.__file__, scratch / "sitecustomize.py")

    def _resolve(self, flag: str, name: str) -> str:
        try:
            return self._checkout.ask("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except GitError:
            raise UsageError(f"{flag} {name}: git knows of no such commit{self._advise_if_shallow()}") from None

    def _advise_if_shallow(self) -> str:
        return "; this clone is shallow, so fetch more with `git fetch --unshallow`" * self._checkout.is_shallow()

    def list_between(self, goods: Sequence[str], bad: str) -> list[str]:
        return self._checkout.ask("rev-list", "--topo-order", "--reverse", f"{bad}^@", "--not", *goods, "--").split()

    def find_last_before(self, goods: Sequence[str], bad: str) -> str:
        """A good commit of another branch says nothing of this one, so it must be an ancestor."""
        ancestors = self._checkout.ask("rev-list", "--topo-order", f"{bad}^@", f"^{self.good}", "--").split()
        return next((commit for commit in ancestors if commit in goods), self.good)

    def prepare(self, point: str, *, to_stay: bool = False) -> Setting:
        top, root = self._checkout.folder, self._scratch / ("good" if to_stay else "tried")
        place = root / top.relative_to("/")
        try:
            if to_stay not in self._trees:
                _link_surroundings(top, root)
                self._trees[to_stay] = Tree(self._checkout, place, _list_shared_places(), is_built=bool(self._build))
            self._trees[to_stay].check_out(point)
        except GitError as error:
            raise PreparingError(f"it can't be checked out: {error}") from None
        except OSError as error:
            advice = "set TMPDIR to a larger disk, or make large untracked files read-only, which has them linked"
            raise DataError(f"the checkout can't be copied: {error.strerror or error}; {advice}") from None
        setting = self._move_into(root, place)
        if self._build:
            self._run_build(self._build, setting, place)
        return setting

    def _move_into(self, root: Path, place: Path) -> Setting:
        top = str(self._checkout.folder)

        def move(text: str) -> str:
            return re.sub(rf"(?<![\w.-]){re.escape(top)}(?![\w.-])", lambda _: str(place), text)

        variables = {name: move(x) for name, x in os.environ.items() if not _OF_SHARED_PLACES.fullmatch(name)}
        variables |= {
            "ORCHESTRATOR_CACHE": str(get_cache_folder()),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(self._scratch), variables.get("PYTHONPATH")])),
            redirection.VARIABLE: json.dumps([top, str(place), str(Path(OUR_PACKAGE).parent)]),
        }
        folder = root / Path.cwd().relative_to("/")
        folder.mkdir(parents=True, exist_ok=True)  # An older commit may lack it.
        suite = move(str(self._suite.parent.resolve() / self._suite.name))
        return Setting(suite, list(map(move, self._start.assignments)), folder, variables, str(root))

    def _run_build(self, command: str, setting: Setting, place: Path) -> None:
        folder = setting.folder if setting.folder.resolve().is_relative_to(place) else place
        with tempfile.TemporaryFile() as log, setting.entered():
            process = subprocess.Popen(
                command, shell=True, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0
            )
            try:
                ending = (code := process.wait(self._timeout)) and describe_exit(code)
            except subprocess.TimeoutExpired:
                ending = "took longer than --setup-timeout"
            finally:
                processes.kill(-process.pid, signal.SIGKILL)
                process.wait()
            if ending:
                with contextlib.suppress(UsageError):  # Only the suite says which variables are secrets.
                    load_suite(setting.suite, parse_assignments(list(setting.assignments), "--var"))
                log.seek(max(log.seek(0, os.SEEK_END) - _READ_BACK, 0))
                *earlier, last = mask(log.read().decode(errors="replace"))[-_LAST_WORDS:].strip().split("\n")
                raise PreparingError("\n".join([f"--build {ending}: {last}".rstrip(": "), *earlier]))

    def require_own_files(self, point: str, files: Sequence[str]) -> None:
        top = self._checkout.folder
        for file in (file for file in map(Path.resolve, map(Path, files)) if file.is_relative_to(top)):
            if str(file.relative_to(top)) in self._tracked and not file.is_relative_to(OUR_PACKAGE):
                raise UsageError(
                    f"at {point[:10]} the case still uses {file} from the checkout, so every commit would test that "
                    "one; name it by a relative path, or find it from `__file__`"
                )

    def describe(self, point: str) -> str:
        return f"{point[:10]} {self._checkout.ask('log', '-1', '--no-show-signature', '--format=%s', point, '--')}"

    def format_command(self, point: str, words: Sequence[str]) -> str:
        build = [f"sh -c {shlex.quote(self._build)}"] if self._build else []
        return " && ".join([f"git switch --detach {point[:10]}", *build, shlex.join(words)])


def _link_surroundings(top: Path, root: Path) -> None:
    """Give the copy the checkout's neighbours, at each level, so that a path such as `../data` holds there too."""
    for folder in reversed(top.parents):
        (mirror := root / folder.relative_to("/")).mkdir(parents=True, exist_ok=True)
        for entry in folder.iterdir() if os.access(folder, os.R_OK) else ():
            if not (top.is_relative_to(entry) or entry == root.parent):
                (mirror / entry.name).symlink_to(entry)


def _list_shared_places() -> set[Path]:
    named = (value for name, value in os.environ.items() if value and _OF_SHARED_PLACES.fullmatch(name))
    return {Path(each).resolve() for each in (*named, str(get_cache_folder()))}
