"""`audit` plants faults in a case's outputs, and sees which of them its checks let through."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from orchestrator import verdict
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.checking.planting import PlantedRun, make_zeros, plant
from orchestrator.execution.evaluation import evaluate
from orchestrator.execution.job import Job
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.execution.sweeps.one_trial import narrowing_to_one_trial
from orchestrator.execution.work import Work
from orchestrator.plan.plans import Plan
from orchestrator.records.analyses import Audited
from orchestrator.records.results import Check

# A fault returns a changed copy of an output, or None where it makes no sense.
Spoiler = Callable[[Array, np.random.Generator], Array | None]
GROSS = ("zeros", "constant", "shuffled", "nan")


def _is_float(x: Array) -> bool:
    return dtypes.kind_of(x.dtype) in ("float", "complex")


def _make_constant(x: Array, _: np.random.Generator) -> Array:
    """Put a typical value everywhere, which is the constant that is hardest to catch."""
    ordered = np.sort(dtypes.widen(x), axis=None)
    return np.full(x.shape, ordered[len(ordered) // 2]).astype(x.dtype)


def _shuffle(x: Array, random: np.random.Generator) -> Array:
    """Move all elements along one cycle, so that none stays in its place."""
    order, flat = random.permutation(x.size), x.flatten()
    flat[order] = flat[np.roll(order, 1)]
    return flat.reshape(x.shape)


def _make_nan(x: Array, _: np.random.Generator) -> Array | None:
    """Put NaN everywhere, so that a `region` doesn't hide it by chance."""
    return np.full(x.shape, np.nan).astype(x.dtype) if _is_float(x) else None


def _scale(x: Array, _: np.random.Generator) -> Array | None:
    return np.asarray(dtypes.widen(x) * 1.01).astype(x.dtype) if _is_float(x) else None


def _change_one_element(x: Array, random: np.random.Generator) -> Array:
    """Give one element the value that is farthest from its own."""
    flat, at = x.flatten(), random.integers(x.size)
    if x.dtype == dtypes.TEXT:
        flat[at] += "?"
    else:
        wide = dtypes.widen(flat).astype(np.complex128 if x.dtype.kind == "c" else np.float64)
        flat[at] = flat[np.nan_to_num(np.abs(wide - wide[at])).argmax()]
    return flat.reshape(x.shape)


def _shift_one_row(x: Array, random: np.random.Generator) -> Array | None:
    if not x.ndim:
        return None
    rows = x.reshape(-1, x.shape[-1]).copy()
    at = random.integers(len(rows))
    rows[at] = np.roll(rows[at], 1)
    return rows.reshape(x.shape)


def _round_to_half(x: Array, _: np.random.Generator) -> Array | None:
    return x.astype(np.float16).astype(x.dtype) if x.dtype in (np.float32, np.float64) else None


FAULTS: dict[str, Spoiler] = {
    "zeros": lambda x, _: make_zeros(x),
    "constant": _make_constant,
    "shuffled": _shuffle,
    "nan": _make_nan,
    "scaled_1_percent": _scale,
    "one_element": _change_one_element,
    "shifted_row": _shift_one_row,
    "half_precision": _round_to_half,
}
ONCE = ("one_element", "shifted_row")  # These are planted in one batch of a dataset, not in each.


@dataclass
class AuditCase(Work[Audited | None]):
    def perform(self, job: Job) -> Audited | None:
        """Return None if the case fails with no fault planted."""
        with narrowing_to_one_trial(run := CaseRun(job)):
            found, job.findings.checks = audit_checks(run, job.plan)
        return found if all(job.findings.checks) else None


def audit_checks(run: CaseRun, plan: Plan, pairings: Iterable[Pairing] | None = None) -> tuple[Audited, list[Check]]:
    """Return what the plan's checks catch, and how they judge the outputs with no fault planted."""
    checker = Checker(plan)
    planter = _Planter(run.job, checker)
    honest = evaluate(run, planter.update, checker=checker, pairings=pairings)
    caught, missed_in = planter.finish()
    case_id = run.job.task.id
    found = Audited(id=case_id, caught=caught, missed=list(missed_in), missed_in=missed_in, unchecked=honest.uncovered)
    return found, verdict.list_judged_checks(honest)


class _Planter:
    """It follows a checker, with a planted run of the same checks for each fault."""

    def __init__(self, job: Job, checker: Checker) -> None:
        self._job, self._plan, self._honest = job, checker.plan, checker
        self._planted: dict[str, PlantedRun] = {}
        self._changed: dict[str, set[str]] = {name: set() for name in FAULTS}
        self._random = np.random.default_rng(0)

    def update(self, pairing: Pairing) -> None:
        self._job.enter("planting faults", "run")
        if not self._planted:
            self._planted = {
                name: PlantedRun(self._honest.runs, has_one_batch=self._plan.dataset is None) for name in FAULTS
            }
        with np.errstate(all="ignore"):
            for fault, planted in self._planted.items():
                # With no check at all, as in a bare benchmark, every output is there to be missed.
                outputs = planted.open_outputs if self._honest.runs else list(pairing.actual)
                wanted = [name for name in outputs if fault not in ONCE or name not in self._changed[fault]]
                planted.update(pairing, {name: self._plant_where_judged(fault, name, pairing) for name in wanted})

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
        for fault, planted in self._planted.items():
            needs_no_check = fault == "nan" and not self._honest.runs  # NaN that no check covers fails any case.
            if not needs_no_check and (slipped := sorted(self._changed[fault] - planted.finish())):
                missed_in[fault] = slipped
            elif self._changed[fault]:
                caught.append(fault)
        return caught, missed_in


def list_gross_misses(found: Audited) -> list[str]:
    return [fault for fault in found.missed if fault in GROSS]
