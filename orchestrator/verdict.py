"""The one place where findings become a case's status, and statuses a run's exit code.

A case passes only on evidence. In order, its findings are:

1. weighed: a fault or a lack of evidence is an error; a failed check, or NaN where none looks, is a failure;
2. held against what the suite expects: `if_unavailable` and `xfail`;
3. under `--strict`, failed for their warnings.
"""

import re
from collections import Counter
from typing import Any, NamedTuple

from orchestrator import results
from orchestrator.errors import DataError, Reason
from orchestrator.findings import INTERRUPTED, Findings, NanSighting
from orchestrator.notices import Code, Notice
from orchestrator.plan.keys import Xfail
from orchestrator.plan.plans import Plan
from orchestrator.results import CaseResult, Check, Results, Status, failing_titles
from orchestrator.wording import listing, one_line, printable, shorten

_LONGEST_MESSAGE = 4000
_NOTHING_CHECKED = "nothing was checked: the data has no labels and no expected outputs, or all outputs are `unchecked`"
_HIDING_PLACES = {
    "outside region": "outside its checks' `region`",
    "left out": "among the values that are left out",
    "before postprocess": "before `postprocess`",
}


class Weighed(NamedTuple):
    """How a case ended, whatever was expected of it."""

    status: Status  # `passed`, `failed`, `error` or `not_run`.
    reason: Reason | None
    message: str
    checks: list[Check]

    @property
    def failing(self) -> list[str]:
        return failing_titles(self.checks)


def weigh(findings: Findings) -> Weighed:
    if fault := findings.fault:
        return Weighed("not_run" if fault.reason in (None, "interrupted") else "error", *fault, [])
    checks = all_checks(findings)
    failed = results.failed_among(checks)
    if len(failed) > len(findings.given_up):  # One check that can't be judged must not hide another's failure.
        return Weighed("failed", None, results.failures_in_words(failed), checks)
    if failed:
        return Weighed("error", "data", findings.given_up[0], [])
    if checks or findings.benchmark:
        return Weighed("passed", None, "", checks)
    return Weighed("error", "data", _NOTHING_CHECKED, [])


def all_checks(findings: Findings) -> list[Check]:
    """The case's own, and a failed one for each NaN that none of those looks at."""
    return findings.checks + [_nan_check(each) for each in findings.nans if is_fatal(each)]


def judged_checks(findings: Findings) -> list[Check]:
    """For a comparison outside a run, where what can't be judged is an exception."""
    if findings.given_up and (weighed := weigh(findings)).status == "error":
        raise DataError(weighed.message)
    return all_checks(findings)


def is_fatal(nan: NanSighting) -> bool:
    """A `region`, a `mask` or a hook may leave NaN out on purpose, so there it only gets a warning."""
    return nan.place in ("uncovered", "decoding") or (nan.place in ("shapes", "recording") and not nan.may_match)


def notices_of(findings: Findings) -> list[Notice]:
    notices = list(findings.notices)
    if findings.uncovered:
        text = f"no check covers {listing(findings.uncovered)}; add one, or list it under `unchecked`"
        notices.append(Notice(text, Code.UNCOVERED_OUTPUT))
    for nan in findings.nans:
        if not (is_fatal(nan) or nan.may_match or nan.place == "shapes"):
            notices.append(Notice(f"output {nan.output!r} holds NaN {_HIDING_PLACES[nan.place]}", Code.HIDDEN_NAN))
    return notices


def _nan_check(nan: NanSighting) -> Check:
    if nan.place == "decoding":
        whose = "reference's" if nan.is_the_references else "model's"
        message = f"the {whose} logits hold NaN or overflow at a step, so the answer that follows means nothing"
        return Check(mode="range", output=nan.output, passed=False, message=message)
    where = f" in group {nan.group} of `shapes`" if nan.group else ", and no check covers it"
    message = f"the output holds NaN{where}; if that is meant, list it under `unchecked`"
    return Check(mode="range", output=nan.output, passed=False, message=message)


def deserves_retry(findings: Findings) -> bool:
    weighed = weigh(findings)
    return weighed.status in ("failed", "error") and weighed.reason != "unavailable"


def before_running(case_id: str, plan: Plan) -> CaseResult:
    """What the record says of a case until there are findings."""
    if plan.skip:
        return CaseResult(id=case_id, status="skipped", message=plan.skip)
    return CaseResult(id=case_id, status="not_run", reason=INTERRUPTED.reason, message=INTERRUPTED.message)


