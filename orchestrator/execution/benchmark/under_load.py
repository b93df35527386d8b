"""Judges the outputs of the calls that a benchmark had in flight together."""

import functools
from collections.abc import Callable

from orchestrator import verdict
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values
from orchestrator.common.errors import DataError
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.checking.modes import load_mode
from orchestrator.execution.evaluation import evaluate
from orchestrator.execution.outputs.pairing import Pairing, pair
from orchestrator.plan.keys import CheckSpec
from orchestrator.plan.plans import Plan
from orchestrator.records.results import Check, select_failed
from orchestrator.runtimes.command.runtime import Written, read_written

_ADVICE = "look for a buffer or a state that calls share, or list an output that is random under `unchecked`"
_AT_THE_DEFAULT = CheckSpec.model_validate({"mode": "tolerance", "nonfinite": "match_all"})


def judge_timed_outputs(
    run: CaseRun, batch: CaseBatch | None, timed: list[Values], infer_untimed: Callable[[], Values] | None
) -> list[Check]:
    """Return the checks that one of them fails. The first of `timed` is from a call that was made alone.

    `batch` is None if the calls had other `shapes`, and `infer_untimed` if they ran what the case's checks have seen.
    """
    # The case's checks see what `infer` gives, and `bind` may take another path. A command has only one.
    if infer_untimed and not isinstance(timed[0], Written):
        untimed = infer_untimed()
        timed = [untimed, *(each for each in timed if not dtypes.are_identical(each, untimed))]
    alone, *others = (read_written(each) if isinstance(each, Written) else each for each in timed)
    if not others or run.plan.benchmark is None:
        return []

    def pair_timed(outputs: Values) -> Pairing:
        assert batch is not None
        run.reset()
        return run.run_batch(batch, timed=outputs)

    lone = LoneCall(run, alone, pair_timed(alone) if batch else None)
    for outputs in others:
        if failed := lone.find_harm(outputs, functools.partial(pair_timed, outputs)):
            for check in failed:
                check.message = f"with {run.plan.benchmark.requests:,} requests in flight, {check.message}; {_ADVICE}"
            return failed
    return []


class LoneCall:
    """What a batch got without load says how the case's checks fare on that batch by itself."""

    def __init__(self, run: CaseRun, outputs: Values, pairing: Pairing | None) -> None:
        self._run, self._outputs = run, outputs
        self._checks = judge_as_the_case(run, pairing) if pairing else None

    def find_harm(self, outputs: Values, pair_them: Callable[[], Pairing]) -> list[Check]:
        """Return the checks that outputs under load fail."""
        if self._checks and (checks := judge_as_the_case(self._run, pair_them())):
            return select_worse(checks, self._checks)
        return _compare_with_lone_call(self._run, outputs, self._outputs)


def judge_as_the_case(run: CaseRun, pairing: Pairing) -> list[Check] | None:
    """Return None if the case's checks can't judge these outputs, as a metric may not on a single batch."""
    checker = Checker(run.plan)
    try:
        findings = evaluate(run, checker=checker, pairings=[pairing])
    except DataError:
        return None
    covered = {name for each in checker.runs if not each.is_also for name in each.outputs}
    sees_nothing = not checker.runs or covered == {run.roles.scores}  # A timed answer has only tokens.
    return None if findings.given_up or sees_nothing else verdict.list_all_checks(findings)


def select_worse(checks: list[Check], baseline: list[Check]) -> list[Check]:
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


def _compare_with_lone_call(run: CaseRun, outputs: Values, alone: Values) -> list[Check]:
    """Hold them to the lone call's: by the case's own checks where those fit, or else at the default tolerance."""
    plan = run.plan
    unchecked = [name for name in alone if plan.leaves_unchecked(*plan.list_names(name))]
    if len(unchecked) == len(alone):
        return []
    is_changed_first = plan.pool or plan.postprocess or plan.rename or run.roles.views
    own = [] if is_changed_first else [spec for spec in plan.compare or () if _needs_only_two_tensors(spec)]

    def compare_by(specs: list[CheckSpec]) -> list[Check]:
        checker = Checker(Plan(compare=specs, unchecked=unchecked))
        pairing = pair(CaseBatch.of_inputs({}), outputs, alone, checker.plan)
        return select_failed(verdict.list_judged_checks(evaluate(run, checker=checker, pairings=[pairing])))

    try:
        failed = compare_by(own or [_AT_THE_DEFAULT])
    except DataError:
        failed = compare_by([_AT_THE_DEFAULT])
    for check in failed:
        check.message = f"against a call made alone, {check.message}"
    return failed


def _needs_only_two_tensors(spec: CheckSpec) -> bool:
    mode = load_mode(spec)
    return mode.needs_expected and not (mode.accepts_labels or spec.left_out.model_fields_set)
