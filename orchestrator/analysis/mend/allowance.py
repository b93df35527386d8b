"""A gate's allowance is the way from the source's own figure to the limit. A model uses up a share of it.

That share means the same on any samples, where a pass doesn't: some are harder than others, and a few are too few for
a confidence bound.
"""

import math
from typing import NamedTuple

from orchestrator import verdict
from orchestrator.analysis.bars import stand_in_for_model
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.plan.plans import Plan
from orchestrator.records.results import DECIBELS, Check, Margin, list_titles

Checks = dict[str, Check]  # They go by their titles.


class SourceChecker:
    """It observes a run, and judges the reference's outputs as if they were the model's."""

    def __init__(self, plan: Plan) -> None:
        self._checker = Checker(plan)

    def update(self, pairing: Pairing) -> None:
        self._checker.update(stand_in_for_model(pairing))

    def finish(self) -> Checks:
        return finish_checks(self._checker)


def finish_checks(checker: Checker) -> Checks:
    checks = verdict.list_all_checks(checker.finish())
    return dict(zip(list_titles(checks), checks, strict=True))


class Use(NamedTuple):
    share: float
    title: str = ""
    figure: str = ""


def measure_use(own: Checks, source: Checks, source_on_all: Checks) -> Use:
    """Return the gate whose allowance is most used. `own` and `source` are on the same samples."""
    uses = [Use(0)]
    for title, check in own.items():
        theirs, on_all = source.get(title), source_on_all.get(title)
        is_explained = not all(margin.holds for margin in check.margins) and check.failed_on in (None, "values")
        if not (check.passed or is_explained) and (theirs is None or theirs.passed):
            uses.append(Use(math.inf, title, check.margins[0].figure if check.margins else ""))
        for margin in check.margins:
            share = _measure_share(margin, _find_twin(margin, theirs), _find_twin(margin, on_all))
            uses.append(Use(math.inf if math.isnan(share) else share, title, margin.figure))
    return max(uses, key=lambda use: use.share)


def _find_twin(margin: Margin, check: Check | None) -> Margin | None:
    twins = (x for x in (check.margins if check else ()) if (x.figure, x.is_floor) == (margin.figure, margin.is_floor))
    return next(twins, None)


def _measure_share(own: Margin, source: Margin | None, on_all: Margin | None) -> float:
    if own.figure == DECIBELS:  # It is the noise's power that adds up.
        return float(10 ** min((own.limit - own.value) / 10, 99))
    if source is None or on_all is None:
        return 0 if own.holds else math.inf
    sign, start = -1 if own.is_floor else 1, on_all.value if on_all.bound is None else on_all.bound
    loss, allowance = sign * (own.value - source.value), sign * (own.limit - start)
    return 0 if loss <= 0 else loss / allowance if allowance > 0 else math.inf
