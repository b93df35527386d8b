"""Runs a sweep from its first trial to its smallest failure.

Each trial is a step in the job's journal. After one that ends the worker, a new worker starts the search again, and
reads there how the earlier steps ended. So the search must depend on nothing but those endings.

A fork for each trial would be simpler, but doesn't work with threads, devices or far ends.
"""

import math
import time

from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import listing
from orchestrator.execution.batches.trial_inputs import TrialInputs
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.sweeps.footprint import Footprint
from orchestrator.execution.sweeps.judging import Ending, Judged, TrialJudge
from orchestrator.execution.sweeps.reproducer import write_inputs, write_suite
from orchestrator.execution.sweeps.schedule import Schedule, Space
from orchestrator.execution.sweeps.shrinking import Shrinker
from orchestrator.execution.sweeps.tally import MOST_FAILURES, Tally, list_plotted_sizes
from orchestrator.execution.sweeps.traits import describe_shared
from orchestrator.plan.sweep_keys import SweepSpec
from orchestrator.records.sweeps import VALUE_FAMILIES, Sweep, Trial
from orchestrator.system.housekeeping import log_foreign_traceback

# A failure that is found must not be lost to the `timeout`, so the search ends after these shares of that.
_FOR_DRAWING, _FOR_SHRINKING = 0.4, 0.75
_MOST_SHRINKING_SECONDS, _MOST_SHRINKING_STEPS = 60, 200_000


class _OutOfBudgetError(Exception):
    """The search has taken as long as it may."""


