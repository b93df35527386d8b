"""Judges the outputs of the calls that a benchmark had in flight together."""

from orchestrator import verdict
from orchestrator.data.datasets.base import DataBatch
from orchestrator.dtypes import Values
from orchestrator.errors import DataError
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.pairing import pair
from orchestrator.execution.side import Side
from orchestrator.metrics.generation import LOGITS
from orchestrator.plan.keys import CheckSpec
from orchestrator.plan.plans import Plan
from orchestrator.results import Check, failed_among
from orchestrator.runtimes.command import Written, read_written

_ADVICE = "look for a buffer or a state that calls share"


def judge_timed_outputs(run: CaseRun, batch: DataBatch | None, timed: list[Values]) -> list[Check]:
    """Return the checks that one of them fails. The first of `timed` is from a call that was made alone.

    That one's like is what the case's checks see anyway. `batch` is None if the calls had other `shapes`.
    """
    alone, *others = (read_written(each) if isinstance(each, Written) else each for each in timed)
    if not others or run.model is None or run.plan.benchmark is None:
        return []
    baseline = batch and _judge_as_the_case(run, run.model, batch, alone)
    for outputs in others:
        if batch and baseline:
            checks = _judge_as_the_case(run, run.model, batch, outputs)
            failed = _worse_among(checks, baseline) if checks else _differences(run, outputs, alone)
        else:
            failed = _differences(run, outputs, alone)
        for check in failed:
            requests = run.plan.benchmark.requests
            check.message = f"with {requests:,} requests in flight, {check.message}; {_ADVICE}"
        if failed:
            return failed
    return []


def _judge_as_the_case(run: CaseRun, model: Side, batch: DataBatch, outputs: Values) -> list[Check] | None:
    """Return None if the case's checks can't judge these outputs, as a metric may not on a single batch."""
    run.reset()
    with model.answering_with(outputs):
        pairing = run.run(batch)
    run.job.enter("comparing", "run")
    checker = Checker(run.plan)
    try:
        checker.update(pairing)
    except DataError:
        return None
    findings = checker.finish()
    sees_nothing = not checker.runs or (run.generating and checker.covered == [LOGITS])  # Only tokens are kept.
    return None if findings.given_up or sees_nothing else verdict.all_checks(findings)


def _worse_among(checks: list[Check], baseline: list[Check]) -> list[Check]:
    """A gate on a whole dataset may fail on its first batch by itself. It then counts only if the load did harm."""
    if len(checks) != len(baseline):
        return failed_among(checks)
    pairs = zip(checks, baseline, strict=True)
    return [check for check, before in pairs if not (check or (not before and _is_no_worse(check, before)))]


def _is_no_worse(check: Check, before: Check) -> bool:
    if not check.margins or len(check.margins) != len(before.margins):
        return False
    pairs = zip(check.margins, before.margins, strict=True)
    return all(now.holds or (now.value >= was.value if now.is_floor else now.value <= was.value) for now, was in pairs)


def _differences(run: CaseRun, outputs: Values, alone: Values) -> list[Check]:
    """Hold them to the lone call's, at the default tolerance."""
    renamed = run.plan.rename or {}
    unchecked = [name for name in alone if run.plan.leaves_unchecked(name, renamed.get(name, name))]
    if len(unchecked) == len(alone):
        return []
    plan = Plan(
        compare=[CheckSpec.model_validate({"mode": "tolerance", "nonfinite": "match_all"})], unchecked=unchecked
    )
    pairing = pair(DataBatch({}), outputs, alone, plan)
    checker = Checker(plan)
    checker.update(pairing)
    failed = failed_among(checker.finish().checks)
    for check in failed:
        check.message = f"against a call made alone, {check.message}"
    return failed
