"""Runs one trial of a sweep, and judges it by itself with the case's checks."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from orchestrator import verdict
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Values
from orchestrator.common.errors import CaseError, DataError, StaleWorkerError
from orchestrator.common.notices import Code, Notice
from orchestrator.execution.batches.reading import BatchReader
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.checking.controls import Controls
from orchestrator.execution.evaluation import evaluate
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.execution.rounded_pass import RoundedPass
from orchestrator.execution.sweeps.shortcut import Shortcut
from orchestrator.records.findings import Findings
from orchestrator.records.sweeps import Trial

_ALWAYS_THE_USUAL_WAY = 4  # The first trials hold the largest, whose figures and outputs are wanted.


class Ending(IntEnum):
    """This is how a trial ended. Of those from `FAILED` on, each outranks the ones before it."""

    PASSED = 1
    LEFT_OUT = 2
    UNTRIED = 3  # There was no time left.
    FAILED = 4
    RAISED = 5
    FATAL = 6  # It ended its worker, or hung.


@dataclass(slots=True)
class Judged:
    ending: Ending
    findings: Findings | None = None  # A plain pass has none.
    pairing: Pairing | None = None
    error: BaseException | None = None


_PLAIN_PASS, _LEFT_OUT = Judged(Ending.PASSED), Judged(Ending.LEFT_OUT)


class TrialJudge:
    def __init__(self, run: CaseRun, reader: BatchReader) -> None:
        self._run, self._reader, self._job, self._inputs = run, reader, run.job, reader.trial_inputs
        assert run.model is not None
        self._model = run.model.side
        self._rounded = RoundedPass(run, run.model) if self._model.runtime.widens_float16 else None
        self._has_state = run.reference is None or self._model.plan.state == "reset"
        self._can_reset = any(side.runtime.can_reset for side in run.sides)
        self._shortcut: Shortcut | None = None
        self._has_looked_for_shortcut = self._rounded is not None
        # Worthless outputs would have passed every trial so far in these outputs. It is None before any pass.
        self._doubts: dict[str, Notice] | None = None

    def judge(self, trial: Trial) -> Judged:
        job, outputs = self._job, None
        self._model.damage.clear()
        try:
            inputs = self._inputs.make(trial)
            if self._shortcut and self._doubts == {} and trial.draw >= _ALWAYS_THE_USUAL_WAY:
                if self._can_reset:
                    self._start_afresh()
                outputs = self._shortcut.call_model(trial, inputs)
                if outputs is not None and self._shortcut.plainly_passes(trial, inputs, outputs):
                    return _PLAIN_PASS
            with job.setting_findings_aside() as found:
                return self._judge_the_usual_way(trial, inputs, outputs, found)
        except BaseException as error:  # This catches SystemExit too.
            return self._judge_exception(trial, error)

    def _start_afresh(self) -> None:
        """The model keeps what it holds, so that a stale cache shows, unless it is meant to have state."""
        model, reference = self._run.model, self._run.reference
        assert model is not None
        self._has_state |= reference is not None and reference.side.carries_state
        if reference:
            reference.reset()
        if self._has_state:
            model.reset()

    def _prepare(self, trial: Trial, inputs: Values) -> CaseBatch:
        self._start_afresh()
        self._job.enter("reading data", "data")
        (batch,) = self._run.intake.prepare([self._reader.build_trial(trial, inputs)])
        return batch

    def _judge_the_usual_way(self, trial: Trial, inputs: Values, outputs: Values | None, found: Findings) -> Judged:
        run = self._run
        pairing = run.run_batch(self._prepare(trial, inputs), timed=outputs)
        if not self._model.damage and self._is_beyond_reference(trial, pairing, found):
            return _LEFT_OUT
        checker = Checker(run.plan, found)
        controls = Controls(checker) if self._doubts != {} else None
        observers = [each.update for each in (controls, self._rounded) if each]
        evaluate(run, *observers, checker=checker, pairings=[pairing])
        weighed = verdict.weigh(found)
        if weighed.status == "error":
            raise DataError(weighed.message)
        if weighed.status == "failed":
            return Judged(Ending.FAILED, found, pairing)
        if controls:
            doubts = controls.map_doubts()
            self._doubts = doubts if self._doubts is None else {x: doubts[x] for x in self._doubts if x in doubts}
        if not self._has_looked_for_shortcut:
            self._has_looked_for_shortcut = True
            self._shortcut = Shortcut.find(run, self._inputs, pairing, checker)
        return Judged(Ending.PASSED, found, pairing)

    def write_error_reports(self, pairing: Pairing) -> None:
        """Judge a failure's outputs once more, this time with a folder for the files that checks leave."""
        task = self._job.task
        if task.artefacts:
            checker = Checker(self._run.plan, folder=task.artefacts, all_mismatches=task.all_mismatches)
            evaluate(self._run, checker=checker, pairings=[pairing])

    def _is_beyond_reference(self, trial: Trial, pairing: Pairing, found: Findings) -> bool:
        """Tell whether the reference gave NaN, or overflowed. An infinity that is the right answer doesn't count."""
        if any(nan.is_the_references and verdict.is_fatal(nan) for nan in found.nans):
            return True
        for name, own in (pairing.expected or {}).items() if self._run.reference else ():
            if not (isinstance(own, np.ndarray) and dtypes.kind_of(own.dtype) in ("float", "complex")):
                continue
            if (finite := np.isfinite(own)).all() or not (lost := self._find_judged(name, pairing, ~finite)).any():
                continue
            if np.isnan(own[lost]).any() and not self._run.plan.lets_nan_match(*pairing.get_names(name)):
                return True
            truth = pairing.reruns.truth.get(name) if pairing.reruns else None
            if getattr(truth, "shape", None) == own.shape and np.isfinite(np.asarray(truth)[lost]).any():
                return True
            if truth is None and trial.is_varied and np.isposinf(dtypes.widen(own[lost]).real).any():
                return True
        return False

    def _find_judged(self, name: str, pairing: Pairing, marked: dtypes.Array) -> dtypes.Array:
        judged = pairing.find_judged(name, self._run.plan)
        if judged is None:
            return np.asarray(marked)
        return np.asarray(marked & judged.reshape(judged.shape + (1,) * (marked.ndim - judged.ndim)))

    def _judge_exception(self, trial: Trial, error: BaseException) -> Judged:
        job = self._job
        fault, role = job.blame(error), job.role
        spoils_worker = fault.breaks_a_worker or fault.reason == "timeout" or job.task.may_have_broken_a_device(fault)
        if spoils_worker or isinstance(error, StaleWorkerError) or not all(x.host.is_alive for x in self._run.sides):
            raise error
        for side in self._run.sides:  # A program that has died starts again.
            with contextlib.suppress(CaseError):
                side.runtime.rest()
        may_be_left_out = trial.is_varied and fault.reason == "run" and role is not None
        if may_be_left_out and (role == "reference" or self._is_left_out_anyway(trial)):
            return _LEFT_OUT
        return Judged(Ending.RAISED, Findings(fault=fault), error=error)

    def _is_left_out_anyway(self, trial: Trial) -> bool:
        """Tell whether the reference can't do a trial on which the model has raised."""
        if (reference := self._run.reference) is None:
            return False
        with self._job.setting_findings_aside():
            try:
                return dtypes.holds_nan(reference.answer(self._prepare(trial, self._inputs.make(trial))).own)
            except Exception as error:
                return not isinstance(error, CaseError) or error.reason == "run"

    def list_notices(self, *, has_passed: bool) -> list[Notice]:
        """List what only all trials together show."""
        doubts = (self._doubts or {}).values() if has_passed else ()
        return [
            *(each.about("in every trial") for each in doubts),
            *(self._rounded.find_notices() if self._rounded else ()),
            *self._doubt_inputs_in_place(),
            *self._run.list_last_notices(self._reader),
        ]

    def _doubt_inputs_in_place(self) -> Iterator[Notice]:
        """An input that the reference changes is a result, and only outputs are judged."""
        if self._run.reference is None:
            return
        model, reference = self._model, self._run.reference.side
        own, theirs = (side.feed.map_sources(self._inputs.names) for side in (model, reference))
        unreturned = {own.get(name, name) for name in model.unreturned_inputs}
        for name in sorted(unreturned & {theirs.get(name, name) for name in reference.changed_inputs}):
            text = f"the reference changes {name!r}, but what the model leaves there is none of its outputs"
            yield Notice(f"{text}, so nothing judges it; have both sides return it", Code.UNCOVERED_OUTPUT)
