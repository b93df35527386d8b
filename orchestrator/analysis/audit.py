"""`audit` plants faults in a case's outputs, and sees which of them its checks let through."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator import verdict
from orchestrator.analysis.faults import FAULTS, GROSS, ONCE
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.checking.trial import Trial, plant
from orchestrator.execution.evaluation import evaluate
from orchestrator.execution.job import Job
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.execution.work import Work
from orchestrator.plan.plans import Plan
from orchestrator.records.analyses import Audited
from orchestrator.records.results import Check


@dataclass
class AuditCase(Work[Audited | None]):
    def perform(self, job: Job) -> Audited | None:
        """Return None if the case fails with no fault planted."""
        found, job.findings.checks = audit_checks(CaseRun(job), job.plan)
        return found if all(job.findings.checks) else None


def audit_checks(run: CaseRun, plan: Plan, pairings: Iterable[Pairing] | None = None) -> tuple[Audited, list[Check]]:
    """Return what the plan's checks catch, and how they judge the outputs with no fault planted."""
    checker = Checker(plan)
    planter = _Planter(run.job, checker)
    honest = evaluate(run, planter.update, checker=checker, pairings=pairings)
    caught, missed_in = planter.finish()
    found = Audited(
        id=run.job.task.id, caught=caught, missed=list(missed_in), missed_in=missed_in, unchecked=honest.uncovered
    )
    return found, verdict.list_judged_checks(honest)


class _Planter:
    """It follows a checker, with a trial of the same checks for each fault."""

    def __init__(self, job: Job, checker: Checker) -> None:
        self._job, self._plan, self._honest = job, checker.plan, checker
        self._trials: dict[str, Trial] = {}
        self._changed: dict[str, set[str]] = {name: set() for name in FAULTS}
        self._random = np.random.default_rng(0)

    def update(self, pairing: Pairing) -> None:
        self._job.enter("planting faults", "run")
        if not self._trials:
            self._trials = {name: Trial(self._honest.runs, has_one_batch=self._plan.dataset is None) for name in FAULTS}
        with np.errstate(all="ignore"):
            for fault, trial in self._trials.items():
                # With no check at all, as in a bare benchmark, every output is there to be missed.
                outputs = trial.open_outputs if self._honest.runs else list(pairing.actual)
                wanted = [name for name in outputs if fault not in ONCE or name not in self._changed[fault]]
                trial.update(pairing, {name: self._plant_where_judged(fault, name, pairing) for name in wanted})

    def _plant_where_judged(self, fault: str, output: str, pairing: Pairing) -> Any:
        value, judged = pairing.actual[output], pairing.find_judged(output, self._plan)
        spoil = functools.partial(self._spoil, fault, output)
        if judged is None:
            return plant(value, spoil)
        faulty = value.copy()
        faulty[judged] = plant(value[judged], spoil)
        return faulty

    def _spoil(self, fault: str, output: str, tensor: Array) -> Array:
        if (faulty := FAULTS[fault](tensor, self._random)) is None:
            return tensor
        if not dtypes.are_identical(faulty, tensor):
            self._changed[fault].add(output)
        return faulty

    def finish(self) -> tuple[list[str], dict[str, list[str]]]:
        """Return the faults that were caught, and for each other one the outputs in which it was missed.

        A fault is caught if it is caught in each output that it changed. One that changed nothing is neither.
        """
        caught, missed_in = [], {}
        for fault, trial in self._trials.items():
            needs_no_check = fault == "nan" and not self._honest.runs  # NaN that no check covers fails any case.
            if not needs_no_check and (slipped := sorted(self._changed[fault] - trial.finish())):
                missed_in[fault] = slipped
            elif self._changed[fault]:
                caught.append(fault)
        return caught, missed_in


def list_gross_misses(found: Audited) -> list[str]:
    return [fault for fault in found.missed if fault in GROSS]
