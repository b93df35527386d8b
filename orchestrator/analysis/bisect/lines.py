"""A line leads from a good end to a bad one. Its points are commits, or the values of a variable."""

import contextlib
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from orchestrator.common.errors import UsageError
from orchestrator.common.wording import listing


class Setting(NamedTuple):
    """This is how a run would be started at one point."""

    suite: str
    assignments: Sequence[str]  # They are as `--var` takes them.
    folder: Path
    environment: Mapping[str, str]
    mirror: str = ""  # The checkout's copy lies below this folder, which no message need show.

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        before = dict(os.environ)
        try:
            os.environ.update(self.environment)
            with contextlib.chdir(self.folder):
                yield
        finally:
            for name in os.environ.keys() - before.keys():
                del os.environ[name]
            os.environ.update(before)


class PreparingError(Exception):
    """A point can't be made ready, so the case can't be judged there."""


class Line(Protocol):
    good: str
    bad: str
    unit: str  # A point is called this.
    if_alike: str  # This advice is for ends that behave alike.

    def list_between(self, goods: Sequence[str], bad: str) -> list[str]:
        """List the points before `bad` that aren't known to be good, the earliest first."""

    def find_last_before(self, goods: Sequence[str], bad: str) -> str: ...

    def prepare(self, point: str, *, to_stay: bool = False) -> Setting:
        """Unless it is `to_stay`, the setting holds only until the next is prepared."""

    def require_own_files(self, point: str, files: Sequence[str]) -> None:
        """Refuse a run that used files which don't belong to its point."""

    def describe(self, point: str) -> str: ...

    def format_command(self, point: str, words: Sequence[str]) -> str:
        """Write how to run a command of ours at that point."""


class Values:
    unit, if_alike = "value", "list the values from good to bad"

    def __init__(self, over: str, start: Setting) -> None:
        name, _, listed = over.partition("=")
        self._name, self._start, self._values = name.strip(), start, [each.strip() for each in listed.split(",")]
        if not (self._name and len(self._values) > 1 and all(self._values)):
            raise UsageError(f"--over {over}: write it as NAME=GOOD,…,BAD, with two values or more")
        if repeated := [each for each in dict.fromkeys(self._values) if self._values.count(each) > 1]:
            raise UsageError(f"--over lists {listing(repeated)} more than once")
        if any(each.partition("=")[0].strip() == self._name for each in start.assignments):
            raise UsageError(f"both --var and --over set {self._name}")
        self.good, self.bad = self._values[0], self._values[-1]

    def list_between(self, goods: Sequence[str], bad: str) -> list[str]:
        return self._values[self._values.index(self.find_last_before(goods, bad)) + 1 : self._values.index(bad)]

    def find_last_before(self, goods: Sequence[str], bad: str) -> str:
        return max(goods, key=self._values.index)

    def prepare(self, point: str, *, to_stay: bool = False) -> Setting:
        return self._start._replace(assignments=[*self._start.assignments, self.describe(point)])

    def require_own_files(self, point: str, files: Sequence[str]) -> None:
        """All values share the files."""

    def describe(self, point: str) -> str:
        return f"{self._name}={point}"

    def format_command(self, point: str, words: Sequence[str]) -> str:
        return shlex.join([*words, "--var", self.describe(point)])
