"""Tell a figure that has moved since a baseline from one that differs only as any two runs do."""

import math
from typing import NamedTuple

from orchestrator.records.results import RATES

_ROUNDING = 1e-4


class _Noise(NamedTuple):
    """A change counts only if it exceeds both of these."""

    share: float
    amount: float  # It is in milliseconds, or in MiB for memory.


# A median shrugs off a stall, and a tail or a mean doesn't.
_OF_TIMINGS = {
    "median_ms": _Noise(0.1, 0.01),
    "ratio": _Noise(0.05, 0),
    "percentile_ms": _Noise(0.25, 1),
    "peak_rss_mb": _Noise(0.05, 10),
    "growth_mb": _Noise(0.05, 10),
}
_OF_OTHER_TIMINGS = _Noise(0.2, 0.05)


def has_timing_moved(name: str, before: float, after: float) -> bool:
    noise = _OF_TIMINGS.get(name, _OF_OTHER_TIMINGS)
    if name in RATES:
        before, after = (1000 / rate if rate else math.inf for rate in (before, after))
    return _differ(before, after, max(noise.amount, noise.share * min(abs(before), abs(after))))


def has_figure_moved(before: float, after: float) -> bool:
    """Any change in a count matters. A cosine or an accuracy goes by its distance from 1, if that is nearer than 0."""
    if float(before).is_integer() and float(after).is_integer():
        return before != after
    return _differ(before, after, _ROUNDING * min(abs(before), abs(1 - before)))


def _differ(before: float, after: float, allowed: float) -> bool:
    if math.isfinite(before) and math.isfinite(after):
        return abs(after - before) > allowed
    return before != after and not (math.isnan(before) and math.isnan(after))
