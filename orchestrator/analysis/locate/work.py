"""A worker runs a case, and looks into it if it fails or is the only one."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator import verdict
from orchestrator.analysis.worst_batches import WorstBatches
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.evaluation import evaluate
from orchestrator.execution.job import Job
from orchestrator.execution.work import Work
from orchestrator.records.analyses import Located

REPRODUCER_FILES = (
    "suite.yaml",
    "model.onnx",
    "reference.onnx",
    "inputs.npz",
    "expected.npz",
    "model.onnx.data",
    "reference.onnx.data",
)


@dataclass
class LocateCase(Work[Located]):
    reproducer_folder: str
    is_alone: bool

    def perform(self, job: Job) -> Located:
        from orchestrator.analysis.locate import search  # Only a worker should pay for importing onnx.

        run = CaseRun(job)
        for side in run.sides if self.is_alone else ():  # Among others, one that passes needs no probe.
            search.choose_probe(side)
        worst = WorstBatches(run)
        checks = verdict.list_judged_checks(evaluate(run, worst.update))
        failing = [check.output or "" for check in checks if not check.passed]
        found = Located(case=job.task.id, passed=not failing, notes=[] if failing else ["The case's checks pass."])
        if failing or self.is_alone:
            search.look_into(run, worst.kept[0], failing, found, Path(self.reproducer_folder))
        return found
