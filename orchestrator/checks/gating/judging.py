"""Turn both sides' scores into figures, and tell whether the gates on them hold."""

import math
from typing import Any

import numpy as np

from orchestrator.checks.base import Verdict
from orchestrator.checks.gating.bounds import Bounds, ConfidenceBound, compute_bounds
from orchestrator.checks.gating.gates import Figure, Gate, compute_figures
from orchestrator.checks.gating.scoring import Scores, Scoring
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_number

_WORTHLESS_REFERENCE = (
    "its gates go by the reference, whose own answers are worthless; "
    "check the labels and the preprocessing, or add a gate on the value itself"
)
_NEARLY_WORTHLESS, _MOST_BY_LUCK = 0.1, 0.3  # These are shares of the way from a worthless value to the best.


@np.errstate(all="ignore")
def apply_gates(verdict: Verdict, scoring: Scoring[Any], scores: Scores, *, reference_guesses: bool) -> None:
    """Add the gates' figures, margins and words to a verdict that so far only gives the values."""
    figures, gates = _list_figures(scoring, scores.value, scores.reference), scoring.options.stated
    for gate in gates:
        if gate.figure not in figures:
            why = "no value"
            if scores.reference is not None:
                why = f"the value {format_number(scores.reference)}; use `max_drop`"
            raise DataError(f"`{gate.key}` has nothing to go by, since the reference has {why}")
    verdict.metrics |= {str(name): figure for name, figure in figures.items() if name != "value"}
    bounds = compute_bounds(scoring, scores, figures) if scoring.options.confidence else {}
    _add_bounds(verdict, bounds, gates, scoring.value_name)
    for gate in gates:
        _apply_gate(gate, figures[gate.figure], bounds.get((gate.figure, gate.is_floor)), verdict)
    if not verdict.passed and all(gate.admits(figures[gate.figure]) for gate in gates):
        _say_what_would_decide(verdict, gates, bounds)
    _try_worthless_answers(verdict, scoring, scores, reference_guesses)


def _list_figures(scoring: Scoring[Any], value: float, reference: float | None) -> dict[Figure, float]:
    theirs = None if reference is None else np.array(reference)
    figures = compute_figures(np.array(value), theirs, higher_is_better=scoring.higher_is_better)
    return {name: float(figure) for name, figure in figures.items() if not np.isnan(figure)}


def _add_bounds(verdict: Verdict, bounds: Bounds, gates: list[Gate], value: str) -> None:
    """Add the bounds. The value's better side takes the usual name, unless a gate needs the one on its worse side."""
    on_both_sides = sum(gate.figure == "value" for gate in gates) == 2
    for (figure, _), bound in bounds.items():
        name = f"{value if figure == 'value' else figure}_bound"
        verdict.metrics[f"{value}_other_bound" if on_both_sides and name in verdict.metrics else name] = bound.value


def _apply_gate(gate: Gate, figure: float, bound: ConfidenceBound | None, verdict: Verdict) -> None:
    verdict.margins.append(margin := gate.build_margin(figure, bound.value if bound else None))
    verdict.passed &= margin.holds
    verdict.message += f"; {gate.describe(margin, bound.confidence if bound else None)}"


def _say_what_would_decide(verdict: Verdict, gates: list[Gate], bounds: Bounds) -> None:
    with_bounds = [(gate, bounds[gate.figure, gate.is_floor]) for gate in gates]
    needed = [bound.forecast_samples(gate) for gate, bound in with_bounds if not gate.admits(bound.value)]
    verdict.message += "; so these samples can't decide"
    if None in needed:
        verdict.message += ", and at this rate more wouldn't either: improve the model, or ease the limit"
    else:
        verdict.metrics["samples_needed"] = most = max(filter(None, needed))
        verdict.message += f": use about {most:,}"


def _try_worthless_answers(verdict: Verdict, scoring: Scoring[Any], scores: Scores, guesses: bool) -> None:
    """Doubt gates that go by a useless reference. Any other limit is the user's own choice."""
    gates, worthless = scoring.options.stated, scoring.score_worthless()
    is_of_no_use, reference = guesses, scores.reference
    if worthless is not None:
        figures = _list_figures(scoring, worthless, reference)
        verdict.zeros_would_pass = all(gate.admits(figures[gate.figure]) for gate in gates)
        best = 0 if not scoring.higher_is_better else 1 if scoring.is_a_fraction else None
        lead, span = figures.get("drop", math.inf), 0 if best is None else abs(best - worthless)
        is_near = verdict.zeros_would_pass and lead <= _NEARLY_WORTHLESS * span
        may_be_luck = lead < min(scoring.estimate_luck(scores.own, scores.counts), _MOST_BY_LUCK * span)
        is_of_no_use |= (is_near or may_be_luck) and reference != best
    verdict.is_own_choice = not (is_of_no_use and scoring.options.only_compare_sides)
    if not verdict.is_own_choice:
        verdict.zeros_would_pass, verdict.why_zeros_pass = True, _WORTHLESS_REFERENCE
