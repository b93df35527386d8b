"""Judges a server's timed replies, each beside the answer that its sample gets alone."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator import verdict
from orchestrator.common.notices import Code, doubt
from orchestrator.common.wording import plural
from orchestrator.execution.answering.answerer import Answers
from orchestrator.execution.answering.caller import Caller
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.benchmark.served.reply_store import Kept
from orchestrator.execution.benchmark.served.traffic import name_request
from orchestrator.execution.benchmark.under_load import LoneCall, judge_as_the_case, select_worse
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.checking.checker import Checker
from orchestrator.records.results import Check


class _Other(NamedTuple):
    """A timed reply that differs from the lone one."""

    kept: Kept
    answers: Answers  # These are the batch's, with it in that one's place.


class ReplyJudge(ABC):
    def __init__(self, run: CaseRun, caller: Caller) -> None:
        self._run, self._caller = run, caller
        self.differing = 0

    @abstractmethod
    def update(self, number: int, batch: CaseBatch, lone: Answers, replies: Sequence[Iterator[Kept]]) -> None:
        """Take a batch that met the load, with its number and the replies to each of its errands."""

    @abstractmethod
    def finish(self) -> list[Check]:
        """Return the checks that fail. Each message goes on from words that describe the load."""

    def _list_others(self, batch: CaseBatch, lone: Answers, errand: int, replies: Iterator[Kept]) -> Iterator[_Other]:
        for kept in replies:
            answers = self._caller.revise(batch, lone, {errand: kept.content})
            if not self._caller.are_alike(answers, lone):
                self.differing += 1
                yield _Other(kept, answers)


class EachBatch(ReplyJudge):
    """Load changes tensors only by rounding, so each reply must pass on its own batch, as a local model's must."""

    def __init__(self, run: CaseRun, caller: Caller) -> None:
        super().__init__(run, caller)
        self._failed: list[Check] = []

    def update(self, number: int, batch: CaseBatch, lone: Answers, replies: Sequence[Iterator[Kept]]) -> None:
        run, alone = self._run, None
        for errand, each in enumerate(replies):
            for kept, answers in () if self._failed else self._list_others(batch, lone, errand, each):
                alone = alone or LoneCall(run, lone.own, run.pair_batch(batch, lone))
                if failed := alone.find_harm(answers.own, functools.partial(run.pair_batch, batch, answers)):
                    self._failed = _introduce(failed, f"{name_request(kept.request)} fails on batch {number:,}")
                    return

    def finish(self) -> list[Check]:
        return self._failed


class WorstAnswers(ReplyJudge):
    """Load rewords right answers, and a metric's gate is meant for many. So each sample counts with its worst one."""

    def __init__(self, run: CaseRun, caller: Caller) -> None:
        super().__init__(run, caller)
        self._alone, self._loaded = Checker(run.plan), Checker(run.plan)
        self._worst: tuple[tuple[float, float], int] | None = None  # The most harm that a request did, and which.

    def update(self, number: int, batch: CaseBatch, lone: Answers, replies: Sequence[Iterator[Kept]]) -> None:
        if any(check.has_failed for check in self._loaded.runs):  # Following more wrong answers would only take time.
            return
        chosen, measure_lone = dict[int, bytes](), functools.cache(lambda: self._measure(batch, lone))
        for errand, each in enumerate(replies):
            most = 0.0, 0.0
            for kept, answers in self._list_others(batch, lone, errand, each):
                now, before = self._measure(batch, answers), measure_lone()
                if (harm := (now[0] - before[0], now[1] - before[1])) > most or (harm == most and errand not in chosen):
                    most, chosen[errand] = harm, kept.content
                    self._worst = self._worst if self._worst and self._worst[0] >= harm else (harm, kept.request)
        for checker, answers in ((self._alone, lone), (self._loaded, self._caller.revise(batch, lone, chosen))):
            pairing = self._run.pair_batch(batch, answers)
            self._run.job.enter("comparing", "run")
            checker.update(pairing)

    def _measure(self, batch: CaseBatch, answers: Answers) -> tuple[float, float]:
        """Return how badly a batch does by itself: the checks that it fails, and its figures in the worse direction."""
        checks = judge_as_the_case(self._run, self._run.pair_batch(batch, answers)) or answers.failures
        margins = [margin for check in checks for margin in check.margins if margin.value == margin.value]
        figures = (margin.value / (abs(margin.limit) or 1) * (-1 if margin.is_floor else 1) for margin in margins)
        return sum(not check for check in checks), sum(figures)

    def finish(self) -> list[Check]:
        if self._worst is None:
            return []
        request = name_request(self._worst[1])
        if not self._loaded.runs:
            found = f"{plural(self.differing, 'answer')} changed under load, such as that to {request}"
            advice = "no check can tell a wrong one from a near tie; name a `reference`, or give `labels` and a metric"
            self._run.job.findings.notice(doubt(f"{found}, and {advice}", Code.UNCOVERED_OUTPUT))
        alone, loaded = (verdict.list_all_checks(checker.finish()) for checker in (self._alone, self._loaded))
        return _introduce(select_worse(loaded, alone), f"taking each sample's worst answer, such as that to {request}")


def _introduce(checks: list[Check], words: str) -> list[Check]:
    return [check.model_copy(update={"message": f"{words}: {check.message}"}) for check in checks]
