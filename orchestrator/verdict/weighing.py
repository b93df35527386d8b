"""Work out how a case ended, whatever was expected of it."""

from typing import NamedTuple

from orchestrator.common.errors import DataError, Reason
from orchestrator.common.notices import Code, Notice, warning
from orchestrator.common.wording import listing
from orchestrator.plan.plans import Plan
from orchestrator.records import results
from orchestrator.records.findings import Findings, NanSighting
from orchestrator.records.results import Check, Status

_NOTHING_CHECKED = "nothing was checked: the data has no labels and no expected outputs, or all outputs are `unchecked`"
_HIDING_PLACES = {"outside region": "outside its checks' `region`", "left out": "among the values that are left out"}


class Weighed(NamedTuple):
    status: Status  # `passed`, `failed`, `error` or `not_run`.
    reason: Reason | None
    message: str
    checks: list[Check]


def weigh(findings: Findings) -> Weighed:
    if fault := findings.fault:
        return Weighed("not_run" if fault.reason in (None, "interrupted") else "error", *fault, [])
    checks = list_all_checks(findings)
    failed = results.select_failed(checks)
    if len(failed) > len(findings.given_up):  # One check that can't be judged must not hide another's failure.
        return Weighed("failed", None, results.describe_failures(failed), checks)
    if failed:
        return Weighed("error", "data", findings.given_up[0], [])
    if checks or findings.benchmark:
        return Weighed("passed", None, "", checks)
    return Weighed("error", "data", _NOTHING_CHECKED, [])


def weigh_with_breakdown(plan: Plan, findings: Findings) -> Weighed:
    """A case that broke a fresh worker is an error, even if a second try survived."""
    breakdown = findings.breakdown
    if breakdown and not breakdown.suspects and not accepts_breakdowns(plan):
        advice = "a second try survived, so it happens only at times; `retries: 1` accepts that"
        return Weighed("error", breakdown.fault.reason, f"{breakdown.fault.message}\n{advice}", [])
    return weigh(findings)


def accepts_breakdowns(plan: Plan) -> bool:
    return bool(plan.retries) or Code.FLAKY in plan.allow_warnings


def deserves_retry(findings: Findings) -> bool:
    weighed = weigh(findings)
    return weighed.status in ("failed", "error") and weighed.reason != "unavailable"


def list_all_checks(findings: Findings) -> list[Check]:
    """Return the case's own checks, and a failed one for each NaN that none of those looks at."""
    return findings.checks + [_build_nan_check(each) for each in findings.nans if is_fatal(each)]


def list_judged_checks(findings: Findings) -> list[Check]:
    """Return the checks of a comparison outside a run, where what can't be judged is an exception."""
    if findings.given_up and (weighed := weigh(findings)).status == "error":
        raise DataError(weighed.message)
    return list_all_checks(findings)


def is_fatal(nan: NanSighting) -> bool:
    """A `region` or a `mask` may leave NaN out on purpose, so there it only gets a warning."""
    return nan.place not in _HIDING_PLACES and not nan.may_match


def list_notices(findings: Findings) -> list[Notice]:
    notices = list(findings.notices)
    for nan in findings.nans:
        if nan.place in _HIDING_PLACES and not nan.may_match:
            notices.append(Notice(f"output {nan.output!r} holds NaN {_HIDING_PLACES[nan.place]}", Code.HIDDEN_NAN))
    if breakdown := findings.breakdown:  # Unless that is accepted, it makes the case an error, or else the run red.
        cause = breakdown.fault.message.partition("\n")[0]
        if breakdown.suspects:
            suspects = listing(breakdown.suspects, 5)
            notices.append(warning(f"it ran well in a fresh worker, but after {suspects} {cause}", Code.FLAKY))
        else:
            notices.append(warning(f"it survived a second try, after {cause}", Code.FLAKY))
    return notices


def _build_nan_check(nan: NanSighting) -> Check:
    failed_on: results.FailureKind = "values" if nan.is_the_references else "nan"
    return Check(mode="range", output=nan.output, passed=False, message=describe_nan(nan), failed_on=failed_on)


def describe_nan(nan: NanSighting) -> str:
    whose = "reference's" if nan.is_the_references else "model's"
    advice = "if that is meant, list it under `unchecked`"
    if nan.place == "decoding":
        return f"the {whose} logits hold NaN or overflow at {nan.step}, so the answer that follows means nothing"
    if (key := nan.place.removeprefix("before ")) != nan.place:
        return f"the {whose} output {nan.output!r} holds NaN before `{key}`, which may hide it; {advice}"
    where = f" in group {nan.group} of `shapes`" if nan.group else ", and no check covers it"
    return f"the output holds NaN{where}; {advice}"
