"""Find how a case differs from what it was in an earlier run."""

import math
from typing import NamedTuple

from orchestrator.common.wording import format_shape
from orchestrator.records.results import (
    RED,
    Benchmark,
    CaseResult,
    Change,
    Ending,
    Movement,
    Results,
    list_titles,
    map_failure_kinds,
)

TIMINGS = (
    "median_ms",
    "percentile_ms",
    "throughput",
    "peak_rss_mb",
    "ttft_ms",
    "encoder_ms",
    "tpot_ms",
    "tokens_per_second",
)
_TIMINGS_OF_A_GROUP = ("median_ms", "ratio")


class EarlierCase(NamedTuple):
    ending: Ending
    figures: dict[str, float]


class EarlierRun(NamedTuple):
    source: str
    outcomes: dict[str, EarlierCase]  # The keys are ids.

    @classmethod
    def from_results(cls, source: str, run: Results) -> "EarlierRun":
        return cls(source, {case.id: EarlierCase(_build_ending(case), collect_figures(case)) for case in run.cases})


def name_figure(title: str, metric: str) -> str:
    return f"{title}: {metric}"


def compare_with_baseline(result: CaseResult, before: EarlierCase | None) -> None:
    if before is None:
        result.change = "new"
        return
    result.change, old = _classify_change(_build_ending(result), before.ending), before.figures
    if result.change != "same" or before.ending.status != result.status:
        result.before = before.ending
    result.moved = [
        Movement(figure=name, before=old[name], after=value)
        for name, value in collect_figures(result).items()
        if name in old and old[name] != value and not (math.isnan(value) and math.isnan(old[name]))
    ]


def _build_ending(result: CaseResult) -> Ending:
    return Ending(status=result.status, reason=result.reason, failing=list(map_failure_kinds(result.checks)))


def _classify_change(now: Ending, before: Ending) -> Change:
    if "not_run" in (now.status, before.status):
        return "unknown"
    if now.status in RED and before.status in RED:
        # A history keeps only the status.
        is_known = before.reason or before.failing
        is_alike = now == before if is_known else now.status == before.status
        return "same" if is_alike else "changed"
    if now.status in RED:
        return "regressed"
    return "fixed" if now.status == "passed" and before.status in (*RED, "xfailed") else "same"


def list_group_timings(timed: Benchmark) -> dict[str, float | None]:
    """Return the timings of several groups, since their pooled median may not move when one of them does."""
    timings: dict[str, float | None] = {}
    for group in timed.groups if len(timed.groups) > 1 else ():
        shapes = ", ".join(name + format_shape(shape) for name, shape in group.shapes.items())
        timings |= {name_figure(shapes, name): getattr(group, name) for name in _TIMINGS_OF_A_GROUP}
    return timings


def collect_figures(result: CaseResult) -> dict[str, float]:
    timings = {name: getattr(result.benchmark, name, None) for name in TIMINGS}
    timings |= list_group_timings(result.benchmark) if result.benchmark else {}
    figures: dict[str, float] = {name: value for name, value in timings.items() if value is not None}
    for title, check in zip(list_titles(result.checks), result.checks, strict=True):
        figures |= {name_figure(title, name): value for name, value in check.metrics.items()}
    return figures
