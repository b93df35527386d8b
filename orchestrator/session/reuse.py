"""Keep the findings of cases that passed, and find them again while all that they read is the same."""

import contextlib
import json
import os
import zipfile
from pathlib import Path
from typing import NamedTuple

from orchestrator import verdict
from orchestrator.common.errors import find_shortage
from orchestrator.common.masking import mask_bytes
from orchestrator.execution.task import Task
from orchestrator.plan.dependencies import explain_no_reuse
from orchestrator.receipts.shelf import Found, Question, SecretError, Shelves
from orchestrator.records.case_files import LOG, is_ours
from orchestrator.records.findings import Findings
from orchestrator.records.results import CaseResult
from orchestrator.suite.case_template import PlannedCase
from orchestrator.system.cache import get_cache_folder

_SECTION, _FINDINGS = "results", "findings.json"
_VERSIONS_KEPT = 16


def prepare_task(task: Task, case: PlannedCase) -> None:
    """A watch would slow a benchmark, and a server must stay with the worker that started it."""
    task.is_watched, task.takes_stock = not task.alone, not explain_no_reuse(case.plan)
    task.lists_contents |= task.takes_stock  # A shard may reuse it.


def _ask(case: PlannedCase, task: Task) -> Question:
    keys = {field: json.loads(text) for field, text in task.plan.items()}
    terms = [task.timeout, task.memory, task.all_mismatches, task.commits]
    return Question(_SECTION, task.folder, [case.id, keys, terms], _VERSIONS_KEPT)


class Hit(NamedTuple):
    found: Found
    findings: Findings

    def take(self, task: Task) -> Findings:
        """Put the case's own reports back, and return its findings."""
        self.found.mark_as_used()
        with contextlib.suppress(FileNotFoundError), zipfile.ZipFile(self.found.path) as archive:
            archive.extractall(task.artefacts, [name for name in archive.namelist() if is_ours(name)])
        return self.findings


class KeptResults:
    def __init__(self, *, strict: bool) -> None:
        self._strict, self._shelves = strict, Shelves(os.environ)
        self._changes: dict[str, str] = {}  # A case's id → why what was kept of it no longer holds.

    def look_again(self) -> None:
        """Call it after cases have run, since they may have written what others read."""
        self._shelves = Shelves(os.environ)

    def find(self, case: PlannedCase, task: Task) -> Hit | None:
        """Return kept findings, if they pass as the case is judged now."""
        changes: list[str] = []
        for found in self._shelves.find(_ask(case, task), changes.append) if task.takes_stock else ():
            with contextlib.suppress(Exception), zipfile.ZipFile(found.path) as archive:  # It may be damaged.
                findings = Findings.model_validate_json(found.read_text(archive, _FINDINGS))
                if verdict.judge(case.id, case.plan, findings, strict=self._strict).status != "passed":
                    return None
                if archive.testzip() is None:
                    findings.reused = True
                    return Hit(found, findings)
        if changes:
            self._changes[case.id] = changes[0]
        return None

    def keep(self, case: PlannedCase, task: Task, findings: Findings, result: CaseResult) -> list[str]:
        """Keep the findings of a case that ran, if they may serve again. Return the notes that its result gets."""
        notes = [f"it ran again, since {change}"] if (change := self._changes.get(case.id)) else []
        if result.status != "passed" or _is_flaky(findings):
            return notes
        inventory = findings.inventory
        if not (why := explain_no_reuse(case.plan) or (inventory and inventory.blind_spot)):
            try:
                self._store(case, task, findings)
            except OSError as error:
                why = f"the cache can't take it: {find_shortage(error) or error.strerror or error}"
        return [f"it can't be reused: {why}"] if why else notes

    def _store(self, case: PlannedCase, task: Task, findings: Findings) -> None:
        """What it printed stays out, since that may be a secret that its own code read."""
        folder, left_out = Path(str(task.artefacts)), {"inventory", "log_tail", "seconds", "changed_its_worker"}
        with self._shelves.drafting(_ask(case, task)) as draft:
            draft.write_text(_FINDINGS, json.loads(findings.model_dump_json(exclude=left_out, exclude_defaults=True)))
            for file in (file for file in folder.glob("*") if is_ours(file.name) and file.name != LOG):
                if mask_bytes(content := file.read_bytes()) != content:
                    raise SecretError
                draft.archive.writestr(file.name, content)
            draft.inventory = findings.inventory

    def withdraw(self, case: PlannedCase, task: Task, findings: Findings, result: CaseResult) -> None:
        """Forget a pass if the same case has now gone wrong on the same files, with or without `--reuse`."""
        has_failed = result.status != "passed" and verdict.weigh(findings).status in ("failed", "error")
        has_gone_wrong = has_failed or _is_flaky(findings)
        if has_gone_wrong and (get_cache_folder() / _SECTION).is_dir():
            for found in self._shelves.find(_ask(case, task)):
                with contextlib.suppress(OSError):
                    found.path.unlink()


def _is_flaky(findings: Findings) -> bool:
    return findings.flaky or findings.breakdown is not None
