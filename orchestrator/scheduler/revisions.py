"""A branch on the hub means one commit for a whole run, on every worker."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.execution.job import Job
from orchestrator.execution.task import Task
from orchestrator.execution.work import Outcome, Work
from orchestrator.model_files import hub
from orchestrator.model_files.hub import HubFile
from orchestrator.records.findings import Fault, Findings


@dataclass
class ResolveRevision(Work[str]):
    url: str

    def perform(self, job: Job) -> str:
        with job.setting_up("asking the hub for a revision", "load"):
            return hub.resolve_commit(HubFile.parse(self.url))


class Revisions:
    def __init__(self) -> None:
        self.commits: dict[str, str] = {}  # A branch → its commit.
        self._faults: dict[str, Fault] = {}  # They are kept by file, since only the file may be missing.
        self._lock = threading.Lock()

    def settle(self, task: Task, run: Callable[[Task], Findings]) -> None:
        """Tell `task` its commits. The first task that needs one has it looked up, by a task of its own."""
        for file in map(HubFile.parse, task.hub_files):
            if file.can_move:
                with self._lock:
                    if file.branch not in self.commits and file.url not in self._faults:
                        self._look_up(file, task, run)
                    if file.url in self._faults:
                        task.unresolved[file.url] = self._faults[file.url]
                    else:
                        task.commits[file.branch] = self.commits[file.branch]

    def _look_up(self, file: HubFile, task: Task, run: Callable[[Task], Findings]) -> None:
        work = ResolveRevision(file.url)
        lookup = Task(file.url, {}, task.folder, work.encode(), devices=["cpu"], setup_timeout=task.setup_timeout)
        findings = run(lookup)
        if findings.fault:
            self._faults[file.url] = findings.fault
        else:
            self.commits[file.branch] = Outcome(work, findings).read_result()
