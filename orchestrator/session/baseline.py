"""How a case differs from what it was in an earlier run."""

import math

from orchestrator.results import RED, CaseResult, Change, Movement, titles_of

_TIMINGS = ("median_ms", "percentile_ms", "throughput", "peak_rss_mb", "ttft_ms", "tpot_ms", "tokens_per_second")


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
    timings = {name: getattr(result.benchmark, name, None) for name in _TIMINGS}
    figures: dict[str, float] = {name: value for name, value in timings.items() if value is not None}
    for title, check in zip(titles_of(result.checks), result.checks, strict=True):
        figures |= {f"{title}: {name}": value for name, value in check.metrics.items()}
    return figures
