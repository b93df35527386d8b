"""Say what is known of a figure: which way is worse, and whether it is a measurement with noise."""

from collections.abc import Mapping
from typing import NamedTuple

from orchestrator.checks.base import COMPARATORS
from orchestrator.records.results import Direction

_HIGHER_TIMINGS = frozenset({"throughput", "tokens_per_second"})
_NO_SPEEDS = frozenset({"ratio", "peak_rss_mb", "growth_mb"})
# In milliseconds, or MiB for memory. A median shrugs off a stall; a tail, a mean and a single loading don't.
_JITTERS = {"median_ms": 0.01, "ratio": 0.0, "peak_rss_mb": 0.0, "growth_mb": 10.0, "load_ms": 500.0}
_JITTER_OF_OTHERS = 20.0
# These serve a user's mode that declares no directions.
_ENDINGS: dict[Direction, tuple[str, ...]] = {
    "higher": ("accuracy", "score", "similarity"),
    "lower": ("error", "loss", "distance"),
}


class FigureKind(NamedTuple):
    higher_is_better: bool | None
    is_timing: bool = False
    is_known: bool = True  # If not, only its author can tell its direction, so any change counts as worse.
    is_growth: bool = False
    is_a_speed: bool = False  # It moves with the machine's own.
    jitter: float = 0.0  # What chance may add to one run's timing, however small that is.


def classify_timing(figure: str) -> FigureKind:
    name = figure.rpartition(": ")[2]  # A group's has its shapes in front.
    return FigureKind(
        name in _HIGHER_TIMINGS,
        is_timing=True,
        is_growth=name == "growth_mb",
        is_a_speed=name not in _NO_SPEEDS,
        jitter=_JITTERS.get(name, _JITTER_OF_OTHERS),
    )


def classify_metric(title: str, name: str, stored: Mapping[str, Direction]) -> FigureKind:
    """Classify a check's figure. `stored` holds the directions that the run itself gives."""
    mode = title.partition(" ")[0]
    direction = stored.get(name) or (COMPARATORS[mode].get_direction(name) if mode in COMPARATORS.names() else None)
    direction = direction or next((way for way, endings in _ENDINGS.items() if name.endswith(endings)), None)
    return FigureKind(None if direction in (None, "neither") else direction == "higher", is_known=direction is not None)
