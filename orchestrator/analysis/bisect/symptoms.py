"""A symptom is what is wrong at the bad end. A point is bad only if it has the same one."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.analysis.bisect.trial import Trial
from orchestrator.common.wording import format_number, listing
from orchestrator.records.results import DOUBT, CaseResult, list_titles
from orchestrator.reports import phrases
from orchestrator.session.baseline import collect_figures, collect_loading


class Judgement(NamedTuple):
    is_bad: bool | None  # None if the point can't tell.
    why: str


class Symptom(ABC):
    is_from_one_run = False  # If so, chance may have decided, and the answer is tried again.

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def judge(self, trial: Trial) -> Judgement: ...


class SymptomOfARun(Symptom):
    is_from_one_run = True

    def judge(self, trial: Trial) -> Judgement:
        return self.judge_result(trial.run(), trial.point)

    @abstractmethod
    def judge_result(self, result: CaseResult, point: str) -> Judgement: ...


def describe_ending(result: CaseResult) -> str:
    return f"{phrases.name_status(result)}: {result.message}" if result.message else phrases.name_status(result)


@dataclass
class FailedChecks(SymptomOfARun):
    titles: list[str]
    stated: object  # These are the checks at the bad end, as the suite states them.

    def describe(self) -> str:
        return f"a failure of {listing(self.titles, 5)}"

    def judge_result(self, result: CaseResult, point: str) -> Judgement:
        titles, sought = list_titles(result.checks), self.titles
        if result.stated.get("checks") != self.stated:  # A repeat's number may then mean another check.
            titles, sought = [check.title for check in result.checks], [re.sub(r" #\d+$", "", x) for x in sought]
        for title, check in zip(titles, result.checks, strict=True):
            if title in sought and not check.passed:
                return Judgement(True, f"{title}: {check.message}")
        if result.status in ("passed", "xpassed"):
            return Judgement(False, "passed")
        # A doubt shows only where all else passes, and one that stands says that the checks may mean nothing.
        if DOUBT not in titles and set(sought) <= set(titles):
            return Judgement(False, f"only other checks fail; {describe_ending(result)}")
        return Judgement(None, describe_ending(result))


class SameError(SymptomOfARun):
    def __init__(self, result: CaseResult, point: str) -> None:
        self._result, self._gist = result, _sum_up_error(result, point)

    def describe(self) -> str:
        return f"the same {describe_ending(self._result)}"

    def judge_result(self, result: CaseResult, point: str) -> Judgement:
        if result.reason is None and result.status != "skipped":
            return Judgement(False, phrases.name_status(result))
        return Judgement(_sum_up_error(result, point) == self._gist or None, describe_ending(result))


def _sum_up_error(result: CaseResult, point: str) -> tuple[str | None, str]:
    """Line numbers, sizes, addresses and the point's own name differ between two cases of one error."""
    line = result.message.partition("\n")[0]
    return result.reason, re.sub(rf"0x\w+|(?<!\w){re.escape(point)}(?!\w)|(?<!\w)\d[\d.,]*", "", line)


def read_figures(result: CaseResult) -> dict[str, float]:
    return collect_loading(result.benchmark) | collect_figures(result)


@dataclass
class MovedFigure(SymptomOfARun):
    name: str
    good: float
    bad: float

    def describe(self) -> str:
        return f"the move of {self.name} from {format_number(self.good, 6)} to {format_number(self.bad, 6)}"

    def judge_result(self, result: CaseResult, point: str) -> Judgement:
        if (value := read_figures(result).get(self.name)) is None:
            return Judgement(None, f"it has no such figure; {describe_ending(result)}")
        if all(map(math.isfinite, (value, self.good, self.bad))):
            is_bad: bool | None = abs(value - self.bad) < abs(value - self.good)
        else:
            is_bad = {_classify(self.good): False, _classify(self.bad): True}.get(_classify(value))
        return Judgement(is_bad, f"{self.name} is {format_number(value, 6)}")


def _classify(value: float) -> str:
    return "finite" if math.isfinite(value) else str(value)
