"""What every check has while its case runs, and how it comes to a result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from orchestrator.comparators.base import Mode, Verdict
from orchestrator.comparators.selection import LeftOut
from orchestrator.explanations import Explanation
from orchestrator.notices import Code, Notice, as_notice
from orchestrator.results import Check


class RunningCheck(ABC):
    higher_is_better: bool | None = None  # Only a metric knows.

    def __init__(self, name: str, mode: Mode, output: str, region: str | None, left_out: LeftOut) -> None:
        self.mode, self.output, self.region, self.left_out = name, output, region, left_out
        self.compares, self._reads_labels = mode.needs_expected, mode.accepts_labels
        self.notices: list[Notice] = []  # Known once there is a result.
        self.hides_nan = False
        self._fault: Verdict | None = None

    def ignored_labels(self, of_the_dataset: int | None) -> tuple[int, ...]:
        if self.left_out.ignore is None and not self._reads_labels:
            return ()
        return tuple(label for label in (self.left_out.ignore, of_the_dataset) if label is not None)

    def fail(self, message: str, patterns: Sequence[str] = ()) -> None:
        """Fail whatever the values are. The first fault is the one reported."""
        if self._fault is None:
            explanation = Explanation(patterns=list(patterns)) if patterns else None
            self._fault = Verdict(False, message=message, explanation=explanation)

    @abstractmethod
    def verdict(self) -> Verdict:
        """On all batches, if none had a fault."""

    def result(self) -> Check:
        verdict = self._fault or self.verdict()
        self.notices += [as_notice(each, Code.FROM_MODE) for each in verdict.warnings]
        if verdict.passed and verdict.zeros_would_pass:
            self.notices.append(Notice("an all-zero output would have passed as well", Code.ZEROS_PASS))
        patterns = verdict.explanation.patterns if verdict.explanation else []
        return Check(
            mode=self.mode,
            output=self.output,
            passed=bool(verdict.passed),
            metrics={key: x.item() if isinstance(x, np.generic) else x for key, x in verdict.metrics.items()},
            message="; ".join([verdict.message, *patterns]),
            warnings=[notice.text for notice in self.notices],
            explanation=verdict.explanation,
            higher_is_better=self.higher_is_better,
            margins=verdict.margins,
        )
