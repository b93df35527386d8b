"""Every check is a `RunningCheck` while its case runs: it takes each batch, and then comes to a result."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from orchestrator.checks.base import Artefacts, Mode, Passages, Verdict
from orchestrator.checks.departures import Departures
from orchestrator.checks.excerpts import Excerpts
from orchestrator.checks.exclusions import Exclusions
from orchestrator.checks.reruns import OutputReruns
from orchestrator.checks.selection import LeftOut
from orchestrator.common.dtypes import Values
from orchestrator.common.notices import Code, Notice, as_notice
from orchestrator.datasets.batches import Samples
from orchestrator.records.explanations import Explanation
from orchestrator.records.results import Check, FailureKind

Compared = Literal["nothing", "only nonfinite values", "values"]


class Setting(NamedTuple):
    """A setting holds for one check through all batches."""

    name: str  # The name of its mode.
    outputs: Sequence[str]  # It goes by the name of the first.
    region: str | None
    left_out: LeftOut
    classes: Mapping[int, str] | None = None  # The dataset's names for its labels.
    artefacts: Artefacts | None = None
    advice_on_integers: str | None = None  # A runtime gives this, for when only one side has integers.


class OutputContext(NamedTuple):
    """This is what a check knows of one output's batch, besides its values."""

    samples: Samples
    size: int | None = None  # How many rows the output must have; only a dataset says so.
    exclusions: Exclusions = Exclusions()
    passages: Passages | None = None
    as_typed: bool = False  # A side without a dtype of its own may be in float64, to keep its digits.
    reruns: OutputReruns | None = None
    departures: Departures | None = None  # The reference follows a server's answers.


class RunningCheck(ABC):
    """Each kind of mode has a subclass, which takes a batch apart in the way that those modes need."""

    runs: ClassVar[type[Mode]]
    higher_is_better: bool | None = None  # Only a metric knows.

    def __init__(self, mode: Mode, setting: Setting) -> None:
        self.setting, self.mode, self.output = setting, setting.name, setting.outputs[0]
        self.region, self.left_out = setting.region, setting.left_out
        self._reads_labels = mode.accepts_labels
        self.notices: list[Notice] = []  # They are known once there is a result.
        self.excerpts = Excerpts()
        self.hides_nan = False
        self.met_nan = False  # The model's output has NaN among the values that it judges.
        self.compared: Compared = "values"
        self.expects_zeros = False  # All expected values that it judges are 0.
        self._fault: Verdict | None = None
        self._failed_on: FailureKind = "values"

    def list_ignored_labels(self, of_the_dataset: int | None) -> tuple[int, ...]:
        if self.left_out.ignore is None and not self._reads_labels:
            return ()
        return tuple(label for label in (self.left_out.ignore, of_the_dataset) if label is not None)

    @abstractmethod
    def update(self, actual: Values, expected: Values | None, context: OutputContext) -> None:
        """Take one batch of all outputs, of which it reads its own. It isn't called again after a fault."""

    def fail(self, message: str, on: FailureKind = "values", patterns: Sequence[str] = ()) -> None:
        """Fail whatever the values are. The first fault is the one reported."""
        if self._fault is None:
            explanation = Explanation(patterns=list(patterns)) if patterns else None
            self._fault, self._failed_on = Verdict(False, message=message, explanation=explanation), on

    @property
    def has_fault(self) -> bool:
        return self._fault is not None

    @property
    def has_failed(self) -> bool:
        """Tell whether the batches so far fail it, whatever follows."""
        return self.has_fault

    @abstractmethod
    def verdict(self) -> Verdict:
        """Judge all batches, none of which had a fault."""

    def conclude(self) -> tuple[Check, Verdict]:
        verdict = self._fault or self.verdict()
        self.notices += [as_notice(each, Code.FROM_MODE) for each in verdict.warnings]
        if verdict.explanation:
            self.excerpts.cut_texts_of(verdict.explanation)
        patterns = verdict.explanation.patterns if verdict.explanation else []
        result = Check(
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
        if not result.passed:
            result.failed_on = "nan" if self.met_nan else self._failed_on
        return result, verdict
