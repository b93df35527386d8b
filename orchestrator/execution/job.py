"""A task in a worker's hands."""

import os
from pathlib import Path

from orchestrator.data import builds, hub
from orchestrator.data.specs import BuildSpec
from orchestrator.errors import Reason
from orchestrator.execution.task import BUILDING, DOWNLOADING, Board, Task
from orchestrator.results import CaseResult
from orchestrator.suite.case import decode


class Job:
    def __init__(self, task: Task, board: Board) -> None:
        self.task, self._board, self._pid = task, board, os.getpid()
        self.result = CaseResult(id=task.id, status="passed", warnings=[])
        self.done = self.total = 0
        self.enter("reading the case", "data")
        self.case = decode(task.case)

    def enter(self, stage: str, reason: Reason) -> None:
        """Say what is going on, and what an exception from here on is put down to."""
        self.stage, self.reason = stage, reason
        self._board.write(self._pid, stage, self.done, self.total)

    def warn(self, *warnings: str) -> None:
        self.result.warnings += [each for each in dict.fromkeys(warnings) if each not in self.result.warnings]

    def fetch(self, path: str, reason: Reason = "data") -> Path:
        if not path.startswith("hf://"):
            return Path(path)
        resume = self.stage, self.reason
        self.enter(DOWNLOADING, reason)
        local = hub.download(path, reason)
        self.enter(*resume)
        return local

    def local_model(self, model: BuildSpec | str | None) -> str:
        if isinstance(model, BuildSpec):
            self.enter(BUILDING, "load")
            return str(builds.build(model, self.task.mirror))
        return str(self.fetch(model, "load")) if model and model.startswith("hf://") else model or ""
