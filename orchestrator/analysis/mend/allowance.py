"""A gate's allowance is the way from the source's own figure to the limit. A model uses up a share of it.

That share means the same on any samples, where a pass doesn't: some are harder than others, and a few are too few for
a confidence bound.
"""

import contextlib
import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from orchestrator import verdict
from orchestrator.analysis.bars import stand_in_for_model
from orchestrator.common.errors import DataError
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.plan.plans import Plan
from orchestrator.records.findings import Findings
from orchestrator.records.results import DECIBELS, Check, Margin, list_titles

Checks = dict[str, Check]  # They go by their titles.
_FEWEST_FOLDS = 3
_STANDARD_ERRORS = 2
_WORSE_ELSEWHERE = 3  # The worst of ten times the samples may be so many times as bad: a text of one word, say.


class Reading(NamedTuple):
    whole: Checks
    folds: dict[int, Checks]


class Reader:
    """It observes a run, and judges all its batches together, and each fold of them apart."""

    def __init__(self, plan: Plan, folds: Iterable[int] = (), findings: Findings | None = None) -> None:
        """`folds` has a number for each batch."""
        self._plan, self._numbers, self._whole = plan, iter(folds), Checker(plan, findings)
        self._folds: dict[int, Checker] = {}

    def update(self, pairing: Pairing) -> None:
        self._whole.update(pairing)
        if (number := next(self._numbers, None)) is not None:
            with contextlib.suppress(DataError):  # A few samples may be too few for a metric.
                self._folds.setdefault(number, Checker(self._plan)).update(pairing)

    def finish(self) -> Reading:
        return Reading(_finish(self._whole), {number: _finish(each) for number, each in self._folds.items()})


class SourceReader(Reader):
    """It judges the reference's outputs as if they were the model's."""

    def update(self, pairing: Pairing) -> None:
        super().update(stand_in_for_model(pairing))


def _finish(checker: Checker) -> Checks:
    checks = verdict.list_all_checks(checker.finish())
    return dict(zip(list_titles(checks), checks, strict=True))


class Use(NamedTuple):
    share: float
    with_bad_luck: float  # Other samples may well use so much.
    title: str = ""
    figure: str = ""

    def is_within(self, aim: float) -> bool:
        return self.share <= aim and (aim >= 1 or self.with_bad_luck <= 2 * aim)


def measure_use(own: Reading, source: Reading, source_on_all: Checks) -> Use:
    """Return the gate whose allowance is most used. `own` and `source` are on the same samples."""
    uses = [Use(0, 0)]
    for title, check in own.whole.items():
        theirs = source.whole.get(title)
        is_explained = not all(margin.holds for margin in check.margins) and check.failed_on in (None, "values")
        if not (check.passed or is_explained) and (theirs is None or theirs.passed):
            uses.append(Use(math.inf, math.inf, title, check.margins[0].figure if check.margins else ""))
        for margin in check.margins:
            parts = [(own.whole, source.whole), *((x, source.folds[number]) for number, x in own.folds.items())]
            found = [[_find_twin(margin, x.get(title)) for x in (*part, source_on_all)] for part in parts]
            share, *of_folds = (_measure_share(mine, *others) for mine, *others in found if mine)
            uses.append(Use(share, share + _estimate_luck(share, of_folds), title, margin.figure))
    return max(uses, key=lambda use: use.share)._replace(with_bad_luck=max(use.with_bad_luck for use in uses))


def _estimate_luck(share: float, of_folds: list[float]) -> float:
    """As many answers may be gained as are lost, and the net loss is then no measure. The folds' scatter is one."""
    if len(of_folds) < _FEWEST_FOLDS or not all(map(math.isfinite, of_folds)):
        return 0
    if math.isclose(share, max(of_folds)):  # The gate is on the worst sample.
        return (_WORSE_ELSEWHERE - 1) * max(share, 0)
    return _STANDARD_ERRORS * statistics.stdev(of_folds) / math.sqrt(len(of_folds))


def _find_twin(margin: Margin, check: Check | None) -> Margin | None:
    margins = [] if check is None else check.margins
    return next((x for x in margins if (x.figure, x.is_floor) == (margin.figure, margin.is_floor)), None)


def _measure_share(own: Margin, source: Margin | None, on_all: Margin | None) -> float:
    """It is below 0 for a model that is ahead of its source."""
    if math.isnan(own.value):
        return math.inf
    if own.figure == DECIBELS:  # It is the noise's power that adds up.
        return float(10 ** min((own.limit - own.value) / 10, 99))
    if source is None or on_all is None or own.value == source.value:
        return 0 if own.holds or source else math.inf
    sign, start = -1 if own.is_floor else 1, on_all.value if on_all.bound is None else on_all.bound
    loss, allowance = sign * (own.value - source.value), sign * (own.limit - start)
    return loss / allowance if 0 < allowance < math.inf else math.inf if loss > 0 else 0
