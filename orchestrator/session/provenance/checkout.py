"""Git is asked about the repository that a folder is in."""

import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.common.wording import to_printable

DIRTY = "-dirty"  # It ends a commit if tracked files differ from it.
_GIT_SECONDS = 60


class GitError(Exception):
    """Git failed in a repository, as it does in one that another user owns. The text quotes it."""


@dataclass(frozen=True)
class Checkout:
    """A checkout is a folder in a git repository that has a commit."""

    folder: Path
    patience: float | None = _GIT_SECONDS

    def ask(self, *words: str, given: str = "") -> str:
        done = _run_git(self.folder, words, given, self.patience)
        if done.returncode:
            raise _quote_failure(done)
        return done.stdout.strip()

    def describe(self) -> str:
        """Return the commit's whole name, of 40 or 64 digits, with `DIRTY` if that applies."""
        return self.ask("describe", "--always", "--dirty", "--abbrev=64", "--exclude=*")

    def read_settings(self, pattern: str) -> list[str]:
        """Return the repository's own settings whose names match, each as its name, a newline and its value."""
        listed = self.ask("config", "--local", "--list", "-z").split("\0")
        return [each for each in listed if re.fullmatch(pattern, each.partition("\n")[0])]

    def is_shallow(self) -> bool:
        return self.ask("rev-parse", "--is-shallow-repository") == "true"

    def find_commits(self, names: Iterable[str]) -> list[str]:
        """Return the whole names of those commits that the repository has."""
        listed = self.ask("cat-file", "--batch-check", given="".join(f"{name}\n" for name in names))
        return [words[0] for words in map(str.split, listed.splitlines()) if words[1] == "commit"]


def find_checkout(folder: Path) -> Checkout | None:
    """Return None if there is no git, no repository or no commit yet. Any other failure is a `GitError`."""
    try:
        done = _run_git(folder, ("rev-parse", "--quiet", "--verify", "HEAD"))
    except OSError:
        return None
    if done.returncode in (0, 1) or "not a git repository (or any" in done.stderr:
        return None if done.returncode else Checkout(folder)
    raise _quote_failure(done)


def find_checkout_of_suite(suite_folder: Path) -> Checkout | None:
    """Return the suite's repository or, if it has none, that of the current folder."""
    return find_checkout(suite_folder) or find_checkout(Path.cwd())


def _run_git(
    folder: Path, words: Iterable[str], given: str = "", patience: float | None = _GIT_SECONDS
) -> "subprocess.CompletedProcess[str]":
    # Git's message is read, so it must be in English. A partial clone must not fetch a commit that it lacks.
    variables = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C", "GIT_NO_LAZY_FETCH": "1"}
    try:
        return subprocess.run(
            ["git", *words],
            cwd=folder,
            env=variables,
            input=given,
            capture_output=True,
            text=True,
            errors="surrogateescape",
            timeout=patience,
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git didn't answer within {patience} seconds in {folder}") from None


def _quote_failure(done: "subprocess.CompletedProcess[str]") -> GitError:
    return GitError(to_printable(f"git says: {' '.join(done.stderr.split()) or f'exit code {done.returncode}'}"))
