"""A task's usual work is to run a case on all of its data, and gather its findings."""

from collections.abc import Iterator

from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.checking.controls import Controls
from orchestrator.execution.evaluation import evaluate
from orchestrator.execution.job import Job
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.execution.rounded_pass import RoundedPass
from orchestrator.records.results import Check


def examine(job: Job) -> None:
    run, findings = CaseRun(job), job.findings
    checker = Checker(job.plan, findings, job.task.artefacts, all_mismatches=job.task.all_mismatches)
    controls, gates = Controls(checker), list[Check]()
    rounded = RoundedPass(run, run.model) if run.model and run.model.side.runtime.widens_float16 else None
    observers = [controls.update, rounded.update] if rounded else [controls.update]
    evaluate(run, *observers, checker=checker, pairings=_time_and_run_batches(run, gates))
    findings.notice(*controls.find_doubts(), *(rounded.find_notices() if rounded else ()))
    findings.checks += gates


def _time_and_run_batches(run: CaseRun, gates: list[Check]) -> Iterator[Pairing]:
    """Run every batch. A benchmark comes first, since it times the very first inference, and it fills `gates`."""
    findings = run.job.findings
    for batch in run.read_batches():
        if run.plan.benchmark and findings.benchmark is None:
            from orchestrator.execution.benchmark.measuring import run_benchmark

            findings.benchmark, gates[:] = run_benchmark(run, run.plan.benchmark, batch)
            run.reset()
        yield run.run_batch(batch)
