"""Find how a case differs from what it was in an earlier run."""

from typing import NamedTuple

from orchestrator.common.wording import format_shape
from orchestrator.records.results import (
    LATENCY,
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
from orchestrator.session import noise

_TIMINGS = (
    "median_ms",
    "percentile_ms",
    "throughput",
    "peak_rss_mb",
    "ttft_ms",
    "encoder_ms",
    "tpot_ms",
    "tokens_per_second",
    "ratio",
    "growth_mb",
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
    result.moved = _list_movements(result, old)


def _list_movements(result: CaseResult, old: dict[str, float]) -> list[Movement]:
    """List the figures that moved by more than noise. Those of checks come first, as reports show only a few."""
    of_checks = [
        Movement(figure=figure, before=old[figure], after=value)
        for title, check in zip(list_titles(result.checks), result.checks, strict=True)
        for name, value in check.metrics.items()
        if check.mode != LATENCY  # Such a gate only repeats a timing.
        and (figure := name_figure(title, name)) in old
        and noise.has_figure_moved(old[figure], value)
    ]
    timings = collect_timings(result.benchmark) if result.benchmark else {}
    if result.benchmark and result.benchmark.percentile == 50:
        del timings["percentile_ms"]
    return of_checks + [
        Movement(figure=figure, before=old[figure], after=value)
        for figure, value in timings.items()
        if figure in old and noise.has_timing_moved(figure.rpartition(": ")[2], old[figure], value)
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


def _list_group_timings(timed: Benchmark) -> dict[str, float | None]:
    """Return the timings of several groups, since their pooled median may not move when one of them does."""
    timings: dict[str, float | None] = {}
    for group in timed.groups if len(timed.groups) > 1 else ():
        shapes = ", ".join(name + format_shape(shape) for name, shape in group.shapes.items())
        timings |= {name_figure(shapes, name): getattr(group, name) for name in _TIMINGS_OF_A_GROUP}
    return timings


def collect_timings(timed: Benchmark) -> dict[str, float]:
    timings = {name: getattr(timed, name) for name in _TIMINGS} | _list_group_timings(timed)
    return {name: value for name, value in timings.items() if value is not None}


def collect_loading(timed: Benchmark | None) -> dict[str, float]:
    """A server that we didn't start has no such time."""
    return {"load_ms": timed.load_ms} if timed and timed.load_ms else {}


def collect_figures(result: CaseResult) -> dict[str, float]:
    figures = collect_timings(result.benchmark) if result.benchmark else {}
    for title, check in zip(list_titles(result.checks), result.checks, strict=True):
        figures |= {name_figure(title, name): value for name, value in check.metrics.items()}
    return figures
