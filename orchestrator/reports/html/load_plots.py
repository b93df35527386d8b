"""Place a server's latency over its run, and the latency of a matrix's cases over their load."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.records.results import Benchmark, CaseResult

WIDTH, HEIGHT = 270, 120
_MOST_CURVES = 20


class Scale(NamedTuple):
    """It runs from 0 to a round number."""

    top: float
    length: int

    @classmethod
    def fit(cls, values: Iterable[float | None], length: int) -> "Scale":
        highest = max((value for value in values if value), default=1)
        power = 10 ** math.floor(math.log10(highest))
        return cls(next(step * power for step in (1, 1.5, 2, 3, 4, 6, 8, 10, 20) if step * power >= highest), length)

    def place(self, value: float) -> float:
        return round(self.length * value / self.top, 1)

    def list_ticks(self) -> list[tuple[float, float]]:
        return [(self.top * share, self.length * share) for share in (0.0, 0.5, 1.0)]


def scale_timeline(timed: Benchmark) -> tuple[Scale, Scale]:
    """Return the scales of seconds and of milliseconds."""
    seconds = Scale.fit((each.at_ms / 1000 for each in timed.timeline), WIDTH)
    return seconds, Scale.fit((each.max_ms for each in timed.timeline), HEIGHT)


class LoadPoint(NamedTuple):
    load: float
    case: CaseResult
    timed: Benchmark


class Curve(NamedTuple):
    title: str
    points: list[LoadPoint]  # The lightest load comes first.

    @property
    def unit(self) -> str:
        return "requests a second" if self.points[0].timed.rate else "requests in flight"

    @property
    def scales(self) -> tuple[Scale, Scale]:
        latencies = (max(each.timed.median_ms, each.timed.percentile_ms) for each in self.points)
        return Scale.fit((each.load for each in self.points), WIDTH), Scale.fit(latencies, HEIGHT)


def list_curves(cases: list[CaseResult]) -> list[Curve]:
    """Return a curve for each set of cases that differ in one axis of a matrix, and all in their load."""
    groups: dict[tuple[str, str, bool], list[LoadPoint]] = defaultdict(list)
    for case in cases:
        for axis in case.matrix if case.benchmark else ():
            assert case.benchmark
            rest = ",".join(f"{key}={value}" for key, value in case.matrix.items() if key != axis)
            point = LoadPoint(case.benchmark.rate or case.benchmark.requests, case, case.benchmark)
            groups[f"{case.name}[{rest}]" if rest else case.name or "", axis, not case.benchmark.rate].append(point)
    curves = (Curve(title, sorted(points, key=lambda each: each.load)) for (title, _, _), points in groups.items())
    return [curve for curve in curves if 1 < len(curve.points) == len({x.load for x in curve.points})][:_MOST_CURVES]
