"""Put a model through a case: quickly on the search's samples, or wholly and as `run` would."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator import verdict
from orchestrator.analysis.mend.allowance import Checks, Reader, Reading, SourceReader, Use, measure_use
from orchestrator.analysis.mend.budget import Budget
from orchestrator.analysis.mend.samples import FEWEST_UNSEEN, SampleSplit
from orchestrator.analysis.worst_batches import WorstBatch, WorstBatches
from orchestrator.common.errors import CaseError
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.evaluation import Observer
from orchestrator.execution.examination import examine_run
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.execution.rounded_pass import plan_rounded
from orchestrator.plan.plans import Plan, SidePlan
from orchestrator.records.results import CaseResult
from orchestrator.specs.models import ModelReference

_SAMPLES_FOR_HARM = 8


class WholeVerdict(NamedTuple):
    result: CaseResult
    on_unseen: Use | None  # None if too few samples were kept back.
    worst_unseen: WorstBatch | None


class Judge:
    def __init__(self, run: CaseRun, budget: Budget) -> None:
        assert run.model is not None
        self._job, self._budget, model = run.job, budget, run.model.side
        self._stated = dataclasses.replace(run.plan, xfail=None)
        # On a CPU, only rounding shows what float16 does on a device.
        self._quick_side = plan_rounded(model) if model.runtime.widens_float16 else model.plan
        self._quick = dataclasses.replace(self._stated, benchmark=None)
        self._source_on_searched: Reading | None = None

    def examine_as_it_is(self) -> CaseResult:
        """Run the case, and meanwhile split its samples and judge its source."""
        with self._open(self._stated) as run:
            examine_run(run, *self._start_observers(run))
        result = self._conclude(run)
        smaller = self.split.plan_smaller_batches(self._quick)
        self._quick = smaller or self._quick
        if result.status != "passed" and (smaller or self._quick_side is not self._stated.model):
            with self._open(dataclasses.replace(self._quick, model=self._quick_side)) as run:
                observers = self._start_observers(run)
                for pairing in run.run_batches():
                    for observe in observers:
                        observe(pairing)
        self.source_on_all = self._source.finish().whole
        for each in self.worst.kept:
            self.search_too(each)
        return result

    def _start_observers(self, run: CaseRun) -> list[Observer]:
        self.split, self._source = SampleSplit(), SourceReader(run.plan)
        self.worst = WorstBatches(run, _SAMPLES_FOR_HARM)
        return [self.split.update, self._source.update, self.worst.update, self._budget.require_no_interrupt]

    def search_too(self, worst: WorstBatch) -> None:
        unseen = self.split.unseen_samples
        if unseen < FEWEST_UNSEEN or unseen - worst.pairing.batch.samples.rows >= FEWEST_UNSEEN:
            self.split.search_too(worst.number, worst.pairing.batch)
            self._source_on_searched = None

    def try_on_searched(self, model: ModelReference) -> tuple[Use, Checks]:
        with self._open(_replace_model(self._quick, self._quick_side, model)) as run:
            folds = self.split.list_folds()
            own, source = Reader(run.plan, folds, run.job.findings), SourceReader(run.plan, folds)
            for pairing in map(run.run_batch, self.split.searched):
                own.update(pairing)
                if self._source_on_searched is None:
                    source.update(pairing)
            self._source_on_searched, reading = self._source_on_searched or source.finish(), own.finish()
        return measure_use(reading, self._source_on_searched, self.source_on_all), reading.whole

    def examine_wholly(self, model: ModelReference) -> WholeVerdict:
        assert self._stated.model is not None
        has_same_batches = self._quick.dataset is self._stated.dataset and self._quick_side is self._stated.model
        with self._open(_replace_model(self._stated, self._stated.model, model)) as run:
            unseen = _Unseen(run, self.split)
            examine_run(run, *([unseen.update] if has_same_batches else []))
        result = self._conclude(run)
        if not has_same_batches:
            with self._open(_replace_model(self._quick, self._quick_side, model)) as run:
                unseen = _Unseen(run, self.split)
                for pairing in run.run_batches():
                    unseen.update(pairing)
        is_enough = self.split.unseen_samples >= FEWEST_UNSEEN
        return WholeVerdict(result, unseen.measure_use(self.source_on_all) if is_enough else None, unseen.get_worst())

    @contextlib.contextmanager
    def _open(self, plan: Plan) -> Iterator[CaseRun]:
        with self._job.following(plan) as self._findings:
            run = CaseRun(self._job, keeps_model=plan.model is self._stated.model)
            run.sides[1].remembers = True
            yield run

    def _conclude(self, run: CaseRun) -> CaseResult:
        result = verdict.judge(self._job.task.id, run.plan, self._findings)
        if result.status == "error":
            raise CaseError(result.reason or "data", result.message)
        return result


def _replace_model(plan: Plan, side: SidePlan, model: ModelReference) -> Plan:
    return dataclasses.replace(plan, model=side.model_copy(update={"model": model}))


class _Unseen:
    """It observes a run on all the data, and judges only the batches that the search didn't see."""

    def __init__(self, run: CaseRun, split: SampleSplit) -> None:
        self._split, self._counter, self._numbers = split, itertools.count(), list[int]()
        self._own, self._source, self._worst = Reader(run.plan), SourceReader(run.plan), WorstBatches(run)

    def update(self, pairing: Pairing) -> None:
        if not self._split.is_searched(number := next(self._counter)):
            self._numbers.append(number)
            for observer in (self._own, self._source, self._worst):
                observer.update(pairing)

    def measure_use(self, source_on_all: Checks) -> Use:
        return measure_use(self._own.finish(), self._source.finish(), source_on_all)

    def get_worst(self) -> WorstBatch | None:
        return next((each._replace(number=self._numbers[each.number]) for each in self._worst.kept), None)
