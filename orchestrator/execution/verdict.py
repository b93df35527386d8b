"""The usual task: run a case, and say whether it passes."""

from orchestrator import dtypes
from orchestrator.errors import DataError
from orchestrator.execution.job import Job
from orchestrator.execution.judge import Judge
from orchestrator.execution.steps import Execution
from orchestrator.results import Check
from orchestrator.wording import listing

_FAILURES_IN_MESSAGE = 3


def judge_case(job: Job) -> None:
    execution, result = Execution(job), job.result
    judge = Judge(job.case.compare, job.task.artefacts, all_mismatches=job.task.params.get("all_mismatches", False))
    gates: list[Check] = []
    nan_in: dict[str, None] = {}
    for feed in execution.feeds():
        if job.case.benchmark and result.benchmark is None:  # First, since it times the very first inference.
            from orchestrator.execution.benchmark import run_benchmark

            result.benchmark, gates = run_benchmark(execution, job.case.benchmark, feed)
        step = execution.step(feed)
        job.enter("comparing", "run")
        judge.update(step)
        nan_in |= dict.fromkeys(name for name in judge.uncovered if dtypes.holds_nan(step.actual[name]))
    job.enter("comparing", "run")
    checks = judge.results()
    if not checks and not job.case.benchmark:
        raise DataError("nothing was checked: the data has no labels and no expected outputs")
    if not checks:  # Only its speed is asked about, but NaN is never a pass.
        checks = [Check(mode="range", output=name, passed=False, message="the output holds NaN") for name in nan_in]
    elif judge.uncovered:
        names = [f"{name} (it holds NaN)" if name in nan_in else name for name in judge.uncovered]
        job.warn(f"no check covers {listing(names)}")
    job.warn(*(f"not judged: {error}" for error in judge.errors))
    if judge.ignores_labels and job.case.labels is not None:
        job.warn("no check uses `labels`")
    result.checks = checks + gates
    job.warn(*(f"{check.title}: {warning}" for check in result.checks for warning in check.warnings))
    if failed := [f"{check.title}: {check.message}" for check in result.checks if not check.passed]:
        more = len(failed) - _FAILURES_IN_MESSAGE
        result.status = "failed"
        result.message = "\n".join(failed[:_FAILURES_IN_MESSAGE] + [f"and {more:,} more failed checks"] * (more > 0))
