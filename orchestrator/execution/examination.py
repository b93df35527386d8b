"""The usual task: run a case on all of its data, and gather its findings."""

from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.checking.controls import Controls
from orchestrator.execution.job import Job
from orchestrator.execution.rounded_pass import RoundedPass
from orchestrator.records.results import Check


def examine(job: Job) -> None:
    run, findings = CaseRun(job), job.findings
    checker = Checker(job.plan, findings, job.task.artefacts, all_mismatches=job.task.all_mismatches)
    controls, gates = Controls(checker), list[Check]()
    rounded = RoundedPass(run, run.model) if run.model and run.model.side.runtime.widens_float16 else None
    for batch in run.read_batches():
        if job.plan.benchmark and findings.benchmark is None:  # First, since it times the very first inference.
            from orchestrator.execution.benchmark.measuring import run_benchmark

            findings.benchmark, gates = run_benchmark(run, job.plan.benchmark, batch)
            run.reset()
        pairing = run.run_batch(batch)
        job.enter("comparing", "run")
        checker.update(pairing)
        controls.update(pairing)
        if rounded:
            rounded.update(pairing)
    job.enter("comparing", "run")
    checker.finish()
    findings.notice(*controls.find_doubts(), *(rounded.find_notices() if rounded else ()))
    findings.checks += gates
