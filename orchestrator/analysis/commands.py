"""Runs an analysis on a suite's cases, and stores what it found."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from orchestrator import verdict
from orchestrator.analysis import audit, calibrate
from orchestrator.analysis.locate import reproducer, search
from orchestrator.common.errors import CaseError, UsageError
from orchestrator.common.masking import mask_record
from orchestrator.execution.task import Task
from orchestrator.records.analyses import Audited, Calibrated, CaseAnalysis, Located
from orchestrator.reports.html import locate_html
from orchestrator.scheduler.tasks import task_for
from orchestrator.session.folder import own_files
from orchestrator.session.folder.located import update_link
from orchestrator.session.folder.out_folder import LOCATE_HTML, LOCATE_JSON, write_whole, writing
from orchestrator.session.folder.stale_reports import default_out
from orchestrator.session.worker_tasks import Workers, selected_cases
from orchestrator.suite.template import PlannedCase

_TIME_ALLOWED = 20  # An analysis runs a case many times over, so it gets this many of the case's timeouts.
Found = TypeVar("Found", bound=CaseAnalysis)


@dataclass
class Analysis:
    suite_name: str
    variables: Mapping[str, Any]
    globs: Sequence[str]
    out: Path | None
    setup_timeout: float | None

    def __post_init__(self) -> None:
        self.suite, self.cases = selected_cases(self.suite_name, self.variables, self.globs)
        self.folder = self.out or default_out(self.suite.name)
        self._workers = Workers(self.suite.device_slots, self.setup_timeout)

    def audit(self) -> list[Audited]:
        return self._for_each_case(audit.HANDLER, "audit.json", Audited)

    def calibrate(self) -> list[Calibrated]:
        # One at a time and with every core, since thread counts are among what it varies.
        return self._for_each_case(calibrate.HANDLER, "calibrate.json", Calibrated, jobs=1)

    def _for_each_case(self, handler: str, file: str, kind: type[Found], jobs: int | None = None) -> list[Found]:
        self._clear(file)
        entries = []
        tasks = [_task(case, handler) for case in self.cases]
        for case, findings in zip(self.cases, self._workers.perform(tasks, jobs), strict=True):
            if findings.fault is None and findings.payload is not None:
                entries.append(kind.model_validate(findings.payload))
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
        """In the first case that fails. A lone case gets its layers ranked even if it passes."""
        cases = [case for case in self.cases if case.plan.model and case.plan.reference]
        if not cases:
            raise UsageError("locate needs a case with a `model` and a `reference`; none is selected")
        cases.sort(key=lambda case: case.plan.xfail is not None)  # What is red comes before what is known.
        self._clear(LOCATE_JSON, LOCATE_HTML)
        self._clear_reproducer()
        update_link(self.folder)
        found, error = None, None
        for case in cases:
            task = _task(case, search.HANDLER, repro=str(self.folder.absolute() / "repro"), always=len(cases) == 1)
            (findings,) = self._workers.perform([task])
            if findings.fault is None:
                found = Located.model_validate(findings.payload)
            elif len(cases) == 1 or not verdict.is_expected(case.plan, findings):
                error = error or CaseError(findings.fault.reason or "run", f"{case.id}: {findings.fault.message}")
            if found and not found.passed:
                break
        if error and (found is None or found.passed):
            raise error
        if found is None:
            raise CaseError("unavailable", "none of the selected cases can run here")
        mask_record(found)
        self._write(LOCATE_JSON, found.model_dump(mode="json"))
        write_whole(self.folder / LOCATE_HTML, locate_html.render(found, self.folder))
        update_link(self.folder)
        return found

    def _clear(self, *names: str) -> None:
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            own_files.require_no_strangers(self.folder, names)
            own_files.remove_ours(self.folder, names)

    def _clear_reproducer(self) -> None:
        """Its suite vouches for the other files."""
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


def _task(case: PlannedCase, handler: str, **params: Any) -> Task:
    task = task_for(case, handler, **params)
    task.timeout, task.memory = task.timeout * _TIME_ALLOWED, None
    return task
