"""Give each case its result, and a run its exit code."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import shorten, to_printable
from orchestrator.plan.plans import Plan
from orchestrator.records import results
from orchestrator.records.findings import INTERRUPTED, Findings
from orchestrator.records.results import CaseResult, Check, Results
from orchestrator.verdict.expectations import apply_expectations
from orchestrator.verdict.weighing import accepts_breakdowns, list_judged_checks, list_notices, weigh_with_breakdown

_LONGEST_MESSAGE = 4000


def build_pending_result(case_id: str, plan: Plan) -> CaseResult:
    """Return what the record says of a case until there are findings."""
    if plan.skip:
        return CaseResult(id=case_id, status="skipped", message=plan.skip)
    return CaseResult(id=case_id, status="not_run", reason=INTERRUPTED.reason, message=INTERRUPTED.message)


def judge(case_id: str, plan: Plan, findings: Findings, *, strict: bool = False) -> CaseResult:
    weighed, notices = weigh_with_breakdown(plan, findings), list_notices(findings)
    status, message = apply_expectations(weighed, plan)
    checks = weighed.checks
    if findings.sweep:
        message = "\n".join(
            filter(None, [shorten(message, _LONGEST_MESSAGE // 2), *findings.sweep.describe_failures()])
        )
    # An expected failure still claims that its other checks pass.
    claims_a_pass = status == "passed" or (status == "xfailed" and any(checks))
    refused = select_refused(notices, plan.allow_warnings, strict=strict and status == "passed")
    if refused and claims_a_pass:
        mode = results.STRICT if strict else results.DOUBT
        refusal = Check(mode=mode, passed=False, message=explain_refusal(refused))
        status, message, checks = "failed", results.describe_failures([refusal]), [*checks, refusal]
    has_passed, breakdown = weighed.status == "passed", findings.breakdown
    fields: dict[str, Any] = {
        "reason": weighed.reason,
        "message": _tidy(message),
        "xfail_reason": status == "xfailed" and plan.xfail and _tidy(plan.xfail.reason),
        "flaky": has_passed and (findings.flaky or bool(breakdown and not breakdown.suspects)),
        "reused": findings.reused,
        "suspects": breakdown and not accepts_breakdowns(plan) and breakdown.suspects,
        "warnings": [_tidy(str(each)) for each in notices if each.code],
        "notes": [_tidy(each.text) for each in notices if not each.code],
        "benchmark": findings.benchmark,
        "sweep": findings.sweep,
        "used": findings.used,
        "reference_used": findings.reference_used,
        "log_tail": None if has_passed else findings.log_tail,  # The case's folder has the log.
    }
    stated = {name: value for name, value in fields.items() if value}  # That keeps the journal short.
    return CaseResult(id=case_id, status=status, checks=checks, seconds=findings.seconds, **stated)


def judge_comparison(findings: Findings, allowed: Collection[Code], how: str) -> tuple[list[Check], list[Notice]]:
    """Return the checks and the notices of a comparison outside a run. A doubt adds a failed check, as in a run."""
    checks, notices = list_judged_checks(findings), list_notices(findings)
    if all(checks) and (refused := select_refused(notices, allowed)):
        checks = [*checks, Check(mode=results.DOUBT, passed=False, message=explain_refusal(refused, how))]
    return checks, notices


def select_refused(notices: Iterable[Notice], allowed: Collection[Code], *, strict: bool = False) -> list[Notice]:
    return [each for each in notices if each.code and (strict or each.is_doubt) and each.code not in allowed]


def explain_refusal(refused: list[Notice], how: str = "set `allow_warnings: [{}]`") -> str:
    """`how` says how to accept them, with a place for their codes."""
    codes = ", ".join(dict.fromkeys(str(each.code) for each in refused))
    return f"{'; '.join(map(str, refused[:10]))}; to let that pass, {how.format(codes)}"


def _tidy(text: str) -> str:
    return to_printable(shorten(text, _LONGEST_MESSAGE))


def conclude(run: Results) -> None:
    """Count the cases and set the exit code."""
    counts = Counter(case.status for case in run.cases)
    run.summary = {status: counts[status] for status in results.STATUSES}
    incomplete = not run.finished or (run.shards is not None and run.shards.missing)
    if counts["failed"] or counts["xpassed"]:
        run.exit_code = results.EXIT_FAILED
    elif counts["error"] or counts["not_run"] or incomplete or any(case.suspects for case in run.cases):
        run.exit_code = results.EXIT_UNJUDGED
    else:
        run.exit_code = results.EXIT_PASSED if has_judged(run) else results.EXIT_NOTHING_RAN


def has_judged(run: Results) -> bool:
    """An error judges nothing, even if it was expected."""
    return any(case.status not in ("skipped", "not_run") and case.reason is None for case in run.cases)
