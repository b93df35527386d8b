"""Runs an analysis on a suite's cases, and stores what it found."""

import contextlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.analysis import audit, calibrate
from orchestrator.analysis.locate import reproducer, search
from orchestrator.errors import CaseError, UsageError
from orchestrator.execution.task import Task
from orchestrator.reports import locate_html
from orchestrator.scheduler.tasks import task_for
from orchestrator.session.errands import is_excused, perform, selected_cases
from orchestrator.session.out_folder import write_whole, writing
from orchestrator.session.run import default_out
from orchestrator.suite.template import ResolvedCase

_TIME_ALLOWED = 20  # An analysis runs a case many times over, so it gets this many of the case's timeouts.


@dataclass
class Analysis:
    suite_name: str
    variables: Mapping[str, Any]
    globs: Sequence[str]
    out: Path | None

    def __post_init__(self) -> None:
        self.suite, self.cases = selected_cases(self.suite_name, self.variables, self.globs)
        self.folder = self.out or default_out(self.suite.name)

    def audit(self) -> list[dict[str, Any]]:
        return self._for_each_case(audit.HANDLER, "audit.json", {"caught": [], "missed": []})

    def calibrate(self) -> list[dict[str, Any]]:
        # One at a time and with every core, since thread counts are among what it varies.
        return self._for_each_case(calibrate.HANDLER, "calibrate.json", {"compare": []}, jobs=1)

    def _for_each_case(
        self, handler: str, file: str, blank: dict[str, Any], jobs: int | None = None
    ) -> list[dict[str, Any]]:
        """A case that can't be analysed has an `error`, or is `skipped` if the suite expects as much."""
        self._clear(file)
        entries = []
        outcomes = perform([_task(case, handler) for case in self.cases], self.suite.device_slots, jobs)
        for case, outcome in zip(self.cases, outcomes, strict=True):
            excused = is_excused(case, outcome) or (outcome.result.status == "failed" and case.case.xfail)
            trouble = {"skipped" if excused else "error": outcome.result.message}
            entries.append({"id": case.id, **(outcome.payload or blank | trouble)})
        self._write(file, {"cases": entries})
        return entries

    def locate(self) -> dict[str, Any]:
        """In the first case that fails. A lone case gets its layers ranked even if it passes."""
        cases = [case for case in self.cases if case.case.reference and case.case.actual is None]
        if not cases:
            raise UsageError("locate needs a case with a `model` and a `reference`; none is selected")
        cases.sort(key=lambda case: case.case.xfail is not None)  # What is red comes before what is known.
        self._clear("locate.json", "locate.html", *(f"repro/{name}" for name in reproducer.FILES))
        found, error = None, None
        for case in cases:
            task = _task(case, search.HANDLER, repro=str(self.folder.absolute() / "repro"), always=len(cases) == 1)
            (outcome,) = perform([task])
            if outcome.payload is None and not (len(cases) > 1 and is_excused(case, outcome)):
                error = error or CaseError(outcome.result.reason or "run", f"{case.id}: {outcome.result.message}")
            found = outcome.payload or found
            if found and not found["passed"]:
                break
        if error and (found is None or found["passed"]):
            raise error
        if found is None:
            raise CaseError("unavailable", "none of the selected cases can run here")
        self._write("locate.json", found)
        write_whole(self.folder / "locate.html", locate_html.render(found))
        return dict(found)

    def _clear(self, *names: str) -> None:
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            for name in names:
                (self.folder / name).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            (self.folder / "repro").rmdir()

    def _write(self, file: str, content: dict[str, Any]) -> None:
        write_whole(self.folder / file, [json.dumps({"version": 1, **_plain(content)}, indent=1), "\n"])


def _task(case: ResolvedCase, handler: str, **params: Any) -> Task:
    task = task_for(case, handler, **params)
    task.timeout, task.memory = task.timeout * _TIME_ALLOWED, None
    return task


def _plain(value: Any) -> Any:
    """Non-finite numbers as text, as in `results.json`."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
