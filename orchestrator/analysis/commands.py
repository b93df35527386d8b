"""Run an analysis on a suite's cases, and store what it found."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from orchestrator import verdict
from orchestrator.analysis import audit, calibrate
from orchestrator.analysis.locate import reproducer, search
from orchestrator.common.errors import CaseError, UsageError
from orchestrator.common.masking import mask_record
from orchestrator.execution.task import Task
from orchestrator.execution.work import Work
from orchestrator.records.analyses import Audited, Calibrated, CaseAnalysis, Located
from orchestrator.reports.html import locate_html
from orchestrator.scheduler.pool import WorkerPool, open_local_pool
from orchestrator.scheduler.tasks import build_task
from orchestrator.scheduler.worker.process import WorkerProcess
from orchestrator.session.folder import own_files
from orchestrator.session.folder.out_folder import LOCATE_HTML, LOCATE_JSON, OutFolder, write_whole, writing
from orchestrator.suite.case_template import PlannedCase
from orchestrator.suite.loader import Suite

_TIME_ALLOWED = 20  # An analysis runs a case many times over, so it gets this many of the case's timeouts.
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
        work = search.LocateCase(str(self.folder.absolute() / "repro"), even_if_passed=len(cases) == 1)
        found, error = None, None
        for case in cases:
            outcome = pool.perform(work, _build_long_task(case))
            if fault := outcome.findings.fault:
                if len(cases) == 1 or not verdict.is_expected(case.plan, outcome.findings):
                    error = error or CaseError(fault.reason or "run", f"{case.id}: {fault.message}")
            elif not (found := outcome.read_result()).passed:
                return found
        if error or found is None:
            raise error or CaseError("unavailable", "none of the selected cases can run here")
        return found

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
        """Remove the last reproducer, whose suite shows that the other files are ours."""
        folder = self.folder / "repro"
        files = [folder / name for name in reproducer.FILES if (folder / name).exists()]
        if files and not own_files.is_ours(folder / "suite.yaml"):
            own_files.refuse(files[0])
        with writing(folder):
            for file in reversed(files):
                file.unlink()
        with contextlib.suppress(OSError):
            folder.rmdir()

    def _write(self, file: str, content: dict[str, Any]) -> None:
        write_whole(self.folder / file, [json.dumps({"version": 1, **content}, indent=1), "\n"])


def _build_long_task(case: PlannedCase) -> Task:
    task = build_task(case)
    task.timeout, task.memory = task.timeout * _TIME_ALLOWED, None
    return task
