"""For checks that score a whole dataset, `calibrate` proposes bars a little short of what is reached now."""

import dataclasses
import decimal
from typing import Any, NamedTuple

from orchestrator import verdict
from orchestrator.checks.gating.gates import Gate
from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.common.errors import DataError
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.check_run import CheckRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.checking.modes import load_mode
from orchestrator.execution.evaluation import evaluate
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.plan.keys import CheckSpec
from orchestrator.records.results import Check

POINTS_SPARED = 1
_POINTS_OF_A_REAL_LOSS = 5
Keys = dict[str, Any]


class Bars(NamedTuple):
    proposed: Keys
    if_lossy_on_purpose: Keys | None = None  # It is set if the model is far behind its reference.


def propose_bars(run: CaseRun, specs: list[CheckSpec]) -> list[Bars]:
    """Return bars for each of these checks, which are metrics or `top_k`."""
    if not specs:
        return []
    checker = Checker(dataclasses.replace(run.plan, compare=specs))
    twins: dict[CheckRun, CheckRun] = {}  # These score the reference's outputs.

    def score_reference(pairing: Pairing) -> None:
        as_reference = stand_in_for_model(pairing)
        for each in checker.runs:
            if not each.is_also and as_reference.actual.keys() >= set(each.outputs):
                twins[each] = twins.get(each) or each.start_twin()
                twins[each].update(as_reference)

    findings = evaluate(run, score_reference, checker=checker)
    verdict.list_judged_checks(findings)  # It raises what kept a check from being judged.
    _require_scores(findings.checks)
    own = [[each for each in checker.runs if each.spec is spec] for spec in specs]
    return [_propose(spec, runs, [twins[x] for x in runs if x in twins]) for spec, runs in zip(specs, own, strict=True)]


def stand_in_for_model(pairing: Pairing) -> Pairing:
    """Return the pairing as it would be if the model gave just what is expected."""
    return dataclasses.replace(pairing, actual=dict(pairing.expected or {}), also=None)


def _propose(spec: CheckSpec, own: list[CheckRun], theirs: list[CheckRun]) -> Bars:
    keys, kind, checks = spec.model_dump(exclude_unset=True), load_mode(spec), [x.conclude().result for x in own]
    if not issubclass(kind, TaskMetric):
        reached = min(check.metrics.get("lower_bound", check.metrics["accuracy"]) for check in checks)
        bar = max(int(100 * reached) - POINTS_SPARED, 0) / 100
        return Bars(keys | {"min" if "min" in keys else "min_accuracy": bar})

    def set_gates(checks: list[Check]) -> Keys:
        return keys | {gate.key: _propose_limit(gate, checks, kind) for gate in spec.options.stated}

    if any(check.metrics.get("drop", 0) > _POINTS_OF_A_REAL_LOSS * _measure_point(check, kind) for check in checks):
        return Bars(set_gates(_require_scores([x.conclude().result for x in theirs])), set_gates(checks))
    return Bars(set_gates(checks))


def _require_scores(checks: list[Check]) -> list[Check]:
    for check in checks:
        if not (check.passed or check.metrics):
            raise DataError(f"no bar would make it pass: {check.title}: {check.message}")
    return checks


def _measure_point(check: Check, kind: type[TaskMetric[Any]]) -> float:
    """Return a hundredth of the metric's scale or, where it has none, of the first of these figures that isn't 0."""
    if kind.is_a_fraction:
        return 0.01
    stands_in = check.metrics.get("reference_value") == 0
    scales = ["value_of_zeros" if stands_in else "reference_value", "value"]
    return 0.01 * abs(next(filter(None, map(check.metrics.get, scales)), 0))


def _propose_limit(gate: Gate, checks: list[Check], kind: type[TaskMetric[Any]]) -> float:
    sign, limits = -1 if gate.is_floor else 1, []
    for check in checks:
        names = gate.figure, f"{gate.figure}_bound", f"{gate.figure}_other_bound"
        reached = max(sign * check.metrics[name] for name in names if name in check.metrics)
        if gate.figure != "value":  # To be ahead of the reference today is luck, and no duty.
            reached = max(reached, sign * (gate.figure == "relative"))
        limits.append(reached + POINTS_SPARED * (0.01 if gate.figure == "relative" else _measure_point(check, kind)))
    loosest = decimal.Context(prec=3, rounding=decimal.ROUND_CEILING).create_decimal(f"{max(limits):.12g}")
    return sign * float(loosest) + 0.0
