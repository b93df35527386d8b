"""What is known of a figure from its name: which way is worse, and whether it is a measurement with noise."""

from typing import NamedTuple

from orchestrator.comparators.base import COMPARATORS
from orchestrator.metrics.base import TaskMetric

_HIGHER_TIMINGS = frozenset({"throughput", "tokens_per_second"})
_NO_SPEEDS = frozenset({"ratio", "peak_rss_mb", "growth_mb"})
# In milliseconds, or MiB for memory. A median shrugs off a stall; a tail, a mean and a single loading don't.
_JITTERS = {"median_ms": 0.01, "ratio": 0.0, "peak_rss_mb": 0.0, "growth_mb": 10.0, "load_ms": 500.0}
_JITTER_OF_OTHERS = 20.0
_HIGHER = frozenset(
    {"correct", "relative", "lower_bound", "cosine", "mean_cosine", "db", "top1_agreement"}
    | {"map50", "map75", "same", "mean_prefix"}
)
_LOWER = frozenset({"mismatches", "max_ulp", "kl", "mean_kl", "p99_kl", "mean_kl_bound", "drop", "drop_bound"})
# These serve users' modes too.
_HIGHER_ENDINGS, _LOWER_ENDINGS = ("accuracy", "score", "similarity"), ("error", "loss", "distance")
_AS_THE_METRIC = frozenset({"value", "value_bound", "value_other_bound", "relative", "relative_bound"})
# Sizes, and what tells of the reference or of a limit.
_NEITHER = frozenset(
    {"compared", "rows", "samples", "tokens", "samples_needed", "min", "max", "tied", "near_ties", "lost", "gained"}
    | {"reference_value", "reference_correct", "value_of_zeros", "bound_used", "passing_atol"}
)


class Kind(NamedTuple):
    higher_is_better: bool | None
    is_timing: bool = False
    is_known: bool = True  # If not, it may well have a direction, but only its author can tell.
    is_growth: bool = False
    is_a_speed: bool = False  # It moves with the machine's own.
    jitter: float = 0.0  # What chance may add to one run's timing, however small that is.


def kind_of_timing(figure: str) -> Kind:
    name = figure.rpartition(": ")[2]  # A group's has its shapes in front.
    return Kind(
        name in _HIGHER_TIMINGS,
        is_timing=True,
        is_growth=name == "growth_mb",
        is_a_speed=name not in _NO_SPEEDS,
        jitter=_JITTERS.get(name, _JITTER_OF_OTHERS),
    )


def kind_of_metric(title: str, name: str, higher_is_better: bool | None) -> Kind:
    """`higher_is_better` is what the check said of its `value`, if anything."""
    if name in _AS_THE_METRIC:
        direction = _of_the_mode(title.partition(" ")[0]) if higher_is_better is None else higher_is_better
        if direction is not None:
            return Kind(direction)
    if name in _HIGHER or name.endswith(_HIGHER_ENDINGS):
        return Kind(True)
    if name in _LOWER or name.endswith(_LOWER_ENDINGS):
        return Kind(False)
    return Kind(None, is_known=name in _NEITHER)


def _of_the_mode(name: str) -> bool | None:
    mode = COMPARATORS[name] if name in COMPARATORS.names() else None
    return mode.higher_is_better if mode and issubclass(mode, TaskMetric) else None
