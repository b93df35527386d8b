"""Find where a suite's reports go, and retire the last ones when a run can't start."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.common.errors import UsageError
from orchestrator.common.wording import to_file_name
from orchestrator.session.folder.out_folder import OutFolder, has_reports
from orchestrator.session.folder.stored_runs import read_run
from orchestrator.suite.finder import find_suite, guess_name

_REPORTS = Path("reports")


def name_default_folder(name: str) -> Path:
    return _REPORTS / (name if re.fullmatch(r"\w[\w .-]{0,60}", name) else to_file_name(name))


@contextlib.contextmanager
def retiring_on_failure(suite: str, out: Path | None) -> Iterator[None]:
    """The last run's green report must not be taken for that of a run which never started."""
    try:
        yield
    except BaseException:
        retire_reports(suite, out)
        raise


def retire_reports(suite: str | None, out: Path | None) -> None:
    for folder in [out] if out else _find_default_folders(suite) if suite else []:
        with contextlib.suppress(UsageError, OSError):
            if has_reports(folder):
                with contextlib.closing(OutFolder(folder)) as locked:
                    locked.retire_last_run()


def retire_merged_reports(runs: Sequence[Path], out: Path) -> None:
    """Retire the reports in `out`, unless it is the folder of one of the runs that were to be merged into it."""
    if out.resolve() not in [(run.parent if run.is_file() else run).resolve() for run in runs]:
        retire_reports(None, out)


def _find_default_folders(suite: str) -> list[Path]:
    with contextlib.suppress(UsageError, OSError):
        if (folder := name_default_folder(guess_name(find_suite(suite)))).exists():
            return [folder]
    # Its file is gone or its name is unknown, but a record says which command wrote it.
    return [folder for folder in _REPORTS.glob("*/") if _was_written_for(suite, folder)]


def _was_written_for(suite: str, folder: Path) -> bool:
    with contextlib.suppress(UsageError):
        run = read_run(folder)
        is_same = [os.path.abspath(word) for word in run.command[2:3]] == [os.path.abspath(suite)]  # noqa: PTH100
        return is_same and folder == name_default_folder(run.suite)
    return False
