"""Could this case fail at all? Plants faults in its outputs, and sees which its checks let through."""

import functools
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
from orchestrator.execution.job import Job
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.execution.work import Work
from orchestrator.plan.plans import Plan
from orchestrator.records.analyses import Audited
from orchestrator.records.results import Check


class Audit:
    """A checker for the outputs as they are, and a trial for each fault."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._honest = plan, Checker(plan)
        self._trials: dict[str, Trial] = {}
        self._changed: dict[str, set[str]] = {name: set() for name in FAULTS}
        self._random = np.random.default_rng(0)

    def update(self, pairing: Pairing) -> None:
        self._honest.update(pairing)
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

    def finish(self, case_id: str) -> tuple[Audited, list[Check]]:
        """With the checks of the outputs as they are.

        A fault is caught if it is caught in each output that it changed. One that changed nothing is neither.
        """
        caught, missed_in = [], {}
        for fault, trial in self._trials.items():
            needs_no_check = fault == "nan" and not self._honest.runs  # NaN that no check covers fails any case.
            if not needs_no_check and (slipped := sorted(self._changed[fault] - trial.finish())):
                missed_in[fault] = slipped
            elif self._changed[fault]:
                caught.append(fault)
        honest = self._honest.finish()
        found = Audited(
            id=case_id, caught=caught, missed=list(missed_in), missed_in=missed_in, unchecked=honest.uncovered
        )
        return found, verdict.list_judged_checks(honest)


@dataclass
class AuditCase(Work[Audited | None]):
    def perform(self, job: Job) -> Audited | None:
        """Return None if the case fails with no fault planted."""
        audit = Audit(job.plan)
        for pairing in CaseRun(job).run_batches():
            job.enter("planting faults", "run")
            audit.update(pairing)
        found, job.findings.checks = audit.finish(job.task.id)
        return found if all(job.findings.checks) else None


def gross_misses(found: Audited) -> list[str]:
    return [fault for fault in found.missed if fault in GROSS]
