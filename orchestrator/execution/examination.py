"""A task's usual work is to run a case on all of its data, and gather its findings."""

from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.checking.controls import Controls
from orchestrator.execution.evaluation import Observer, evaluate
from orchestrator.execution.job import Job
from orchestrator.execution.rounded_pass import RoundedPass


def examine(job: Job) -> None:
    if job.plan.sweep:
        from orchestrator.execution.sweeps.search import Search

        Search(CaseRun(job), job.plan.sweep).examine()
    else:
        examine_run(CaseRun(job))


def examine_run(run: CaseRun, *watchers: Observer) -> None:
    job, findings = run.job, run.job.findings
    checker = Checker(job.plan, findings, job.task.artefacts, all_mismatches=job.task.all_mismatches)
    controls = Controls(checker)
    rounded = RoundedPass(run, run.model) if run.model and run.model.side.runtime.widens_float16 else None
    observers = [controls.update, rounded.update] if rounded else [controls.update]
    timed = None
    if job.plan.benchmark:
        from orchestrator.execution.benchmark.measuring import run_benchmark

        timed = run_benchmark(run, job.plan.benchmark)
        findings.benchmark = timed.figures
    pairings = timed.pairings if timed else map(run.run_batch, run.read_batches())
    evaluate(run, *observers, *watchers, checker=checker, pairings=pairings)
    findings.notice(*controls.find_doubts(), *(rounded.find_notices() if rounded else ()))
    findings.checks += timed.list_checks() if timed else []
