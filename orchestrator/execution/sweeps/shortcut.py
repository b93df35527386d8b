"""Most trials plainly pass, and a small kernel takes far less time than a batch's usual way from its data to a verdict.

So where nothing lies between the data and the two sides, they are called directly, and each mode only screens their
outputs. A trial that doesn't plainly pass goes the usual way, with the model's outputs from here.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from orchestrator.checks.base import Comparator
from orchestrator.common.dtypes import Values
from orchestrator.execution.answering.one_call import OneCall
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.batches.trial_inputs import TrialInputs
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.check_run import CheckRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.on_host.placed_call import Guarding, is_a_tensor
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.execution.sides.side import Side
from orchestrator.records.sweeps import Trial


class _Screen(NamedTuple):
    mode: Comparator
    names: tuple[str, str]  # These are the output's on the two sides, in either order.


class Shortcut:
    @classmethod
    def find(cls, run: CaseRun, inputs: TrialInputs, pairing: Pairing, checker: Checker) -> "Shortcut | None":
        """Return one if this trial, which has passed, shows that the case is plain enough."""
        plan, batch = run.plan, pairing.batch.for_model
        has_hooks = plan.preprocess or any(x.preprocess or x.pool or x.postprocess or x.feed for x in plan.sides)
        if has_hooks or plan.rename or not all(type(each) is OneCall for each in (run.model, run.reference)):
            return None
        is_covered = {name for each in checker.runs for name in each.outputs} == pairing.actual.keys()
        if not (
            is_covered and all(map(_can_screen, checker.runs)) and all(_takes_as_it_is(x, batch) for x in run.sides)
        ):
            return None
        screens = [(each.mode(each.spec.options), pairing.get_names(each.outputs[0])) for each in checker.runs]
        return cls(run, inputs, [_Screen(mode, names) for mode, names in screens if isinstance(mode, Comparator)])

    def __init__(self, run: CaseRun, inputs: TrialInputs, screens: list[_Screen]) -> None:
        self._inputs, self._screens = inputs, screens
        self._model, self._reference = run.sides
        self._in_float64 = run.in_float64.side if run.in_float64 else None
        self._declared = [info for side in run.sides for info in side.feed.inputs or () if info.shape is not None]
        self._screened = {name for screen in screens for name in screen.names}
        self._is_unchecked = run.plan.leaves_unchecked
        self._closest = [-1.0] * len(screens)

    def call_model(self, trial: Trial, inputs: Values) -> Values | None:
        """Return None if a side has fixed one of the trial's sizes, which the usual way explains."""
        if self._declared and not all(
            info.accepts(inputs[info.name]) for info in self._declared if info.name in inputs
        ):
            return None
        return self._model.infer(inputs, trial.layouts, self._inputs.choose_guarding(trial))

    def plainly_passes(self, trial: Trial, inputs: Values, outputs: Values) -> bool:
        """A trial that comes closer to a limit than any before is no plain pass, since its figures are reported."""
        if self._model.damage:
            return False
        job, in_float64 = self._model.job, self._in_float64
        truth: Values = {}

        def find_truth(name: str) -> Any:
            if in_float64 and not truth:
                in_float64.reset()
                truth.update(_call(in_float64, inputs, None))
                job.enter("comparing", "run")
            return truth.get(name)

        try:
            expected = _call(self._reference, inputs, self._inputs.choose_guarding(trial))
            job.enter("comparing", "run")
            if not all(name in self._screened or self._is_unchecked(name) for name in (*outputs, *expected)):
                return False
            shares = [_measure_share(screen, outputs, expected, find_truth) for screen in self._screens]
        except Exception:
            if not self._reference.host.is_alive:
                raise
            return False
        if all(share <= closest for share, closest in zip(shares, self._closest, strict=True)):
            return True
        self._closest = [max(x, share) if share < 1 else x for share, x in zip(shares, self._closest, strict=True)]
        return False


def _call(side: Side, inputs: Values, guarding: Guarding | None) -> Values:
    return side.infer({name: value.copy() for name, value in inputs.items()}, {}, guarding)


@np.errstate(all="ignore")
def _measure_share(screen: _Screen, outputs: Values, expected: Values, find_truth: Callable[[str], Any]) -> float:
    first, second = screen.names
    own, theirs = (first, second) if first in outputs and second in expected else (second, first)
    actual, wanted = outputs.get(own), expected.get(theirs)
    if not (isinstance(actual, np.ndarray) and isinstance(wanted, np.ndarray) and actual.size):
        return math.inf
    if actual.shape != wanted.shape or actual.dtype != wanted.dtype:
        return math.inf
    return screen.mode.screen(actual, wanted, lambda: find_truth(theirs))


def _can_screen(run: CheckRun) -> bool:
    is_whole = run.spec.region is None and run.spec.left_out.mask is None and not run.is_also
    return is_whole and issubclass(run.mode, Comparator) and run.mode.screen is not Comparator.screen


def _takes_as_it_is(side: Side, batch: SideBatch) -> bool:
    fed, given = side.adapt(batch), batch.inputs
    if fed.keys() != given.keys() or side.feed.fixed_length or not all(map(is_a_tensor, given.values())):
        return False
    is_same = ((x.dtype, x.shape) == (given[name].dtype, given[name].shape) for name, x in fed.items())
    return all(is_same) and all(layout in side.layouts or side.is_reference for layout in batch.form.layouts.values())
