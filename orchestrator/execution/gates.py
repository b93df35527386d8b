"""A benchmark's gates. Each is a check of mode `latency`, judged on its worst group."""

from orchestrator.notices import Notice, note
from orchestrator.plan.keys import BenchmarkSpec
from orchestrator.results import LATENCY, Check, LatencyGroup
from orchestrator.wording import number, shape_text


def check_gates(spec: BenchmarkSpec, groups: list[LatencyGroup]) -> list[Check]:
    def where(group: LatencyGroup) -> str:
        shapes = ", ".join(f"{name} {shape_text(shape)}" for name, shape in group.shapes.items())
        return f" with {shapes}" if len(groups) > 1 else ""

    checks = []
    if spec.max_latency_ms:
        worst = max(groups, key=lambda group: group.percentile_ms)
        passed = worst.percentile_ms <= spec.max_latency_ms
        message = (
            f"p{spec.percentile:g} is {number(worst.percentile_ms, 4)} ms{where(worst)}, "
            f"{'within' if passed else 'above'} {spec.max_latency_ms:g} ms"
        )
        checks.append(
            Check(mode=LATENCY, passed=passed, metrics={"percentile_ms": worst.percentile_ms}, message=message)
        )
    if spec.min_throughput:
        worst = min(groups, key=lambda group: group.throughput)
        passed = worst.throughput >= spec.min_throughput
        message = (
            f"{number(worst.throughput, 5)} samples a second{where(worst)}, "
            f"{'at least' if passed else 'below'} {spec.min_throughput:g}"
        )
        checks.append(Check(mode=LATENCY, passed=passed, metrics={"throughput": worst.throughput}, message=message))
    if spec.max_ratio:
        worst = worst_ratio(groups)
        checks.append(_check_ratio(spec.max_ratio, worst, where(worst)))
    return checks


def doubts(spec: BenchmarkSpec, groups: list[LatencyGroup]) -> list[Notice]:
    """Notes, not warnings: on a busy machine, `--strict` would otherwise make the gate flicker."""
    limit = spec.max_ratio
    if not limit or (worst_ratio(groups).ratio_low or 0) > limit or all((x.ratio_high or 0) <= limit for x in groups):
        return []
    return [note(f"the interval is too wide to tell the ratio from {limit:g}; raise `iterations`")]


def worst_ratio(groups: list[LatencyGroup]) -> LatencyGroup:
    return max(groups, key=lambda group: (group.ratio_low or 0, group.ratio or 0))


def _check_ratio(limit: float, group: LatencyGroup, where: str) -> Check:
    ratio, low, high = group.ratio or 0.0, group.ratio_low or 0.0, group.ratio_high or 0.0
    message = (
        f"{ratio:.3f}× the reference's latency{where} (95% interval {low:.3f} to {high:.3f}), "
        f"{'above' if low > limit else 'within' if high <= limit else 'not clearly above'} {limit:g}×"
    )
    return Check(
        mode=LATENCY,
        passed=low <= limit,
        metrics={"ratio": ratio, "ratio_low": low, "ratio_high": high},
        message=message,
    )
