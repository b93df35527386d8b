"""Carry out `history`, from a folder of runs to a folder of reports."""

import contextlib
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.common.errors import DataError, NothingSelectedError, UsageError
from orchestrator.common.wording import plural
from orchestrator.history.changes import acceptances
from orchestrator.history.changes.review import build_review
from orchestrator.history.changes.review_format import Review
from orchestrator.history.changes.series import Series, build_series
from orchestrator.history.output import flat_csv, page, phrases
from orchestrator.history.store import folder as stored
from orchestrator.history.store.entries import build_entry
from orchestrator.history.store.tables import Tables, read_tables
from orchestrator.session.folder import own_files
from orchestrator.session.folder.out_folder import OutFolder, write_whole, writing
from orchestrator.session.folder.stored_runs import read_run

HTML, _CSV, _JSON = "history.html", "history.csv", "history.json"
_REPORTS = HTML, _CSV, _JSON


@dataclass
class HistoryOptions:
    folder: Path
    out: Path
    add: Sequence[Path] = ()
    gate: bool = False
    noisy_machine: bool = False
    accept: Sequence[str] = ()
    globs: Sequence[str] = ()
    reason: str = ""

    @property
    def accept_command(self) -> str:
        """Return the command that accepts changes, once a commit is appended."""
        return shlex.join(["orchestrator", "history", str(self.folder), "--accept"])


def review_history(options: HistoryOptions, tell: Callable[[str], None]) -> Review:
    stored.require_apart(options.folder, options.out)
    with writing(options.out):  # The last reports must not be taken for those of a command that failed.
        own_files.remove_ours(options.out, _REPORTS)
    own_files.require_no_strangers(options.out, _REPORTS)
    if (options.globs or options.reason) and not options.accept:
        raise UsageError("-k and --reason go with --accept")
    if options.add:
        tell(_add(options.add, options.folder))
    tables = read_tables(options.folder)
    if tables.runs.empty:
        advice = f"{options.folder} holds no run; add some with `run --history` or `history --add`"
        failure = DataError if options.gate and tables.passed_over else NothingSelectedError
        raise failure("\n".join([*tables.passed_over, advice]))
    all_series = list(build_series(tables))
    review = build_review(tables, all_series, ignore_speeds=options.noisy_machine)
    if options.accept:
        acceptance = acceptances.accept(tables, review, options.accept, options.globs, options.reason)
        stored.add(options.folder, acceptance)
        before = len(phrases.group_by_cause(review.standing))
        acceptances.apply(tables, [acceptance], review.standing)
        tell(f"accepted {plural(before - len(phrases.group_by_cause(review.standing)), 'change')}")
    with contextlib.closing(OutFolder(options.out)):
        write_whole(options.out / HTML, page.render(tables, all_series, review, options.accept_command))
        write_whole(options.out / _CSV, flat_csv.render(tables))
        write_whole(options.out / _JSON, [review.model_dump_json(indent=1), "\n"])
    if options.gate and review.is_complete:
        _require_something_to_judge(options, tables, all_series)
    return review


def _require_something_to_judge(options: HistoryOptions, tables: Tables, all_series: list[Series]) -> None:
    if tables.lineage.is_unrelated:
        raise NothingSelectedError(
            f"no run in {options.folder} is of the checkout or of an ancestor, so the gate has nothing to judge; "
            "check out the branch that the history follows, or run the suite here with --history"
        )
    if all(options.noisy_machine and series.kind.is_a_speed for series in all_series):
        raise NothingSelectedError(
            f"no run in {options.folder} has a figure that counts, so the gate has nothing to judge"
        )


def _add(reports: Sequence[Path], folder: Path) -> str:
    added = sum(stored.add(folder, build_entry(read_run(report), report)) for report in reports)
    known = f"; {len(reports) - added:,} there already" if added < len(reports) else ""
    return f"added {plural(added, 'run')} to {folder}{known}"
