"""From the statistics of all samples to a metric's figures, and whether its gates hold."""

import math
from collections import Counter
from typing import Any

import numpy as np

from orchestrator.comparators.base import Verdict
from orchestrator.errors import DataError
from orchestrator.metrics.base import TaskMetric
from orchestrator.metrics.bounds import Bound, bounds_of
from orchestrator.metrics.gates import Figure, Gate, figures_of
from orchestrator.wording import figure_beside, number, percent, plural

# How many samples have each pair of statistics: the model's, and the reference's or None.
Tally = Counter[tuple[Any, Any]]


@np.errstate(all="ignore")
def judge(metric: TaskMetric[Any], tally: Tally) -> Verdict:
    own, theirs = ([pair[side] for pair in tally] for side in (0, 1))
    counts, is_paired = np.array(list(tally.values()), np.float64), theirs[0] is not None
    value = _value_of(metric, own, counts, "these samples")
    reference = _value_of(metric, theirs, counts, "the reference's answers") if is_paired else None
    figures, gates = _figures(metric, value, reference), metric.options.stated
    for gate in gates:
        if gate.figure not in figures:
            why = "no value" if reference is None else f"the value {number(reference)}; use `max_drop`"
            raise DataError(f"`{gate.key}` has nothing to go by, since the reference has {why}")
    limits = [gate.limit for gate in gates if gate.figure == "value"]
    verdict = Verdict(True, {"value": value}, f"{figure_beside(value, *limits)} on {plural(tally.total(), 'sample')}")
    if reference is not None:
        verdict.metrics["reference_value"] = reference
        verdict.message += f", against the reference's {number(reference, 4)}"
    verdict.metrics |= {str(name): figure for name, figure in figures.items()} | {"samples": tally.total()}
    verdict.metrics |= metric.more_figures(own, counts)
    bounds = bounds_of(metric, own, theirs if is_paired else None, counts, figures) if metric.options.confidence else {}
    _add_bounds(verdict, bounds, gates)
    could_pass = all(gate.admits(figures[gate.figure]) for gate in gates)
    for gate in gates:
        _apply(gate, figures[gate.figure], bounds.get((gate.figure, gate.is_floor)), verdict)
    if could_pass and not verdict.passed:
        _say_what_would_decide(verdict, gates, bounds)
    if (worthless := metric.worthless()) is not None:
        of_nothing = _figures(metric, worthless, reference)
        verdict.zeros_would_pass = all(gate.admits(of_nothing[gate.figure]) for gate in gates)
    return verdict


def _value_of(metric: TaskMetric[Any], samples: list[Any], counts: Any, subject: str) -> float:
    value = float(metric.scorer(samples)(counts[:, None])[0])
    if not math.isfinite(value):
        raise DataError(f"the metric is undefined on {subject}: {metric.undefined_when}")
    return value


def _figures(metric: TaskMetric[Any], value: float, reference: float | None) -> dict[Figure, float]:
    theirs = None if reference is None else np.array(reference)
    figures = figures_of(np.array(value), theirs, higher_is_better=metric.higher_is_better)
    return {name: float(figure) for name, figure in figures.items() if not np.isnan(figure)}


def _add_bounds(verdict: Verdict, bounds: dict[tuple[Figure, bool], Bound], gates: list[Gate]) -> None:
    """The value's bound on its better side takes the usual name, unless a gate needs the one on its worse side."""
    on_both_sides = sum(gate.figure == "value" for gate in gates) == 2
    for (figure, _), bound in bounds.items():
        name = f"{figure}_bound"
        verdict.metrics["value_other_bound" if on_both_sides and name in verdict.metrics else name] = bound.value


def _apply(gate: Gate, figure: float, bound: Bound | None, verdict: Verdict) -> None:
    verdict.margins.append(margin := gate.margin(figure, bound.value if bound else None))
    verdict.passed &= margin.holds
    subject = "the value" if gate.figure == "value" else f"{gate.figure} {gate.show(figure)}"
    link = f"has the {percent(bound.confidence)} bound {gate.show(bound.value)}," if bound else "is"
    verdict.message += f"; {subject} {link} {gate.stance(margin.holds)}"


def _say_what_would_decide(verdict: Verdict, gates: list[Gate], bounds: dict[tuple[Figure, bool], Bound]) -> None:
    with_bounds = [(gate, bounds[gate.figure, gate.is_floor]) for gate in gates]
    needed = [bound.samples_needed(gate) for gate, bound in with_bounds if not gate.admits(bound.value)]
    verdict.message += "; these samples can't decide, and "
    if None in needed:
        verdict.message += "no number of them would, at this rate"
    else:
        verdict.metrics["samples_needed"] = most = max(filter(None, needed))
        verdict.message += f"about {most:,} would"
