"""A benchmark's gates. Each is a check of mode `latency`, judged on its worst group."""

from orchestrator.results import Check, LatencyGroup
from orchestrator.suite.case import BenchmarkSpec
from orchestrator.wording import number, shape_text

MODE = "latency"


def judge_gates(spec: BenchmarkSpec, groups: list[LatencyGroup]) -> list[Check]:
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
        checks.append(Check(mode=MODE, passed=passed, metrics={"percentile_ms": worst.percentile_ms}, message=message))
    if spec.min_throughput:
        worst = min(groups, key=lambda group: group.throughput)
        passed = worst.throughput >= spec.min_throughput
        message = (
            f"{number(worst.throughput, 5)} samples a second{where(worst)}, "
            f"{'at least' if passed else 'below'} {spec.min_throughput:g}"
        )
        checks.append(Check(mode=MODE, passed=passed, metrics={"throughput": worst.throughput}, message=message))
    if spec.max_ratio:
        worst = worst_ratio(groups)
        checks.append(_judge_ratio(spec.max_ratio, worst, where(worst)))
        if checks[-1].passed and any((group.ratio_high or 0) > spec.max_ratio for group in groups):
            checks[-1].warnings = [
                f"the interval is too wide to tell the ratio from {spec.max_ratio:g}; raise `iterations`"
            ]
    return checks


def worst_ratio(groups: list[LatencyGroup]) -> LatencyGroup:
    return max(groups, key=lambda group: (group.ratio_low or 0, group.ratio or 0))


def _judge_ratio(limit: float, group: LatencyGroup, where: str) -> Check:
    ratio, low, high = group.ratio or 0.0, group.ratio_low or 0.0, group.ratio_high or 0.0
    message = (
        f"{ratio:.3f}× the reference's latency{where} (95% interval {low:.3f} to {high:.3f}), "
        f"{'above' if low > limit else 'within' if high <= limit else 'not clearly above'} {limit:g}×"
    )
    return Check(
        mode=MODE, passed=low <= limit, metrics={"ratio": ratio, "ratio_low": low, "ratio_high": high}, message=message
    )
