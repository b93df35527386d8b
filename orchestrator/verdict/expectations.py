"""Hold a case's ending against what the suite expects of it: `if_unavailable`, `xfail` and known failures."""

from orchestrator.common.masking import mask
from orchestrator.common.wording import drop_folders, listing, to_one_line
from orchestrator.plan.keys import Xfail
from orchestrator.plan.plans import Plan
from orchestrator.records.findings import Findings
from orchestrator.records.results import FailureKind, Status, map_failure_kinds
from orchestrator.verdict.weighing import Weighed, weigh_with_breakdown

_EXCUSED_KINDS = {
    "failed": ("values", "structure"),
    "values": ("values",),
    "structure": ("structure",),
    "nan": ("nan", "values"),  # What is computed from NaN is wrong too.
}
_KIND_IN_WORDS = {"values": "its values", "structure": "a missing output, a shape or a dtype", "nan": "NaN"}


def apply_expectations(weighed: Weighed, plan: Plan) -> tuple[Status, str]:
    """Return the status and the message."""
    xfail = plan.xfail
    if weighed.reason == "unavailable" and plan.if_unavailable == "skip":
        return "skipped", weighed.message
    if xfail is None or weighed.status == "not_run":
        return weighed.status, weighed.message
    if weighed.status == "passed":
        advice = "remove its `xfail`, or its known failure"
        return "xpassed", f"it passed, but is expected to fail ({xfail.reason}); {advice}"
    if surprise := _find_surprise(weighed, xfail):
        return weighed.status, f"{weighed.message}\n{surprise} ({xfail.reason})"
    return "xfailed", f"{xfail.reason}\n{weighed.message}"


def _find_surprise(weighed: Weighed, xfail: Xfail) -> str | None:
    another_way = f"it is expected to fail in another way: `when: {xfail.when}`"
    if weighed.reason or xfail.expects_an_error:
        return None if weighed.reason == xfail.when else another_way
    kinds = _map_kinds(weighed)
    listed = {mask(title): title for title in xfail.checks or ()}
    if listed and (others := [title for title in kinds if title not in listed]):
        return f"{listing(others)} is not among the checks that are expected to fail: {listing(listed)}"
    for title, kind in kinds.items():
        excused = [xfail.checks[listed[title]]] if isinstance(xfail.checks, dict) else _EXCUSED_KINDS[xfail.when]
        if kind not in excused:
            advice = "only `when: nan` excuses that" if kind == "nan" else f"not on {_KIND_IN_WORDS[excused[0]]}"
            return f"{title} fails on {_KIND_IN_WORDS[kind]}, and {advice}"
    return another_way if xfail.when == "nan" and "nan" not in kinds.values() else None


def _map_kinds(weighed: Weighed) -> dict[str, FailureKind]:
    return {mask(title): kind for title, kind in map_failure_kinds(weighed.checks).items()}


def is_expected(plan: Plan, findings: Findings) -> bool:
    """Tell whether the suite itself expects this failure or error."""
    return apply_expectations(weigh_with_breakdown(plan, findings), plan)[0] in ("skipped", "xfailed")


def derive_known_failure(plan: Plan, findings: Findings, *, is_listed: bool) -> Xfail | None:
    """Return the entry that makes these findings expected: None if it passed, and its own `xfail` if that will do.

    `is_listed` says that its `xfail` comes from a file of known failures, whose entries are kept as narrow as can be.
    """
    weighed, old = weigh_with_breakdown(plan, findings), plan.xfail
    status = apply_expectations(weighed, plan)[0]
    if status in ("passed", "xpassed"):
        return None
    if status == "xfailed" and old and old.checks:
        some_pass_again = len(set(old.checks)) > len(_map_kinds(weighed))
        return _build_entry(weighed, old.reason) if is_listed or some_pass_again else old
    if status not in ("failed", "error"):
        return old
    # Paths differ between machines, and say nothing that the id doesn't.
    reason = to_one_line(drop_folders(weighed.message), 240)
    return _build_entry(weighed, reason or status)


def _build_entry(weighed: Weighed, reason: str) -> Xfail:
    if weighed.reason:
        return Xfail(reason=reason, when=weighed.reason)
    kinds = _map_kinds(weighed)
    if len(distinct := set(kinds.values())) == 1:
        return Xfail(reason=reason, when=distinct.pop(), checks=list(kinds))
    return Xfail(reason=reason, when="nan" if "nan" in distinct else "failed", checks=kinds)
