"""Turns a benchmark's gates into checks of mode `latency`. A gate on time is judged on its worst group."""

import operator
from typing import NamedTuple

from orchestrator.common.notices import Notice, note
from orchestrator.common.wording import describe_stance, format_beside, format_number, plural
from orchestrator.plan.keys import BenchmarkSpec
from orchestrator.records.results import LATENCY, Benchmark, Check, LatencyGroup, Margin


class _TimingGate(NamedTuple):
    key: str
    figure: str
    is_floor: bool
    name: str
    wording: str


_GATES = (
    _TimingGate("max_latency_ms", "percentile_ms", False, "p{percentile:g}, ms", "p{percentile:g} is {} ms"),
    _TimingGate("min_throughput", "throughput", True, "samples a second", "{} samples a second"),
    _TimingGate("max_ttft_ms", "ttft_ms", False, "first token, ms", "the first token takes {} ms at p{percentile:g}"),
    _TimingGate("max_tpot_ms", "tpot_ms", False, "later tokens, ms", "a later token takes {} ms at p{percentile:g}"),
    _TimingGate("min_tokens_per_second", "tokens_per_second", True, "tokens a second", "{} tokens a second"),
)
_UNKNOWN = "it needs texts that are streamed in several parts, and a `usage` or a `tokenizer` to count their tokens"


def check_gates(spec: BenchmarkSpec, figures: Benchmark) -> list[Check]:
    groups = figures.groups

    def where(group: LatencyGroup) -> str:
        return f" with {group.title}" if len(groups) > 1 else ""

    checks = []
    for gate in _GATES:
        limit = getattr(spec, gate.key)
        if limit and getattr(figures, gate.figure) is None:
            checks.append(Check(mode=LATENCY, passed=False, message=f"`{gate.key}` can't be judged: {_UNKNOWN}"))
        elif limit:
            worst = (min if gate.is_floor else max)(groups, key=operator.attrgetter(gate.figure))
            figure = getattr(worst, gate.figure)
            name = gate.name.format(percentile=spec.percentile)
            margin = (Margin.at_least if gate.is_floor else Margin.at_most)(name, figure, limit)
            stance = describe_stance(gate.key, f"{limit:.10g}", holds=margin.holds, is_floor=gate.is_floor)
            found = gate.wording.format(format_beside(figure, limit), percentile=spec.percentile)
            message = f"{found}{where(worst)}, which {stance}"
            checks.append(_build_check(margin, {gate.figure: figure}, message))
    if spec.max_ratio:
        worst = find_worst_ratio(groups)
        checks.append(_check_ratio(spec.max_ratio, worst, where(worst)))
    if spec.max_growth:
        checks.append(_check_growth(spec.max_growth / 2**20, figures.growth_mb or 0.0, figures.iterations))
    return checks


def _check_growth(limit: float, growth: float, calls: int) -> Check:
    found = f"its memory grew by {format_number(growth, 4)} MiB over {plural(calls, 'call')}"
    advice = "look for what each call keeps, or raise `warmup` if a cache is still filling"
    stance = describe_stance("max_growth", f"{limit:.4g}MiB", holds=growth <= limit, is_floor=False)
    message = f"{found}, which {stance}" + f"; {advice}" * (growth > limit)
    return _build_check(Margin.at_most("growth, MiB", growth, limit), {"growth_mb": growth}, message)


def _build_check(margin: Margin, metrics: dict[str, float], message: str) -> Check:
    return Check(mode=LATENCY, passed=margin.holds, metrics=metrics, message=message, margins=[margin])


def list_notes(spec: BenchmarkSpec, groups: list[LatencyGroup]) -> list[Notice]:
    worst = find_worst_ratio(groups)
    if not (spec.max_ratio and (worst.ratio_low or 0) <= spec.max_ratio < (worst.ratio_high or 0)):
        return []
    why = f"the ratio is too close to {spec.max_ratio:g} to be sure at this noise"
    return [note(f"{why}, so its median decides; raise `iterations`")]


def find_worst_ratio(groups: list[LatencyGroup]) -> LatencyGroup:
    return max(groups, key=lambda group: group.ratio or 0)


def _check_ratio(limit: float, group: LatencyGroup, where: str) -> Check:
    ratio, low, high = group.ratio or 0.0, group.ratio_low or 0.0, group.ratio_high or 0.0
    margin = Margin.at_most("times the reference's", ratio, limit)
    if not low <= limit < high:
        margin.bound = high if margin.holds else low
    stance = describe_stance("max_ratio", f"{limit:g}", holds=margin.holds, is_floor=False)
    message = f"{ratio:.3f}× the reference's latency{where} (95% interval {low:.3f} to {high:.3f}), which {stance}"
    return _build_check(margin, {"ratio": ratio, "ratio_low": low, "ratio_high": high}, message)
