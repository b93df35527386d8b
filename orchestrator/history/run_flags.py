"""Serve `run`'s `--history` and `--baseline`, without importing pandas."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from orchestrator.common.errors import UsageError
from orchestrator.common.notices import Code
from orchestrator.history.store import folder as stored
from orchestrator.history.store.entries import RunEntry, build_entry
from orchestrator.history.store.lineage import parse_hash
from orchestrator.records.results import Ending, Results
from orchestrator.session.baseline import EarlierCase, EarlierRun
from orchestrator.session.folder.out_folder import writing
from orchestrator.session.folder.stored_runs import PREVIOUS, find_record, read_run
from orchestrator.session.provenance.checkout import DIRTY, GitError, find_checkout_of_suite
from orchestrator.suite.loader import Suite

_MOST_COMMITS = 100_000


def prepare(history: Path, out: Path | None) -> None:
    """Make sure that the history can keep a run, before a long one starts."""
    stored.require_apart(history, out)
    stored.create(history)
    with writing(history):
        tempfile.TemporaryFile(dir=history).close()


def keep(run: Results, history: Path) -> None:
    stored.add(history, build_entry(run, "this run"))


def make_baseline_finder(location: Path | None, history: Path | None) -> Callable[[Suite], EarlierRun | None]:
    """Return what is called once the suite has loaded. It also refuses a run that `history` couldn't place."""
    folder = earlier = None
    if location and (_is_history(location) or (history and location.resolve() == history.resolve())):
        folder = location  # It may still be empty.
    elif location:  # A run's record is read at once, since the new run may replace it.
        earlier = EarlierRun.from_results(str(location), read_run(location))

    def find_baseline(suite: Suite) -> EarlierRun | None:
        if history:
            try:
                find_checkout_of_suite(suite.path.parent)
            except GitError as error:
                raise UsageError(f"--history needs this run's commit, but {error}") from None
        return _find_nearest_ancestor(folder, suite) if folder else earlier

    return find_baseline


def _is_history(location: Path) -> bool:
    if not location.is_dir() or find_record(location) or (location / PREVIOUS).exists():
        return False
    return any(stored.read_all(stored.list_files(location), lambda _: None))


def _find_nearest_ancestor(folder: Path, suite: Suite) -> EarlierRun | None:
    """Find the baseline. If there is none, or a file is damaged, the suite gets a warning."""
    why = f"{folder} is a history, and git knows of no commit here"
    try:
        if checkout := find_checkout_of_suite(suite.path.parent):
            # In this order, no commit comes before one that descends from it.
            ancestors = checkout.ask("rev-list", "--date-order", f"-{_MOST_COMMITS}", "HEAD", "--").split()
            runs = _RunsByCommit(folder, suite)
            # Uncommitted edits make a run say less of its commit.
            if earlier := runs.find_nearest(ancestors) or runs.find_nearest([commit + DIRTY for commit in ancestors]):
                return earlier
            why = f"{folder} has no run of the suite {suite.name!r} at this commit or an ancestor"
            if checkout.is_shallow():
                why += "; this clone is shallow, so fetch more with `git fetch --unshallow`"
    except GitError as error:
        why = str(error)
    suite.warn(f"there is no baseline: {why}", Code.NO_BASELINE)
    return None


def _identify(commit: str) -> tuple[str | None, bool]:
    return parse_hash(commit), commit.endswith(DIRTY)


class _RunsByCommit:
    """This indexes a suite's runs. A file whose name shows its commit is read only if that one is asked for."""

    def __init__(self, folder: Path, suite: Suite) -> None:
        self._folder, self._suite = folder, suite
        self._unread: dict[str | None, list[Path]] = defaultdict(list)
        self._read: dict[tuple[str | None, bool], list[RunEntry]] = defaultdict(list)
        for path in stored.list_files(folder):
            self._unread[stored.parse_commit_prefix(path)].append(path)

    def _read_latest_first(self, commit: str) -> list[RunEntry]:
        files = self._unread.pop(None, []) + self._unread.pop(commit[: stored.COMMIT_IN_NAMES], [])
        for entry in stored.read_all(files, lambda problem: self._suite.warn(problem, Code.DAMAGED_HISTORY)):
            if isinstance(entry, RunEntry) and entry.suite == self._suite.name:
                self._read[_identify(entry.commit or "")].append(entry)
        return sorted(self._read.pop(_identify(commit), []), key=lambda entry: entry.started, reverse=True)

    def find_nearest(self, commits: list[str]) -> EarlierRun | None:
        """Find the nearest run. Cases that a shard or a partial run left out come from the runs before it."""
        outcomes: dict[str, EarlierCase] = {}
        source = ""
        for commit, entry in self._read_up_to_a_whole_run(commits):
            for case in (case for case in entry.cases if case.status != "not_run"):
                outcomes.setdefault(case.id, EarlierCase(Ending(status=case.status), case.list_figures()))
                source = source or f"{self._folder}, at commit {commit}"
        return EarlierRun(source, outcomes) if outcomes else None

    def _read_up_to_a_whole_run(self, commits: list[str]) -> Iterator[tuple[str, RunEntry]]:
        """Yield runs until one is whole. All shards of one commit are as good as one."""
        for commit in commits:
            shards: dict[int | None, set[int]] = defaultdict(set)
            for entry in self._read_latest_first(commit):
                yield commit, entry
                if entry.scope == "shard":
                    shards[entry.shard_count].update(entry.shards)
                if entry.scope == "whole" or len(shards[entry.shard_count]) == entry.shard_count:
                    return
