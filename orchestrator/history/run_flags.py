"""Serve `run`'s `--history` and `--baseline`, without importing pandas."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

from orchestrator.common.errors import UsageError
from orchestrator.history.ancestor import find_nearest_ancestor
from orchestrator.history.store import folder as stored
from orchestrator.history.store.entries import build_entry
from orchestrator.records.results import Results
from orchestrator.session.baseline import EarlierRun
from orchestrator.session.folder.out_folder import writing
from orchestrator.session.folder.stored_runs import PREVIOUS, find_record, read_run
from orchestrator.session.provenance.checkout import GitError, find_checkout_of_suite
from orchestrator.suite.loader import Suite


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
    find_baseline = _choose_finder(location, history)

    def check_and_find(suite: Suite) -> EarlierRun | None:
        try:
            find_checkout_of_suite(suite.path.parent)
        except GitError as error:
            raise UsageError(f"--history needs this run's commit, but {error}") from None
        return find_baseline(suite)

    return check_and_find if history else find_baseline


def _choose_finder(location: Path | None, history: Path | None) -> Callable[[Suite], EarlierRun | None]:
    """Choose how to find the baseline. A run's record is read at once, since the new run may replace it."""
    if location is None:
        return lambda _: None
    if _is_history(location) or (history and location.resolve() == history.resolve()):  # It may still be empty.
        return functools.partial(find_nearest_ancestor, location)
    earlier = EarlierRun.from_results(str(location), read_run(location))
    return lambda _: earlier


def _is_history(location: Path) -> bool:
    if not location.is_dir() or find_record(location) or (location / PREVIOUS).exists():
        return False
    return any(stored.read_all(stored.list_files(location), lambda _: None))
