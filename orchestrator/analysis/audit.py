"""Could this case fail at all? Plants faults in its outputs, and sees which its checks let through."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from orchestrator import dtypes, verdict
from orchestrator.analysis.faults import FAULTS, GROSS, ONCE
from orchestrator.analysis_records import Audited
from orchestrator.errors import DataError
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checker import Checker
from orchestrator.execution.job import Job
from orchestrator.execution.pairing import Pairing
from orchestrator.plan.plans import Plan
from orchestrator.results import Check

HANDLER = f"{__name__}:audit_case"


class Audit:
    """A checker for each fault, and one for the outputs as they are."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self.honest = plan, Checker(plan)
        self._checkers = {name: Checker(plan) for name in FAULTS}
        self._changed: dict[str, set[str]] = {name: set() for name in FAULTS}
        self._random = np.random.default_rng(0)

    def update(self, pairing: Pairing) -> None:
        is_last = self._plan.dataset is None
        self.honest.update(pairing, is_last=is_last)
        # With no check at all, as in a bare benchmark, every output is there to be missed.
        outputs = self.honest.covered or list(pairing.actual)
        with np.errstate(all="ignore"):
            for fault, checker in self._checkers.items():
                wanted = [name for name in outputs if fault not in ONCE or name not in self._changed[fault]]
                planted = {name: self._plant_where_judged(fault, name, pairing) for name in wanted}
                with contextlib.suppress(DataError):  # The fault left nothing to judge, which is no pass either.
                    checker.update(dataclasses.replace(pairing, actual=pairing.actual | planted), is_last=is_last)

    def _plant_where_judged(self, fault: str, output: str, pairing: Pairing) -> Any:
        value, judged = pairing.actual[output], pairing.judged(output, self._plan)
        if judged is None:
            return self._plant(fault, output, value)
        faulty = value.copy()
        faulty[judged] = self._plant(fault, output, value[judged])
        return faulty

    def _plant(self, fault: str, output: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._plant(fault, output, item) for item in value]
        if isinstance(value, dict):
            return {key: self._plant(fault, output, item) for key, item in value.items()}
        faulty = FAULTS[fault](value, self._random) if value is not None and value.size else None
        if faulty is None:
            return value
        if not np.array_equal(dtypes.widen(faulty), dtypes.widen(value), equal_nan=value.dtype != dtypes.TEXT):
            self._changed[fault].add(output)
        return faulty

    def finish(self, case_id: str) -> tuple[Audited, list[Check]]:
        """With the checks of the outputs as they are.

        A fault is caught if it is caught in each output that it changed. One that changed nothing is neither.
        """
        caught, missed_in = [], {}
        for fault, checker in self._checkers.items():
            checks = verdict.all_checks(checker.finish())
            failed = checker.outputs_behind(check for check in checks if not check.passed)
            if slipped := sorted(self._changed[fault] - failed):
                missed_in[fault] = slipped
            elif self._changed[fault]:
                caught.append(fault)
        honest = self.honest.finish()
        found = Audited(
            id=case_id, caught=caught, missed=list(missed_in), missed_in=missed_in, unchecked=honest.uncovered
        )
        return found, verdict.judged_checks(honest)


def audit_case(job: Job) -> Audited | None:
    """None if the case fails as it is."""
    audit = Audit(job.plan)
    for pairing in CaseRun(job).pairings():
        job.enter("planting faults", "run")
        audit.update(pairing)
    found, job.findings.checks = audit.finish(job.task.id)
    return found if all(job.findings.checks) else None


def gross_misses(found: Audited) -> list[str]:
    return [fault for fault in found.missed if fault in GROSS]
