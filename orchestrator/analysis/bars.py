"""For `calibrate`: the bars of checks that score a whole dataset, each a little short of what is reached now."""

import dataclasses
import decimal
from typing import Any, NamedTuple

from orchestrator import verdict
from orchestrator.checks.gating.gates import Gate
from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.common.errors import DataError
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.check_choice import match_outputs
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.checking.modes import load_mode
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.plan.keys import CheckSpec
from orchestrator.records.results import Check

POINTS_SPARED = 1
_POINTS_OF_A_REAL_LOSS = 5
Keys = dict[str, Any]


class Bars(NamedTuple):
    """For one check."""

    proposed: Keys
    if_lossy_on_purpose: Keys | None = None  # Where the model is far behind its reference, and fails the proposal.


def bars_for(run: CaseRun, specs: list[CheckSpec]) -> list[Bars]:
    """Of metrics, and of `top_k`."""
    if not specs:
        return []
    plans = [dataclasses.replace(run.plan, compare=[spec]) for spec in specs]
    of_the_model, of_the_reference = list(map(Checker, plans)), list(map(Checker, plans))
    for whole in run.run_batches():
        matches = match_outputs(specs, whole.actual, whole)
        for outputs, own, theirs in zip(matches, of_the_model, of_the_reference, strict=True):
            own.update(pairing := _narrowed(whole, outputs))
            if pairing.expected and pairing.expected.keys() >= set(own.covered):
                theirs.update(dataclasses.replace(pairing, actual=pairing.expected, also=None))
    return list(map(_bars, specs, of_the_model, of_the_reference))


def _narrowed(pairing: Pairing, outputs: list[str]) -> Pairing:
    """Or each checker would look through all outputs. With none, the error is to name those that there are."""
    if not outputs or pairing.passages:  # The views of an answer are read together.
        return pairing
    expected = pairing.expected and {name: pairing.expected[name] for name in outputs if name in pairing.expected}
    return dataclasses.replace(pairing, actual={name: pairing.actual[name] for name in outputs}, expected=expected)


def _bars(spec: CheckSpec, own: Checker, theirs: Checker) -> Bars:
    keys, kind, checks = spec.model_dump(exclude_unset=True), load_mode(spec), _scored(own)
    if not issubclass(kind, TaskMetric):
        reached = min(check.metrics.get("lower_bound", check.metrics["accuracy"]) for check in checks)
        return Bars(
            keys | {"min" if "min" in keys else "min_accuracy": max(int(100 * reached) - POINTS_SPARED, 0) / 100}
        )

    def gated_by(checks: list[Check]) -> Keys:
        return keys | {gate.key: _limit(gate, checks, kind) for gate in spec.options.stated}

    if any(check.metrics.get("drop", 0) > _POINTS_OF_A_REAL_LOSS * _point(check, kind) for check in checks):
        return Bars(gated_by(_scored(theirs)), gated_by(checks))
    return Bars(gated_by(checks))


def _scored(checker: Checker) -> list[Check]:
    checks = verdict.list_judged_checks(checker.finish())
    for check in checks:
        if not (check.passed or check.metrics):
            raise DataError(f"no bar would make it pass: {check.title}: {check.message}")
    return checks


def _point(check: Check, kind: type[TaskMetric[Any]]) -> float:
    """A hundredth of the metric's scale or, where it has none, of the first of these figures that isn't 0."""
    if kind.is_a_fraction:
        return 0.01
    stands_in = check.metrics.get("reference_value") == 0
    scales = ["value_of_zeros" if stands_in else "reference_value", "value"]
    return 0.01 * abs(next(filter(None, map(check.metrics.get, scales)), 0))


def _limit(gate: Gate, checks: list[Check], kind: type[TaskMetric[Any]]) -> float:
    sign, limits = -1 if gate.is_floor else 1, []
    for check in checks:
        names = gate.figure, f"{gate.figure}_bound", f"{gate.figure}_other_bound"
        reached = max(sign * check.metrics[name] for name in names if name in check.metrics)
        if gate.figure != "value":  # To be ahead of the reference today is luck, and no duty.
            reached = max(reached, sign * (gate.figure == "relative"))
        limits.append(reached + POINTS_SPARED * (0.01 if gate.figure == "relative" else _point(check, kind)))
    loosest = decimal.Context(prec=3, rounding=decimal.ROUND_CEILING).create_decimal(f"{max(limits):.12g}")
    return sign * float(loosest) + 0.0