class Search:
    def __init__(self, run: CaseRun, spec: SweepSpec) -> None:
        self._run, self._job, self._spec, self._started = run, run.job, spec, time.monotonic()
        reader = run.open_reader()
        self._inputs, self._judge, self._tally = reader.trial_inputs, TrialJudge(run, reader), Tally()
        self._space = _map_space(run, spec, self._inputs)
        self._deadline = math.inf
        self._worst: tuple[Trial, Judged] | None = None
        self._shrunk: list[Trial] = []
        self._remarks: list[str] = []

    def find_smallest(self) -> Trial | None:
        """Run the sweep, and return its smallest failing trial if it has one."""
        self._run_drawn_trials()
        if self._worst and not self._spec.only:
            self._shrink(self._worst[0])
        return self._worst and self._worst[0]

    def find_largest_pass(self) -> Trial | None:
        return max(self._tally.passing, key=lambda trial: math.prod(trial.sizes.values()), default=None)

    def _take_step(self, trial: Trial) -> Judged:
        journal = self._job.journal
        if (recalled := journal.begin_step()) is not None:
            judged = Judged(Ending.FATAL if recalled == journal.UNFINISHED else Ending(recalled))
        else:
            judged = self._judge.judge(trial) if time.monotonic() < self._deadline else Judged(Ending.UNTRIED)
        journal.end_step(judged.ending)
        if judged.ending == Ending.UNTRIED:
            raise _OutOfBudgetError
        return judged

    def _run_drawn_trials(self) -> None:
        spec, job, tally = self._spec, self._job, self._tally
        trials = [spec.only] if spec.only else Schedule(self._space, spec.seed).draw_trials(spec.trials)
        footprint = Footprint(self._inputs, spec.highest, [] if spec.only else self._space.list_ramp(), job.task.memory)
        job.total = 1 if spec.only else spec.trials
        for trial in trials:
            try:
                judged = self._take_step(trial)
            except _OutOfBudgetError:
                self._remarks.append("the other trials weren't run, to leave time for shrinking")
                return
            job.done += 1
            tally.add(trial, judged)
            if judged.pairing:
                footprint.see_outputs(trial, judged.pairing.actual)
            if judged.ending >= Ending.FAILED:
                if not self._worst or _rank(trial, judged) > _rank(*self._worst):
                    self._worst = trial, judged
                if judged.ending == Ending.FATAL or tally.failures >= MOST_FAILURES:
                    self._remarks += ["the sweep stopped there"] if job.done < job.total else []
                    return
                self._deadline = self._started + _FOR_DRAWING * job.task.timeout

    def _shrink(self, start: Trial) -> None:
        now, steps = time.monotonic(), 0
        wanted = now + _MOST_SHRINKING_SECONDS + 2 * (now - self._started)
        self._deadline = min(wanted, self._started + _FOR_SHRINKING * self._job.task.timeout)

        def fails(trial: Trial) -> bool:
            nonlocal steps
            if (steps := steps + 1) > _MOST_SHRINKING_STEPS:
                raise _OutOfBudgetError
            judged = self._take_step(trial)
            assert self._worst is not None
            if judged.ending < self._worst[1].ending:
                return False
            self._shrunk = [*(self._shrunk if judged.ending == self._worst[1].ending else ()), trial]
            self._worst = trial, judged
            return True

        shrinker = Shrinker(start, self._space, fails)
        try:
            shrinker.shrink()
            if unscanned := shrinker.list_unscanned():
                self._remarks.append(f"not every lower {listing(f'`{name}`' for name in unscanned)} was tried")
        except _OutOfBudgetError:
            self._remarks.append("shrinking ran out of time, so a smaller trial may fail too")

    def examine(self) -> None:
        """Run the sweep, and put all that it found into the job's findings."""
        smallest, findings, tally = self.find_smallest(), self._job.findings, self._tally
        self._job.enter("summing up the sweep", "data")
        findings.notice(*self._judge.list_notices(has_passed=smallest is None))
        tally.report_to(findings, self._worst and self._worst[1].findings)
        failing = [trial for trials in tally.failing.values() for trial in trials]
        findings.sweep = Sweep(
            trials=tally.judged,
            failed=tally.failures,
            left_out=tally.counts[Ending.LEFT_OUT],
            smallest=smallest,
            remarks=self._remarks,
            passing=list_plotted_sizes(tally.passing),
            failing=list_plotted_sizes([*([smallest] if smallest else []), *failing]),
        )
        if self._worst:
            self._report_failure(findings.sweep, *self._worst)

    def _report_failure(self, sweep: Sweep, trial: Trial, judged: Judged) -> None:
        findings, tally = self._job.findings, self._tally
        alike = tally.failing.get(judged.ending, [])
        if alike and not self._spec.only:
            shrunk, was_cut_short = self._shrunk or [trial], judged.ending == Ending.FATAL
            sweep.shared = describe_shared(alike, shrunk, tally.passing, self._space, was_cut_short=was_cut_short)
        if others := tally.failures - len(alike):
            sweep.remarks.append(f"{others:,} of them failed in another way, which shows once this is mended")
        if judged.pairing:
            self._judge.write_error_reports(judged.pairing)
        if judged.error:
            log_foreign_traceback(judged.error)
        if judged.ending != Ending.FAILED:
            findings.fault = judged.findings.fault if judged.findings else self._job.task.last_fault
            findings.checks = []
        if not self._spec.only:
            write_suite(self._run, trial)
            write_inputs(self._run, self._inputs.make(trial))


def _rank(trial: Trial, judged: Judged) -> tuple[int, int]:
    """The gravest ending comes first, and among those the smallest trial."""
    return judged.ending, -math.prod(size + 1 for size in trial.sizes.values())


def _map_space(run: CaseRun, spec: SweepSpec, inputs: TrialInputs) -> Space:
    model, findings = run.sides[0], run.job.findings
    layouts = [each for each in model.layouts if each in (spec.layouts or model.layouts)] or ["c"]
    if idle := [each for each in spec.layouts or () if each not in layouts]:
        text = f"runtime {model.loaded.used.runtime} gives its model no {listing(map(repr, idle))} strides"
        findings.notice(Notice(f"the sweep's `layouts` have no effect: {text}", Code.UNUSED_KEY))
    values = [each for each in VALUE_FAMILIES if each in (spec.values or VALUE_FAMILIES)]
    if spec.values and values != ["stated"] and not inputs.variable:
        text = "they vary only floats that are `random` and state no `low` or `high`"
        findings.notice(Notice(f"the sweep's `values` have no effect: {text}", Code.UNUSED_KEY))
    return Space(
        spec.list_sizes(),
        {name: [stated] if (stated := inputs.stated_layouts.get(name)) else layouts for name in inputs.names},
        {name: values if name in inputs.variable else VALUE_FAMILIES[:1] for name in inputs.names},
    )
