"""Write a run's folder. Only a run's own files there are ever touched."""

import contextlib
import fcntl
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrator.common.errors import OutputError, UsageError, describe
from orchestrator.common.wording import to_file_name, to_printable
from orchestrator.records.case_files import list_folder, remove_case_files
from orchestrator.records.results import CaseResult, Results
from orchestrator.reports import junit, markdown, results_json, summary_csv
from orchestrator.session.folder.own_files import PAGE_MARK, is_ours, remove_ours, require_no_strangers
from orchestrator.session.folder.stored_runs import JOURNAL, PREVIOUS, RESULTS, find_record, has_verdicts, read_run

CASES = "cases"
HTML = "summary.html"
LOCATE_HTML, LOCATE_JSON = "locate.html", "locate.json"
_RECORDS = RESULTS, PREVIOUS, JOURNAL
_SUMMARIES = "junit.xml", "summary.csv", "summary.md", HTML


def name_case_folder(case_id: str) -> str:
    return f"{CASES}/{to_file_name(case_id, unique=True)}"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(f"can't write to {path}: {error.strerror or error}") from None


def write_whole(path: Path, parts: Iterable[str]) -> None:
    """Write a file so that it appears complete, or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with writing(path):
            with partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
                file.writelines(parts)
            partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def has_reports(folder: Path) -> bool:
    """Tell whether a run wrote here, as opposed to something else that uses the same file names."""
    return any(is_ours(folder / name) for name in (*_SUMMARIES, RESULTS, JOURNAL))


class OutFolder:
    """The folder stays locked until this is closed."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._journal: int | None = None
        with writing(path):
            path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._lock)
            raise UsageError(f"another run is writing to {path}; give this one its own --out") from None
        except OSError:  # The file system has no locks.
            pass

    def close(self) -> None:
        for fd in (self._journal, self._lock):
            if fd is not None:
                os.close(fd)

    def read_last_record(self) -> Results | None:
        """Read the latest record here, which after a run that couldn't start is the previous one."""
        with contextlib.suppress(UsageError):
            return read_run(find_record(self.path) or self.path / PREVIOUS)
        return None

    def retire_last_run(self) -> None:
        """From here on, nothing in the folder reads as green until this run says so."""
        with writing(self.path):
            # What `locate` found speaks of a model that may have changed.
            remove_ours(self.path, (*_SUMMARIES, LOCATE_HTML, LOCATE_JSON))
            self._retire_record()
            require_no_strangers(self.path, _SUMMARIES)

    def _retire_record(self) -> None:
        require_no_strangers(self.path, _RECORDS)
        if (record := find_record(self.path)) is not None:
            last = self.read_last_record() if record.name == JOURNAL or (self.path / CASES).is_dir() else None
            if record.name == JOURNAL and last is not None:
                write_whole(self.path / RESULTS, results_json.render(last))
            self.keep_last_record()
            (self.path / JOURNAL).unlink(missing_ok=True)
            self.remove_case_folders(case.id for case in (() if last is None else last.cases))

    def keep_last_record(self) -> None:
        """Make the last record the previous one, unless it judged nothing and would replace an older one."""
        require_no_strangers(self.path, _RECORDS)
        last, previous = self.path / RESULTS, self.path / PREVIOUS
        if last.exists() and previous.exists() and not has_verdicts(last):
            last.unlink()
        elif last.exists():
            last.replace(previous)

    def remove_case_folders(self, ids: Iterable[str]) -> None:
        cases = self.path / CASES
        if cases.is_dir():
            for folder in set(map(name_case_folder, ids)) & {f"{CASES}/{each.name}" for each in cases.iterdir()}:
                remove_case_files(self.path / folder)
            with contextlib.suppress(OSError):
                cases.rmdir()

    def note_files_of(self, case: CaseResult) -> None:
        """List the case's files, finding its folder by its id and never by a stored path."""
        name = name_case_folder(case.id)
        case.folder = name if (self.path / name).is_dir() else None
        case.files = list(map(to_printable, list_folder(self.path / name))) if case.folder else []

    def start_journal(self, run: Results) -> None:
        write_whole(self.path / JOURNAL, [run.model_dump_json(exclude_unset=True), "\n"])
        with writing(self.path / JOURNAL):
            self._journal = os.open(self.path / JOURNAL, os.O_WRONLY | os.O_APPEND)

    def add_to_journal(self, case: CaseResult) -> None:
        assert self._journal is not None
        line = f"{case.model_dump_json(exclude_unset=True)}\n".encode()
        try:
            while line:
                line = line[os.write(self._journal, line) :]
        except OSError:
            with writing(self.path / JOURNAL):
                raise

    def publish(self, run: Results, templates: Path | None = None) -> None:
        """The record comes first and the page last, so that no fault in a summary costs the run's results."""
        require_no_strangers(self.path, _RECORDS)
        write_whole(self.path / RESULTS, results_json.render(run))
        with writing(self.path):
            (self.path / JOURNAL).unlink(missing_ok=True)
            remove_ours(self.path, _SUMMARIES)
        require_no_strangers(self.path, _SUMMARIES)  # One may have come during the run.
        summaries = junit.render(run), summary_csv.render(run), markdown.render(run), self._render_page(run, templates)
        for name, parts in zip(_SUMMARIES, summaries, strict=True):
            write_whole(self.path / name, parts)

    def update_locate_link(self) -> None:
        """Make the summary link to the page that `locate` has left here, or to none."""
        from orchestrator.records.analyses import Located
        from orchestrator.reports.html import locate_html

        found = None
        with contextlib.suppress(OSError, ValueError):
            if is_ours(self.path / LOCATE_HTML):
                found = Located.model_validate_json((self.path / LOCATE_JSON).read_bytes())
        if is_ours(self.path / HTML):
            summary = (self.path / HTML).read_bytes().decode()
            if (linked := locate_html.set_link(summary, found)) != summary:
                write_whole(self.path / HTML, [linked])

    def _render_page(self, run: Results, templates: Path | None) -> Iterator[str]:
        from orchestrator.reports.html import summary_html

        try:
            yield from summary_html.render(run, templates, self.path)
        except Exception as error:
            cause = f"a template in {templates} is wrong" if templates else f"a bug in orchestrator cost {HTML}"
            raise OutputError(f"{cause}: {describe(error)}; the results are in {self.path / RESULTS}") from None
        if templates:
            yield f"\n<!-- {PAGE_MARK} -->\n"


def add_to_step_summary(run: Results) -> None:
    if target := os.environ.get("GITHUB_STEP_SUMMARY"):
        with writing(Path(target)), Path(target).open("a", encoding="utf-8") as file:
            file.writelines([*markdown.render(run), "\n"])
