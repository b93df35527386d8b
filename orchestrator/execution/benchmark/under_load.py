"""Judges the outputs of the calls that a benchmark had in flight together."""

from collections.abc import Callable

from orchestrator import verdict
from orchestrator.checks.generation import LOGITS
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values
from orchestrator.common.errors import DataError
from orchestrator.datasets.base import DataBatch
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.checking.modes import mode_of
from orchestrator.execution.checking.pairing import pair
from orchestrator.execution.sides.side import Side
from orchestrator.plan.keys import CheckSpec
from orchestrator.plan.plans import Plan
from orchestrator.records.results import Check, select_failed
from orchestrator.runtimes.command.runtime import Written, read_written

_ADVICE = "look for a buffer or a state that calls share, or list an output that is random under `unchecked`"
_AT_THE_DEFAULT = CheckSpec.model_validate({"mode": "tolerance", "nonfinite": "match_all"})


def judge_timed_outputs(
    run: CaseRun, batch: DataBatch | None, timed: list[Values], infer_untimed: Callable[[], Values]
) -> list[Check]:
    """Return the checks that one of them fails. The first of `timed` is from a call that was made alone.

    `batch` is None if the calls had other `shapes`.
    """
    # The case's checks see what `infer` gives, and `bind` may take another path. A command and a decoder have only one.
    if not (run.generating or isinstance(timed[0], Written)):
        untimed = infer_untimed()
        timed = [untimed, *(each for each in timed if not dtypes.are_identical(each, untimed))]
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
        return select_failed(checks)
    pairs = zip(checks, baseline, strict=True)
    return [check for check, before in pairs if not (check or (not before and _is_no_worse(check, before)))]


def _is_no_worse(check: Check, before: Check) -> bool:
    if not check.margins or len(check.margins) != len(before.margins):
        return False
    pairs = zip(check.margins, before.margins, strict=True)
    return all(now.holds or (now.value >= was.value if now.is_floor else now.value <= was.value) for now, was in pairs)


def _differences(run: CaseRun, outputs: Values, alone: Values) -> list[Check]:
    """Hold them to the lone call's: by the case's own checks where those fit, or else at the default tolerance."""
    plan, renamed = run.plan, run.plan.rename or {}
    unchecked = [name for name in alone if plan.leaves_unchecked(name, renamed.get(name, name))]
    if len(unchecked) == len(alone):
        return []
    is_changed_first = plan.postprocess or plan.rename or plan.generate
    own = [] if is_changed_first else [spec for spec in plan.compare or () if _needs_only_two_tensors(spec)]
    try:
        failed = _failed_against(own or [_AT_THE_DEFAULT], unchecked, outputs, alone)
    except DataError:
        failed = _failed_against([_AT_THE_DEFAULT], unchecked, outputs, alone)
    for check in failed:
        check.message = f"against a call made alone, {check.message}"
    return failed


def _needs_only_two_tensors(spec: CheckSpec) -> bool:
    mode = mode_of(spec)
    return mode.needs_expected and not (mode.accepts_labels or spec.left_out.model_fields_set)


def _failed_against(specs: list[CheckSpec], unchecked: list[str], outputs: Values, alone: Values) -> list[Check]:
    checker = Checker(Plan(compare=specs, unchecked=unchecked))
    checker.update(pair(DataBatch({}), outputs, alone, checker.plan))
    return select_failed(verdict.judged_checks(checker.finish()))
