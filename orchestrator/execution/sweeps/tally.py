"""Keeps what a sweep's trials came to, in memory that doesn't grow with their number."""

import math
from collections import Counter

from orchestrator import verdict
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice, note
from orchestrator.common.wording import plural
from orchestrator.execution.sweeps.judging import Ending, Judged
from orchestrator.records.findings import Findings, NanSighting
from orchestrator.records.results import Check, list_titles
from orchestrator.records.sweeps import Trial

MOST_FAILURES = 500  # More would tell nothing new.
_MOST_PASSES_KEPT, _MOST_PLOTTED, _MOST_NOTICES_OF_A_CODE = 1000, 200, 3
_ADVICE = (
    "it gives NaN, overflows or raises there; mend it, narrow the `sizes`, or bound the inputs with `low` and `high`"
)


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[Ending] = Counter()
        self.passing: list[Trial] = []
        self.failing: dict[Ending, list[Trial]] = {}
        self.failures = 0
        self._left_out_as_stated = self._as_stated = 0
        # This has a trial with the stated values that was left out, for each set of sizes that are 0 or 1.
        self._left_out_by_edge: dict[frozenset[tuple[str, int]], Trial] = {}
        self._closest: dict[str, tuple[tuple[float, float], Check]] = {}  # By title, the pass nearest to its limit.
        self._failed_checks: dict[tuple[str, str | None], tuple[Trial, Check]] = {}  # One for each title and kind.
        self._notices: dict[tuple[Code | None, bool], dict[Notice, None]] = {}
        self._nans: dict[NanSighting, None] = {}

    @property
    def judged(self) -> int:
        return self.counts[Ending.PASSED] + self.failures

    def add(self, trial: Trial, judged: Judged) -> None:
        ending = judged.ending
        self.counts[ending] += 1
        if not trial.is_varied:
            self._as_stated += 1
            if ending == Ending.LEFT_OUT:
                self._left_out_as_stated += 1
                self._left_out_by_edge.setdefault(frozenset(x for x in trial.sizes.items() if x[1] <= 1), trial)
        if ending >= Ending.FAILED:
            self.failures += 1
            self.failing.setdefault(ending, []).append(trial)
        elif ending == Ending.PASSED and len(self.passing) < _MOST_PASSES_KEPT:
            self.passing.append(trial)
        if judged.findings:
            self._keep(trial, judged.findings)

    def _keep(self, trial: Trial, found: Findings) -> None:
        for title, check in zip(list_titles(checks := verdict.list_all_checks(found)), checks, strict=True):
            if not check.passed:
                self._failed_checks.setdefault((check.title, check.failed_on), (trial, check))
            elif title not in self._closest or _measure_closeness(check) > self._closest[title][0]:
                self._closest[title] = _measure_closeness(check), check
        for notice in found.notices:
            if len(kept := self._notices.setdefault((notice.code, notice.is_doubt), {})) < _MOST_NOTICES_OF_A_CODE:
                kept[notice] = None
        self._nans |= dict.fromkeys(nan for nan in found.nans if not verdict.is_fatal(nan))

    def report_to(self, findings: Findings, smallest: Findings | None) -> None:
        """Give the case the checks of its smallest failure, or else those that came closest to their limits."""
        findings.notice(*(notice for kept in self._notices.values() for notice in kept))
        findings.see_nan(*self._nans)
        if smallest:
            findings.checks = verdict.list_all_checks(smallest)
            findings.checks += self._list_other_failures(findings.checks)
        else:
            findings.checks = [check for _, check in self._closest.values()]
        if Ending.RAISED in self.failing:  # A reference that is broken raises on all kinds of values.
            return
        left_out, drawn = self.counts[Ending.LEFT_OUT], self.counts[Ending.LEFT_OUT] + self.judged
        if left_out and not self.judged:
            raise DataError(f"the reference can do none of the {plural(left_out, 'trial')}: {_ADVICE}")
        lost, among = (self._left_out_as_stated, self._as_stated) if self._as_stated else (left_out, drawn)
        if (gap := self._find_unjudged_gap()) or 2 * lost > among:
            which = "with the stated values" if self._as_stated else "that were drawn"
            which += f", such as the one with {gap.describe()}" if gap else ""
            text = f"the reference can't do {lost:,} of the {plural(among, 'trial')} {which}: {_ADVICE}"
            findings.notice(Notice(text, Code.LEFT_OUT))
        elif left_out:
            findings.notice(note(f"the reference can't do {left_out:,} of {drawn:,} trials, which are left out"))

    def _find_unjudged_gap(self) -> Trial | None:
        """Return a trial that was asked for and left out, unless it has no answer, as the variance of one value."""
        if not self._left_out_by_edge:
            return None
        judged = {size for trials in (self.passing, *self.failing.values()) for x in trials for size in x.sizes.items()}
        return next((trial for edge, trial in self._left_out_by_edge.items() if edge <= judged), None)

    def _list_other_failures(self, shown: list[Check]) -> list[Check]:
        """An `xfail` that excuses the smallest failure must not excuse another check's, or NaN, in a larger one."""
        seen = {(check.title, check.failed_on) for check in shown if not check.passed}
        seen |= {(title, "values") for title, kind in seen if kind == "nan"}
        return [
            check.model_copy(update={"message": f"with {trial.describe()}, {check.message}"})
            for key, (trial, check) in self._failed_checks.items()
            if key not in seen
        ]


def _measure_closeness(check: Check) -> tuple[float, float]:
    """Return how near a check has come to failing, and how many values it judged."""
    spare = (
        abs(each.limit - each.value) / (abs(each.limit) or 1) for each in check.margins if each.limit or each.value
    )
    return -min((each for each in spare if math.isfinite(each)), default=1), check.metrics.get("compared", 0)


def list_plotted_sizes(trials: list[Trial]) -> dict[str, list[int]]:
    """Return a column for each size, with no trial's sizes twice."""
    rows = list(dict.fromkeys(tuple(trial.sizes.values()) for trial in trials))[:_MOST_PLOTTED]
    return dict(zip(trials[0].sizes, map(list, zip(*rows, strict=True)), strict=True)) if trials else {}
