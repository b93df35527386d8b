"""Would worthless outputs pass too? If all checks of an output let them, the model's pass says nothing of it."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from orchestrator.checks.gating.gates import Gates
from orchestrator.checks.metrics.rankings.candidates import SCORES
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import listing
from orchestrator.datasets.batches import Samples
from orchestrator.execution.checking.check_run import CheckRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.checking.constant_control import FEWEST_DIFFERENT, ConstantControl
from orchestrator.execution.checking.planting import PlantedRun, make_zeros, plant
from orchestrator.execution.outputs.pairing import Pairing

_ZEROS_PASS = "an all-zero output would have passed as well"
_CONSTANT_PASS = "a model that always gave the first sample's answer would have passed as well"
_LENGTHS_PASS = "scores that only count each choice's tokens would have passed as well"
_TOO_LOOSE = "tighten the limit, which `orchestrator calibrate` helps with"
_TOO_ALIKE = "check how the inputs are prepared, use more varied ones, or tighten the limit"
_TO_SEE_SCORES = "add a check of their values, such as `tolerance`"
_IF_MEANT = "check the inputs or, if that is meant, state it in `expected` or list the output under `unchecked`"
_OF_A_BLIND_GUESS = -10.0  # It is about the log-likelihood of one token in a usual vocabulary.


class _Weakness(NamedTuple):
    """All checks of one output let this control through."""

    text: str
    code: Code
    exact_in: list[CheckRun]  # The checks whose expected values are themselves just that.
    blames_reference: bool = False  # All gates go by a reference that does hardly better.


class Controls:
    """It follows a checker: give it each pairing after the checker has had it."""

    def __init__(self, checker: Checker) -> None:
        self._checker, self._plan = checker, checker.plan
        self._by_subject: dict[str, list[CheckRun]] | None = None
        self._zeros: PlantedRun | None = None
        self._constant: ConstantControl | None = None
        self._lengths: _LengthControl | None = None
        self._one_class: _OneClassControl | None = None

    def update(self, pairing: Pairing) -> None:
        if self._by_subject is None:
            self._start(pairing)
        if self._zeros and (outputs := self._zeros.open_outputs):
            self._zeros.update(pairing, {name: plant(pairing.actual[name], make_zeros) for name in outputs})
        if self._constant:
            self._constant.update(pairing)
        if self._lengths:
            self._lengths.update(pairing)
        if self._one_class:
            self._one_class.update(pairing.batch.samples)

    def _start(self, pairing: Pairing) -> None:
        groups, views = defaultdict(list), pairing.roles.views
        for run in self._checker.runs:
            names = {x for name in run.outputs for x in run.get_part(pairing).get_names(name) if x in pairing.actual}
            # The views of an answer are one output.
            for subject in {views[0] if name in views else name for name in names}:
                groups[subject].append(run)
        # An output that is compared with nothing is the user's own choice.
        self._by_subject = {x: runs for x, runs in groups.items() if any(run.mode.needs_expected for run in runs)}
        undecided = (runs for runs in self._by_subject.values() if not any(map(_has_rejected_zeros, runs)))
        if untried := dict.fromkeys(run for runs in undecided for run in runs if not run.mode.judges_zeros):
            self._zeros = PlantedRun(untried, has_one_batch=self._plan.dataset is None)
        if self._plan.dataset is None:
            return
        runs = list(dict.fromkeys(run for runs in self._by_subject.values() for run in runs))
        has_choices = pairing.batch.samples.choices is not None
        has_labels = any(x.mode.accepts_labels and pairing.get_samples(x.outputs[0]).labels is not None for x in runs)
        self._lengths = _LengthControl(runs, has_labels=has_labels) if has_choices else None
        if not has_labels:
            self._constant = ConstantControl(runs, pairing)
        elif self._plan.dataset.limit and not has_choices:  # Each choice is scored alone, so its place can't help.
            self._one_class = _OneClassControl(self._plan.dataset.limit)

    def find_doubts(self) -> Iterator[Notice]:
        """Call it after the checker's `finish`."""
        yield from self._one_class.find_doubts() if self._one_class else ()
        yield from self.map_doubts().values()

    def map_doubts(self) -> dict[str, Notice]:
        """Return the doubts about outputs, by the titles of their checks."""
        doubts = {}
        passing = [runs for runs in (self._by_subject or {}).values() if all(run.conclude().result for run in runs)]
        caught = self._zeros.finish() if self._zeros else set()
        weaknesses = [self._find_weakness(runs, caught) for runs in passing]
        # An output that fails shows as well as any that the case can tell wrong from right.
        has_a_sound_output = None in weaknesses or len(passing) < len(self._by_subject or ())
        for runs, weakness in zip(passing, weaknesses, strict=True):
            # Stored values state that just this is meant, which a reference's outputs don't.
            if weakness is None or any(run.is_also or not self._plan.reference for run in weakness.exact_in):
                continue
            has_overflowed = any(run.conclude().compared == "only nonfinite values" for run in weakness.exact_in)
            if weakness.exact_in and has_a_sound_output and not has_overflowed:
                continue
            choices = [run.conclude().is_own_choice for run in runs if not run.conclude().cannot_fail]
            is_about_a_limit = weakness.code == Code.ZEROS_PASS or not weakness.exact_in
            is_chosen = is_about_a_limit and not weakness.blames_reference and bool(choices) and all(choices)
            titles = listing(dict.fromkeys(run.conclude().result.title for run in runs), 4)
            doubts[titles] = Notice(f"{titles}: {weakness.text}", weakness.code, voids_a_pass=not is_chosen)
        return doubts

    def _find_weakness(self, runs: list[CheckRun], caught_zeros: set[str]) -> _Weakness | None:
        comparing = [run for run in runs if run.mode.needs_expected]
        if "values" not in (compared := {run.conclude().compared for run in comparing}):
            state = "empty" if compared == {"nothing"} else "infinite or NaN throughout"
            text = f"both sides are {state}, so no value was compared; {_IF_MEANT}"
            return _Weakness(text, Code.EMPTY_OUTPUT, comparing)
        if not any(_has_rejected_zeros(run) or caught_zeros.intersection(run.outputs) for run in runs):
            exact_in = [run for run in comparing if run.conclude().expects_zeros]
            why = next(filter(None, (run.conclude().why_zeros_pass for run in runs)), _TOO_LOOSE)
            why = f"the reference's holds no other number, so {_IF_MEANT}" if exact_in else why
            return _Weakness(f"{_ZEROS_PASS}; {why}", Code.ZEROS_PASS, exact_in)
        if self._constant and self._constant.passes(runs):
            exact_in = [run for run in comparing if run in self._constant.unchanged]
            why = f"the reference's never changes, so {_IF_MEANT}" if exact_in else _TOO_ALIKE
            return _Weakness(f"{_CONSTANT_PASS}; {why}", Code.CONSTANT_PASS, exact_in)
        if self._lengths and self._lengths.passes(runs):
            text = f"{_LENGTHS_PASS}; {_TO_SEE_SCORES}"
            return _Weakness(text, Code.CONSTANT_PASS, [], self._lengths.blames_reference(runs))
        return None


