"""What a run ran on."""

import os
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from orchestrator.machine import machine_facts
from orchestrator.results import CaseResult
from orchestrator.wording import listing, printable

GIT_COMMIT, CPU = "git commit", "cpu"
GIT_ERROR = "git error"  # Stands in place of the commit if git failed in a repository.
DIRTY = "-dirty"  # Ends a commit if tracked files differ from it.
MODEL = "model "  # Starts the key of a model's digest.
_MODELS_LISTED = 20
_GIT_SECONDS = 60


def machine(suite_folder: Path) -> dict[str, str]:
    facts = {"orchestrator": metadata.version("orchestrator"), **machine_facts()}
    try:
        checkout = find_checkout_of_suite(suite_folder)
        return facts | {GIT_COMMIT: checkout.describe()} if checkout else facts
    except GitError as error:
        return facts | {GIT_ERROR: str(error)}


def software_and_models(cases: Iterable[CaseResult]) -> dict[str, str]:
    """Each case has its own; the first few models are repeated here, to be seen at a glance."""
    versions: dict[str, dict[str, None]] = {}
    models: dict[str, str] = {}
    for side in (side for case in cases for side in (case.used, case.reference_used) if side):
        if side.version:
            name = f"{side.runtime} in other environments" if side.environment else side.runtime
            versions.setdefault(name, {})[side.version] = None
        if side.model_sha256 and len(models) < _MODELS_LISTED:
            models[f"{MODEL}{side.model}"] = f"sha256:{side.model_sha256}"
    return {name: listing(each) for name, each in versions.items()} | models


class GitError(Exception):
    """Git failed in a repository, as it does in one that another user owns. The text quotes it."""


@dataclass(frozen=True)
class Checkout:
    """A folder in a git repository that has a commit."""

    folder: Path

    def ask(self, *words: str, given: str = "") -> str:
        done = _run_git(self.folder, words, given)
        if done.returncode:
            raise _quote_failure(done)
        return done.stdout.strip()

    def describe(self) -> str:
        """Return the commit's whole name, of 40 or 64 digits, with `DIRTY` if that applies."""
        return self.ask("describe", "--always", "--dirty", "--abbrev=64", "--exclude=*")

    def is_shallow(self) -> bool:
        return self.ask("rev-parse", "--is-shallow-repository") == "true"

    def find_commits(self, names: Iterable[str]) -> list[str]:
        """Return the whole names of those that the repository has."""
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


def _run_git(folder: Path, words: Iterable[str], given: str = "") -> "subprocess.CompletedProcess[str]":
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
            errors="replace",
            timeout=_GIT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git didn't answer within {_GIT_SECONDS} seconds in {folder}") from None


def _quote_failure(done: "subprocess.CompletedProcess[str]") -> GitError:
    return GitError(printable(f"git says: {' '.join(done.stderr.split()) or f'exit code {done.returncode}'}"))
