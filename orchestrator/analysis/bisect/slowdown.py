"""A machine's speed drifts, so a point is timed in turns with the good end, and only their ratio counts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orchestrator.analysis.bisect.lines import PreparingError
from orchestrator.analysis.bisect.symptoms import Judgement, Symptom
from orchestrator.analysis.bisect.trial import Trial
from orchestrator.common.dtypes import Array
from orchestrator.execution.benchmark.figures import FEWEST_PAIRS
from orchestrator.execution.on_host.timing import estimate_median
from orchestrator.records.results import RATES, Margin

# A figure → the one that is timed for it.
SPEEDS = {name: name for name in ("median_ms", "percentile_ms", "ttft_ms", "encoder_ms", "tpot_ms", *RATES)}
SPEEDS["ratio"] = "median_ms"
_MOST_PAIRS = 96
_LEAST_SLOWDOWN = 1.05  # Two processes of one model may differ by nearly this much, for as long as they last.


class Ratio(NamedTuple):
    median: float
    low: float
    high: float
    pairs: int

    def __str__(self) -> str:
        interval = f"95% interval {self.low:.2f} to {self.high:.2f}, from {self.pairs} pairs"
        return f"{self.median:.2f}× the good end's time ({interval})"


def _take_pairs(trial: Trial, anchor: Trial, figure: str) -> Iterator[Array]:
    """Yield the ratios so far, as [pairs, groups of `shapes`], with twice as many pairs each time."""

    def time(side: Trial) -> Array:
        values = [getattr(group, figure) for group in side.time().groups]
        if not all(values):
            raise PreparingError(f"its benchmark has no {figure}")
        return np.array([1 / each if figure in RATES else each for each in values])

    if len(time(trial)) != len(time(anchor)):  # This first pair loads the models.
        raise PreparingError("its benchmark has other `shapes` than the good end's")
    ratios: list[Array] = []
    while len(ratios) < _MOST_PAIRS:
        for number in range(len(ratios) or FEWEST_PAIRS):
            times = {side: time(side) for side in (trial, anchor)[:: (-1) ** number]}
            ratios.append(times[trial] / times[anchor])
        yield np.array(ratios)


def _estimate(ratios: Array) -> Ratio:
    return Ratio(*estimate_median(ratios), len(ratios))


def measure_ends(bad: Trial, good: Trial, figure: str) -> tuple[Ratio, int]:
    """Return the ratio of the group that slowed most, and that group. It is known to within a third of its size."""
    for ratios in _take_pairs(bad, good, figure):
        group = int(np.median(ratios, axis=0).argmax())
        ratio = _estimate(ratios[:, group])
        if ratio.high < _LEAST_SLOWDOWN or (is_slower(ratio) and ratio.high / ratio.low < ratio.median ** (1 / 3)):
            break
    return ratio, group


def is_slower(ratio: Ratio) -> bool:
    return ratio.low > _LEAST_SLOWDOWN


def choose_limit(ends: Ratio, good: Margin | None, bad: Margin | None) -> float:
    """Put the limit where the gate lies between the ends' own figures, or else half way, and never close to an end."""
    share = 0.5
    if good and bad and 0 < min(good.value, bad.value) < bad.limit < max(good.value, bad.value):
        share = min(max(math.log(bad.limit / good.value) / math.log(bad.value / good.value), 0.25), 0.75)
    return float(ends.median**share)


@dataclass
class Slowdown(Symptom):
    anchor: Trial
    figure: str
    group: int
    limit: float

    def describe(self) -> str:
        return f"a {self.figure} that is over {self.limit:.2f}× worse than the good end's"

    def judge(self, trial: Trial) -> Judgement:
        try:
            for ratios in _take_pairs(trial, self.anchor, self.figure):
                ratio = _estimate(ratios[:, self.group])
                if not ratio.low <= self.limit < ratio.high:
                    return Judgement(ratio.low > self.limit, str(ratio))
        except PreparingError as error:
            return Judgement(None, str(error))
        return Judgement(None, f"undecided at {ratio}")