def _has_rejected_zeros(run: CheckRun) -> bool:
    """Tell whether it has come to its end, and worked that out by itself."""
    conclusion = run.conclusion
    if conclusion is None or conclusion.compared == "nothing":
        return False
    return run.mode.judges_zeros and not conclusion.zeros_would_pass


class _LengthControl:
    """It tries a decoder that ignores its input. That one's scores aren't constant, since choices differ in length."""

    def __init__(self, runs: list[CheckRun], *, has_labels: bool) -> None:
        self._runs, self._has_labels = [run for run in runs if list(run.outputs) == [SCORES]], has_labels
        self._planted, self._questions = PlantedRun(self._runs, has_one_batch=False), 0

    def update(self, pairing: Pairing) -> None:
        if self._planted.open_outputs and (choices := pairing.batch.samples.choices):
            likelihoods = _OF_A_BLIND_GUESS * np.array(choices.rows.scored_tokens)
            self._planted.update(pairing, {SCORES: choices.score_questions(likelihoods)})
            self._questions += pairing.batch.samples.rows

    def passes(self, runs: list[CheckRun]) -> bool:
        return self._questions >= FEWEST_DIFFERENT and set(runs) <= set(self._runs) and not self._planted.finish()

    def blames_reference(self, runs: list[CheckRun]) -> bool:
        """Tell whether all gates go by the reference. Without labels, even `min` only measures agreement with it."""
        options = [run.spec.options for run in runs]
        return not self._has_labels or all(isinstance(x, Gates) and x.only_compare_sides for x in options)


class _OneClassControl:
    """It notices a `limit` that leaves the labels with one class."""

    def __init__(self, limit: int) -> None:
        self._limit, self._rows = limit, 0
        self._classes: set[int] = set()

    def update(self, samples: Samples) -> None:
        labels = samples.labels
        if isinstance(labels, np.ndarray) and labels.dtype.kind in "iu" and labels.size == samples.rows:
            self._rows += samples.rows
            self._classes.update(labels.ravel().tolist() if len(self._classes) < 2 else ())

    def find_doubts(self) -> Iterator[Notice]:
        if len(self._classes) == 1 and self._rows >= max(self._limit, FEWEST_DIFFERENT):
            text = f"`limit` leaves only samples of class {min(self._classes)}, so one constant answer would pass"
            yield Notice(f"{text}; raise it, or mix the samples", Code.CONSTANT_PASS)
