"""Could this case fail at all? Plants faults in its outputs, and sees which its checks let through."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from orchestrator import dtypes
from orchestrator.analysis.faults import FAULTS, GROSS, ONCE
from orchestrator.execution.job import Job
from orchestrator.execution.judge import Judge
from orchestrator.execution.pairing import Step
from orchestrator.execution.steps import Execution
from orchestrator.suite.case import CheckSpec

HANDLER = f"{__name__}:audit_case"


class Audit:
    """A judge for each fault, and one for the outputs as they are."""

    def __init__(self, specs: Sequence[CheckSpec] | None) -> None:
        self.honest = Judge(specs)
        self._judges = {name: Judge(specs) for name in FAULTS}
        self._changed: dict[str, set[str]] = {name: set() for name in FAULTS}
        self._random = np.random.default_rng(0)

    def update(self, step: Step) -> None:
        self.honest.update(step)
        # With no check at all, as in a bare benchmark, every output is there to be missed.
        outputs = self.honest.covered or list(step.actual)
        with np.errstate(all="ignore"):
            for fault, judge in self._judges.items():
                wanted = [name for name in outputs if fault not in ONCE or name not in self._changed[fault]]
                planted = {name: self._plant(fault, name, step.actual[name]) for name in wanted}
                judge.update(dataclasses.replace(step, actual=step.actual | planted))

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

    def findings(self) -> dict[str, Any]:
        """A fault is caught if it is caught in each output that it changed. One that changed nothing is neither."""
        caught, missed_in = [], {}
        for fault, judge in self._judges.items():
            checks = judge.results()
            slipped = sorted(self._changed[fault] - {check.output for check in checks if not check.passed})
            if slipped and (checks or fault != "nan"):  # NaN fails even a case that has no check.
                missed_in[fault] = slipped
            elif self._changed[fault]:
                caught.append(fault)
        return {"caught": caught, "missed": list(missed_in), "missed_in": missed_in, "unchecked": self.honest.uncovered}


def audit_case(job: Job) -> dict[str, Any] | None:
    audit = Audit(job.case.compare)
    for step in Execution(job).steps():
        job.enter("planting faults", "run")
        audit.update(step)
    if failed := [check for check in audit.honest.results() if not check.passed]:
        job.result.status = "failed"
        job.result.message = f"it fails with no fault planted, so catching one shows nothing: {failed[0].message}"
        return None
    return audit.findings()


def gross_misses(findings: dict[str, Any]) -> list[str]:
    return [fault for fault in findings["missed"] if fault in GROSS]