def judge(case_id: str, plan: Plan, findings: Findings, *, strict: bool = False) -> CaseResult:
    weighed, notices = weigh(findings), notices_of(findings)
    status, message = _against_expectations(weighed, plan)
    checks = weighed.checks
    refused = [each for each in notices if each.code and each.code not in plan.allow_warnings] if strict else []
    if refused and status == "passed":
        checks = [*checks, Check(mode=results.STRICT, passed=False, message=why_strict_refuses(refused))]
        status, message = "failed", results.failures_in_words(checks[-1:])
    has_passed = weighed.status == "passed"
    fields: dict[str, Any] = {
        "reason": weighed.reason,
        "message": _tidy(message),
        "flaky": findings.flaky and has_passed,
        "warnings": [_tidy(str(each)) for each in notices if each.code],
        "notes": [_tidy(each.text) for each in notices if not each.code],
        "benchmark": findings.benchmark,
        "used": findings.used,
        "reference_used": findings.reference_used,
        "log_tail": None if has_passed else findings.log_tail,  # The case's folder has the log.
    }
    stated = {name: value for name, value in fields.items() if value}  # That keeps the journal short.
    return CaseResult(id=case_id, status=status, checks=checks, seconds=findings.seconds, **stated)


def _tidy(text: str) -> str:
    return printable(shorten(text, _LONGEST_MESSAGE))


def _against_expectations(weighed: Weighed, plan: Plan) -> tuple[Status, str]:
    xfail = plan.xfail
    if weighed.reason == "unavailable" and plan.if_unavailable == "skip":
        return "skipped", weighed.message
    if xfail is None or weighed.status == "not_run":
        return weighed.status, weighed.message
    if weighed.status == "passed":
        advice = "remove its `xfail`, or its known failure"
        return "xpassed", f"it passed, but is expected to fail ({xfail.reason}); {advice}"
    if xfail.when != (weighed.reason or "failed"):
        surprise = f"it is expected to fail in another way: `when: {xfail.when}`"
    elif (excused := set(xfail.checks or ())) and (others := [x for x in weighed.failing if x not in excused]):
        surprise = f"{listing(others)} is not among the checks that are expected to fail: {listing(xfail.checks or ())}"
    else:
        return "xfailed", f"{xfail.reason}\n{weighed.message}"
    return weighed.status, f"{weighed.message}\n{surprise} ({xfail.reason})"


def is_expected(plan: Plan, findings: Findings) -> bool:
    """Whether the suite itself expects this failure or error."""
    return _against_expectations(weigh(findings), plan)[0] in ("skipped", "xfailed")


def why_strict_refuses(warnings: list[Notice]) -> str:
    codes = ", ".join(dict.fromkeys(str(each.code) for each in warnings))
    return f"{'; '.join(map(str, warnings[:10]))}; to let that pass, set `allow_warnings: [{codes}]`"


def known_failure_of(plan: Plan, findings: Findings) -> Xfail | None:
    """The entry that makes these findings expected: the case's own where that is true, and None if it passed."""
    weighed, old = weigh(findings), plan.xfail
    status = _against_expectations(weighed, plan)[0]
    if status in ("passed", "xpassed"):
        return None
    if status == "xfailed" and old and old.checks and set(old.checks) != set(weighed.failing):  # Some pass again.
        return Xfail(reason=old.reason, checks=weighed.failing)
    if status not in ("failed", "error"):
        return old
    # Paths differ between machines, and say nothing that the id doesn't.
    reason = one_line(re.sub(r"(?<![\w.])/(?:[^\s/:'\"]+/)+", "", weighed.message), 240) or status
    return Xfail(reason=reason, when=weighed.reason or "failed", checks=weighed.failing or None)


def conclude(run: Results) -> None:
    """Count the cases and set the exit code."""
    counts = Counter(case.status for case in run.cases)
    run.summary = {status: counts[status] for status in results.STATUSES}
    incomplete = not run.finished or (run.shards is not None and run.shards.missing)
    if counts["failed"] or counts["xpassed"]:
        run.exit_code = results.EXIT_FAILED
    elif counts["error"] or counts["not_run"] or incomplete:
        run.exit_code = results.EXIT_UNJUDGED
    else:
        run.exit_code = results.EXIT_PASSED if has_judged(run) else results.EXIT_NOTHING_RAN


def has_judged(run: Results) -> bool:
    """An error judges nothing, even if it was expected."""
    return any(case.status not in ("skipped", "not_run") and case.reason is None for case in run.cases)
