"""How a case differs from what it was in an earlier run."""

import math
from typing import NamedTuple

from orchestrator.results import RED, CaseResult, Change, Movement, Results, Status, titles_of

TIMINGS = ("median_ms", "percentile_ms", "throughput", "peak_rss_mb", "ttft_ms", "tpot_ms", "tokens_per_second")


class Outcome(NamedTuple):
    status: Status
    figures: dict[str, float]


class Earlier(NamedTuple):
    """The run that is the baseline."""

    source: str
    outcomes: dict[str, Outcome]  # By id.

    @classmethod
    def of(cls, source: str, run: Results) -> "Earlier":
        return cls(source, {case.id: Outcome(case.status, _figures(case)) for case in run.cases})


def figure_name(title: str, metric: str) -> str:
    return f"{title}: {metric}"


def compare_with_baseline(result: CaseResult, before: Outcome | None) -> None:
    result.change = _change(result, before)
    if before is not None:
        old = before.figures
        result.moved = [
            Movement(figure=name, before=old[name], after=value)
            for name, value in _figures(result).items()
            if name in old and old[name] != value and not (math.isnan(value) and math.isnan(old[name]))
        ]


def _change(result: CaseResult, before: Outcome | None) -> Change:
    if before is None:
        return "new"
    if result.status in RED and before.status not in RED:
        return "regressed"
    return "fixed" if result.status == "passed" and before.status in (*RED, "xfailed") else "same"


def _figures(result: CaseResult) -> dict[str, float]:
    timings = {name: getattr(result.benchmark, name, None) for name in TIMINGS}
    figures: dict[str, float] = {name: value for name, value in timings.items() if value is not None}
    for title, check in zip(titles_of(result.checks), result.checks, strict=True):
        figures |= {figure_name(title, name): value for name, value in check.metrics.items()}
    return figures
