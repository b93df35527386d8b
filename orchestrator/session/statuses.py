"""What a case's own keys, and a baseline, make of its outcome."""

import math
import re
from collections import Counter

from orchestrator.results import RED, CaseResult, Change, Movement
from orchestrator.suite.case import Xfail
from orchestrator.suite.sides import model_side
from orchestrator.suite.template import ResolvedCase
from orchestrator.wording import one_line

_TIMINGS = ("median_ms", "percentile_ms", "throughput", "peak_rss_mb")


def describe_case(result: CaseResult, resolved: ResolvedCase, position: int) -> CaseResult:
    """Adds what the suite knows of the case. It is set only where there is something, to keep the journal short."""
    case = resolved.case
    result.position = position
    if resolved.matrix:
        result.name, result.matrix = resolved.base_id, resolved.matrix
    if case.description:
        result.description = case.description
    if result.runtime is None and result.status != "not_run" and (side := model_side(case)):
        result.runtime, result.device = side.runtime, side.device
    return result


def apply_expectations(result: CaseResult, resolved: ResolvedCase) -> None:
    xfail = resolved.case.xfail
    if result.reason == "unavailable" and resolved.case.if_unavailable == "skip":
        result.status = "skipped"
    elif xfail is None or result.status == "not_run":
        return
    elif result.status == "passed":
        result.status = "xpassed"
        result.message = (
            f"it passed, but is expected to fail ({xfail.reason}); remove its `xfail`, or its known failure"
        )
    elif xfail.when == way_of_failing(result):
        result.status, result.message = "xfailed", f"{xfail.reason}\n{result.message}"
        result.log_tail = None  # Its folder has the log.
    else:
        result.message += f"\nit is expected to fail in another way: `when: {xfail.when}` ({xfail.reason})"


def way_of_failing(result: CaseResult) -> str:
    return result.reason or "failed"


def as_known_failure(result: CaseResult) -> Xfail:
    # Paths differ between machines, and say nothing that the id doesn't.
    reason = re.sub(r"(?<![\w.])/(?:[^\s/:'\"]+/)+", "", result.message.partition("\nit is expected to fail")[0])
    return Xfail.model_validate({"reason": one_line(reason, 240) or result.status, "when": way_of_failing(result)})


def compare_with_baseline(result: CaseResult, before: CaseResult | None) -> None:
    result.change = _change(result, before)
    if before is not None:
        old = _figures(before)
        result.moved = [
            Movement(figure=name, before=old[name], after=value)
            for name, value in _figures(result).items()
            if name in old and old[name] != value and not (math.isnan(value) and math.isnan(old[name]))
        ]


def _change(result: CaseResult, before: CaseResult | None) -> Change:
    if before is None:
        return "new"
    if result.status in RED and before.status not in RED:
        return "regressed"
    return "fixed" if result.status == "passed" and before.status in (*RED, "xfailed") else "same"


def _figures(result: CaseResult) -> dict[str, float]:
    figures: dict[str, float] = {name: getattr(result.benchmark, name) for name in _TIMINGS if result.benchmark}
    seen: Counter[str] = Counter()
    for check in result.checks:
        seen[check.title] += 1
        title = check.title + (f" #{seen[check.title]}" if seen[check.title] > 1 else "")
        figures |= {f"{title}: {name}": value for name, value in check.metrics.items()}
    return figures
