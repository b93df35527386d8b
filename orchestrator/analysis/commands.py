"""Run an analysis on a suite's cases, and store what it found."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from orchestrator import verdict
from orchestrator.analysis import audit, calibrate
from orchestrator.analysis.locate.work import REPRODUCER_FILES, LocateCase
from orchestrator.analysis.mend.budget import PROGRESS, STOP
from orchestrator.analysis.mend.work import MODEL_FILES, MendCase
from orchestrator.common.errors import CaseError, UsageError
from orchestrator.common.masking import mask_record
from orchestrator.common.wording import listing
from orchestrator.execution.task import Task
from orchestrator.execution.work import Work
from orchestrator.records.analyses import Audited, Calibrated, CaseAnalysis, Located, Mended
from orchestrator.reports.html import locate_html, mend_html
from orchestrator.scheduler.interrupts import stop_on_signals
from orchestrator.scheduler.pool import WorkerPool, open_local_pool
from orchestrator.scheduler.tasks import build_task
from orchestrator.scheduler.worker.process import WorkerProcess
from orchestrator.session.folder import own_files
from orchestrator.session.folder.out_folder import LOCATE_HTML, LOCATE_JSON, OutFolder, write_whole, writing
from orchestrator.suite.case_template import PlannedCase
from orchestrator.suite.loader import Suite

_TIME_ALLOWED = 20  # An analysis runs a case many times over, so it gets this many of the case's timeouts.
MEND_JSON, MEND_HTML = "mend.json", "mend.html"
Found = TypeVar("Found", bound=CaseAnalysis)


@dataclass
class Analysis:
    suite: Suite
    cases: list[PlannedCase]
    folder: Path
    setup_timeout: float | None
    worker: WorkerProcess  # It was started early.

    def audit(self) -> list[Audited]:
        return self._analyse_each_case(audit.AuditCase(), "audit.json", Audited)

    def calibrate(self) -> list[Calibrated]:
        # A case gets every core, since thread counts are among what it varies.
        return self._analyse_each_case(calibrate.CalibrateCase(), "calibrate.json", Calibrated, jobs=1)

    def _analyse_each_case(
        self, work: Work[Found | None], file: str, kind: type[Found], jobs: int | None = None
    ) -> list[Found]:
        self._clear(file)
        entries = []
        with open_local_pool(self.suite.device_slots, self.setup_timeout, jobs, self.worker) as pool:
            outcomes = pool.perform_all([(work, _build_long_task(case)) for case in self.cases])
        for case, outcome in zip(self.cases, outcomes, strict=True):
            findings = outcome.findings
            if findings.fault is None and (found := outcome.read_result()):
                entries.append(found)
                continue
            why = verdict.weigh(findings).message
            why = why if findings.fault else f"it fails with no fault planted, so catching one shows nothing: {why}"
            is_expected = verdict.is_expected(case.plan, findings)
            entries.append(kind(id=case.id, skipped=why) if is_expected else kind(id=case.id, error=why))
        for entry in entries:
            mask_record(entry)
        self._write(file, {"cases": [entry.model_dump(mode="json", exclude_none=True) for entry in entries]})
        return entries

    def locate(self) -> Located:
        """Look into the first case that fails. A lone case gets its layers ranked even if it passes."""
        cases = [case for case in self.cases if case.plan.model and case.plan.reference]
        if not cases:
            raise UsageError("locate needs a case with a `model` and a `reference`; none is selected")
        cases.sort(key=lambda case: case.plan.xfail is not None)  # What is red comes before what is known.
        self._clear(LOCATE_JSON, LOCATE_HTML)
        self._clear_reproducer()
        self._update_link()
        with open_local_pool(self.suite.device_slots, self.setup_timeout, 1, self.worker) as pool:
            found = self._locate_first_failure(cases, pool)
        mask_record(found)
        self._write(LOCATE_JSON, found.model_dump(mode="json"))
        write_whole(self.folder / LOCATE_HTML, locate_html.render(found, self.folder))
        self._update_link()
        return found

    def _locate_first_failure(self, cases: list[PlannedCase], pool: WorkerPool) -> Located:
        found, doubted, error = None, None, None
        for case in cases:
            work = LocateCase(str(self.folder.absolute() / "repro"), len(cases) == 1, list(case.plan.allow_warnings))
            outcome = pool.perform(work, _build_long_task(case))
            if fault := outcome.findings.fault:
                if len(cases) == 1 or not verdict.is_expected(case.plan, outcome.findings):
                    error = error or CaseError(fault.reason or "run", f"{case.id}: {fault.message}")
            elif not (found := outcome.read_result()).passed:
                if not all(verdict.list_all_checks(outcome.findings)):
                    return found
                doubted = doubted or found  # A later case may have a node to blame.
        if error or found is None:
            raise error or CaseError("unavailable", "none of the selected cases can run here")
        return doubted or found

    def mend(self, most_evaluations: int | None, show_progress: Callable[[str], None]) -> tuple[Mended, bool]:
        """Return the record, and whether a signal cut the search short."""
        cases = [case for case in self.cases if case.plan.model and case.plan.reference and not case.plan.sweep]
        if len(cases) != 1:
            selected = f"{listing((case.id for case in cases), 5)} are selected, so name one with -k"
            raise UsageError(
                f"mend takes one case with a `model`, a `reference` and no `sweep`; {selected if cases else 'none is'}"
            )
        own_files.require_no_strangers(self.folder, [MEND_JSON, MEND_HTML])  # A refusal must not cost the last model.
        self._clear_mended_model(cases[0])
        self._clear(MEND_JSON, MEND_HTML)
        with tempfile.TemporaryDirectory() as name, stop_on_signals() as stop:
            scratch = Path(name)

            def watch() -> None:
                if stop.interrupted and not (scratch / STOP).exists():
                    (scratch / STOP).touch()
                    show_progress("stopping, and checking the best so far; another Ctrl-C ends it at once")
                with contextlib.suppress(FileNotFoundError):
                    show_progress((scratch / PROGRESS).read_text("utf-8"))

            with open_local_pool(self.suite.device_slots, self.setup_timeout, 1, self.worker) as pool:
                outcome = pool.perform_watched(MendCase(name, most_evaluations), _build_long_task(cases[0]), watch)
            if fault := outcome.findings.fault:
                raise CaseError(fault.reason or "run", f"{cases[0].id}: {fault.message}")
            found = outcome.read_result()
            self._publish_mended_model(scratch)
        mask_record(found)
        self._write(MEND_JSON, found.model_dump(mode="json"))
        write_whole(self.folder / MEND_HTML, mend_html.render(found, self.folder))
        return found, stop.interrupted

    def _clear_mended_model(self, case: PlannedCase) -> None:
        groups = [[path for name in names if (path := self.folder / name).exists()] for names in MODEL_FILES]
        own = [Path(path) for path in case.paths if Path(path).exists()]
        for file in (file for files in groups for file in files):
            if any(map(file.samefile, own)) or (file.parent != self.folder and any(map(file.parent.samefile, own))):
                raise UsageError(f"{file} is one of the case's own files, so it is not replaced; choose another --out")
        for files, (graph, _) in zip(groups, MODEL_FILES, strict=True):
            if files and not own_files.is_ours(self.folder / graph):  # A refusal must not cost the other parts.
                own_files.refuse(files[0])
        for files, (graph, _) in zip(groups, MODEL_FILES, strict=True):
            self._remove_with_witness(files, self.folder / graph)

    def _publish_mended_model(self, scratch: Path) -> None:
        """A graph's name comes after its weights', so that it never stands for half a file."""
        for name in (name for names in MODEL_FILES for name in reversed(names) if (scratch / name).exists()):
            target = self.folder / name
            partial = target.with_name(f".{target.name}.partial")
            try:
                with writing(target):
                    target.parent.mkdir(exist_ok=True)
                    shutil.move(scratch / name, partial)
                    partial.replace(target)
            finally:
                with contextlib.suppress(OSError):
                    partial.unlink()

    def _update_link(self) -> None:
        # A run that holds the folder is about to replace both pages.
        with contextlib.suppress(UsageError), contextlib.closing(OutFolder(self.folder)) as folder:
            folder.update_locate_link()

    def _clear(self, *names: str) -> None:
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            own_files.require_no_strangers(self.folder, names)
            own_files.remove_ours(self.folder, names)

    def _clear_reproducer(self) -> None:
        folder = self.folder / "repro"
        files = [folder / name for name in REPRODUCER_FILES if (folder / name).exists()]
        self._remove_with_witness(files, folder / "suite.yaml")
        with contextlib.suppress(OSError):
            folder.rmdir()

    def _remove_with_witness(self, files: list[Path], witness: Path) -> None:
        """Remove files of which one, the witness, shows that all are ours."""
        if files and not own_files.is_ours(witness):
            own_files.refuse(files[0])
        with writing(witness.parent):
            for file in reversed(files):
                file.unlink()

    def _write(self, file: str, content: dict[str, Any]) -> None:
        write_whole(self.folder / file, [json.dumps({"version": 1, **content}, indent=1), "\n"])


def _build_long_task(case: PlannedCase) -> Task:
    task = build_task(case)
    task.timeout, task.memory = task.timeout * _TIME_ALLOWED, None
    return task
