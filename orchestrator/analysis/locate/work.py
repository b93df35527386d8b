"""A worker runs a case, and looks into it if it fails or is the only one."""

from dataclasses import dataclass
from pathlib import Path

from orchestrator import verdict
from orchestrator.analysis.worst_batches import WorstBatches
from orchestrator.common.notices import Code
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.decoding.behind_encoder import DecodingBehindEncoder
from orchestrator.execution.examination import examine_run
from orchestrator.execution.job import Job
from orchestrator.execution.sweeps.one_trial import narrowing_to_one_trial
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
    allowed: list[Code]  # The case accepts these doubts.

    def perform(self, job: Job) -> Located:
        from orchestrator.analysis.locate import in_parts, search  # Only a worker should pay for importing onnx.

        run = CaseRun(job)
        has_parts = isinstance(run.model, DecodingBehindEncoder)
        for side in (
            run.sides if self.is_alone and not has_parts else ()
        ):  # Among others, one that passes needs no probe.
            search.choose_probe(side)
        job.plan.benchmark = None
        with narrowing_to_one_trial(run):
            worst = WorstBatches(run)
            examine_run(run, worst.update)
        checks = verdict.list_judged_checks(job.findings)
        failing = [check.output or "" for check in checks if not check.passed]
        doubts = [] if failing else verdict.select_refused(job.findings.notices, self.allowed)
        found = Located(case=job.task.id, passed=not failing)
        if job.plan.sweep and job.plan.sweep.only:
            found.notes.append(f"This is the sweep's trial with {job.plan.sweep.only.describe()}.")
        if doubts:
            found.notes.append(f"The case's checks pass, but it fails on a doubt: {verdict.explain_refusal(doubts)}")
        elif not failing:
            found.notes.append("The case's checks pass.")
        if (failing or self.is_alone) and has_parts:
            in_parts.look_into_parts(run, worst.kept[0], found, Path(self.reproducer_folder))
        elif failing or self.is_alone:
            search.look_into(run, worst.kept[0], failing, found, Path(self.reproducer_folder))
        found.passed &= not doubts
        return found
