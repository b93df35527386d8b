"""A metric is statistics for each sample, and a formula over those in which each sample has a weight."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from orchestrator import plugins
from orchestrator.checks.base import Mode, declare_directions
from orchestrator.checks.gating.gates import Gates
from orchestrator.checks.gating.scoring import Scoring, Statistics
from orchestrator.checks.metrics.class_names import ClassNames
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.notices import Notice
from orchestrator.common.wording import describe_mismatch
from orchestrator.records.explanations import Sample
from orchestrator.records.results import Direction


def directions_of_a_metric(*, higher_is_better: bool) -> Mapping[str, Direction]:
    """Return those of the figures that every metric has."""
    as_the_value = "value value_bound value_other_bound relative relative_bound"
    return declare_directions(
        higher=as_the_value if higher_is_better else "",
        lower="drop drop_bound " + ("" if higher_is_better else as_the_value),
        neither="samples samples_needed reference_value lost gained",
    )


class TaskMetric(Mode, Scoring[Statistics]):
    """One instance scores both sides of one check, a sample at a time."""

    Options: ClassVar[type[plugins.Options]] = Gates
    accepts_labels = judges_zeros = True
    perfect: ClassVar[float | None] = 1.0  # The `score_of` a sample with nothing wrong.
    takes_infinity: ClassVar[bool] = False
    reads_logits: ClassVar[bool] = False  # Under `generate`; otherwise it reads the text.
    answers_in_words: ClassVar[bool] = False  # Which a report can compare word by word.
    answers_in_classes: ClassVar[bool] = False  # As an id for each label.

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.names = ClassNames()
        self.notices: list[Notice] = []

    @classmethod
    def direction_of(cls, figure: str) -> Direction | None:
        return super().direction_of(figure) or directions_of_a_metric(higher_is_better=cls.higher_is_better).get(figure)

    @classmethod
    def lacks(cls, options: Any, given: set[str]) -> str | None:
        if options.compare_sides and not given & {"reference", "expected"}:
            return f"a `reference`, for `{options.compare_sides[0]}`"
        return super().lacks(options, given)

    def know_classes(self, names: Mapping[int, str]) -> None:
        """The dataset's, before the first sample."""
        self.names = ClassNames(names)

    @classmethod
    def outputs_read_together(cls, options: Any, outputs: Values) -> list[str]:
        """If it reads several, which then reach `read` as a dict. Otherwise each output gets a check of its own."""
        return []

    def is_one_sample(self, output: Any, labels: Any) -> bool:
        """Whether these lack the first axis that would count samples. It is asked only where there is no dataset."""
        return False

    @abstractmethod
    def read_label(self, label: Any) -> Any: ...

    @abstractmethod
    def read(self, output: Any, label: Any) -> Any:
        """A side's answer. `label` has been through `read_label`."""

    def stand_in(self, output: Any) -> Any:
        """The reference's answer, as a label."""
        return self.read_label(output)

    @abstractmethod
    def statistics(self, answer: Any, label: Any) -> Statistics: ...

    @abstractmethod
    def score_of(self, sample: Statistics) -> float:
        """How well one sample did, in the metric's direction. It ranks those that got worse and better."""

    @abstractmethod
    def describe(self, answer: Any) -> str:
        """An answer or a label, in words."""

    def describe_in(self, name: str | None, answer: Any) -> str:
        """Likewise, for a metric whose answers point into the sample's own text."""
        return self.describe(answer)

    def class_in_a_matrix(self, index: int) -> str:
        return self.names[index]

    def miss_in_words(self, sample: Sample) -> str:
        return describe_mismatch(sample.answer, sample.truth)

    def more_figures(self, samples: Sequence[Statistics], counts: Array) -> dict[str, float]:
        return {}

    def finish(self) -> None:
        """After the last sample: the place to refuse, or warn of, what only all of them show."""
