"""Sums up latencies, and times two models in pairs until their ratio is clear."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from orchestrator.common.dtypes import Array
from orchestrator.common.notices import Code, Notice
from orchestrator.execution.on_host import timing
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.execution.sides.side import Side
from orchestrator.records.results import Benchmark, Check

FEWEST_PAIRS = 6  # Fewer have no 95% interval.
_MOST_PAIRS, _MOST_MS_BEFORE_DOUBLING = 800, 15_000
_DISTRIBUTION_BINS = 40


class Measurement(NamedTuple):
    """A benchmark comes before the case's own batches, since it times the very first inference."""

    figures: Benchmark
    pairings: Iterator[Pairing]  # These are the case's own, still to be run.
    list_checks: Callable[[], list[Check]]  # Call it after those.


def sum_up(percentile: float, latencies: Array, duration_ms: float, samples: float) -> dict[str, Any]:
    ordered = np.sort(latencies)
    return {
        "iterations": len(ordered),
        "median_ms": timing.pick_percentile(ordered, 50),
        "percentile_ms": timing.pick_percentile(ordered, percentile),
        "mean_ms": float(ordered.mean()),
        "min_ms": float(ordered[0]),
        "max_ms": float(ordered[-1]),
        "throughput": 1000 * samples / max(duration_ms, 1e-6),
        "duration_ms": duration_ms,
    }


def find_median_interval(latencies: Array) -> tuple[float, float] | None:
    _, low, high = timing.estimate_median(latencies)
    return (low, high) if high < math.inf else None


def bin_latencies(latencies: Array) -> list[int]:
    latencies = latencies.astype(np.float64).clip(min=1e-6)
    edges = np.geomspace(latencies.min(), latencies.max() * (1 + 1e-9), _DISTRIBUTION_BINS + 1)
    return list(np.histogram(latencies, edges)[0].tolist())


def sum_up_pairs(own: Array, theirs: Array) -> dict[str, float]:
    ratio, low, high = timing.estimate_median(own / np.maximum(theirs, 1e-6))
    their_median = timing.pick_percentile(np.sort(theirs), 50)
    return {"ratio": ratio, "ratio_low": low, "ratio_high": high, "reference_median_ms": their_median}


def time_until_decided(
    own: timing.Measure, other: timing.Measure, warmup: int, length: timing.Length, max_ratio: float
) -> Array:
    """Return both sides' latencies. The length is a minimum: pairs are doubled while noise keeps the gate open."""
    pairs = np.array(timing.time_pairs(own, other, warmup, length))
    while True:
        found, count = sum_up_pairs(*pairs), pairs.shape[1]
        has_room = count < FEWEST_PAIRS or (count < _MOST_PAIRS and pairs.sum() < _MOST_MS_BEFORE_DOUBLING)
        if not (has_room and found["ratio_low"] <= max_ratio < found["ratio_high"]):
            return pairs
        more = FEWEST_PAIRS - count if count < FEWEST_PAIRS else min(count, _MOST_PAIRS - count)
        pairs = np.hstack([pairs, timing.time_pairs(own, other, 0, timing.Length(more))])


def doubt_unequal_timing(model: Side, reference: Side) -> Iterator[Notice]:
    if not reference.runtime.times_overhead or model.runtime.times_overhead:
        return
    if reference.plan.server:
        more, advice = "a request to a server", "make the server the model, or serve both"
    else:
        more = "starting a program"
        advice = "give it `options.resident`, or run it in an `environment` in place of a command"
    text = f"only the reference's time includes {more}, which flatters the ratio; {advice}"
    yield Notice(text, Code.UNEQUAL_TIMING)
