"""A metric is statistics for each sample, and a formula over those in which each sample has a weight.

Weights of 1 give its value and random ones its bounds, so gates, pairing and the changed samples are written once.
"""

import math
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from orchestrator.checks.base import Mode, Verdict, declare_directions
from orchestrator.checks.gating.gates import Gates
from orchestrator.checks.gating.scoring import Numbers, SampleCounts, Scoring, ShareScoring, Statistics, SumScoring
from orchestrator.checks.metrics.joining import Choices, Joiner, Spans
from orchestrator.checks.numerics.numbering import Pairs
from orchestrator.common import dtypes
from orchestrator.common.accents import compose
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Notice
from orchestrator.common.wording import describe_mismatch
from orchestrator.datasets.batches import Samples
from orchestrator.records.explanations import RankedText, Sample
from orchestrator.records.results import Direction
from orchestrator.tensors.files.text_files import parse_class_index

_MADE_UP_FROM = -(2**62)


class ClassNames:
    """Classes go by ids. A name that no id stands for gets one of its own, far below any real one."""

    def __init__(self, names: Mapping[int, str] | None = None) -> None:
        self.stated = dict(names or {})
        self._names = dict(self.stated)
        self._ids = {compose(name): index for index, name in self._names.items()}

    def to_ids(self, values: Array, subject: str) -> Array:
        if values.dtype == dtypes.TEXT:
            return np.array([self._assign_id(name.strip()) for name in values.flat], np.int64).reshape(values.shape)
        try:
            return dtypes.convert(values, np.dtype(np.int64))
        except DataError as error:
            raise DataError(f"{subject} must be class ids or names: {error}") from None

    def _assign_id(self, name: str) -> int:
        if (name := compose(name)) not in self._ids:
            index = parse_class_index(name)
            self._ids[name] = _MADE_UP_FROM - len(self._ids) if index is None else index
            self._names.setdefault(self._ids[name], name)
        return self._ids[name]

    def find_bare_name(self, ids: Array) -> str | None:
        """Return the first of these classes that is only a name, with no id."""
        if len(self._ids) == len(self.stated):
            return None
        made_up = ids[ids <= _MADE_UP_FROM]
        return self._names[int(made_up[0])] if made_up.size else None

    def get(self, index: int) -> str | None:
        return self._names.get(index)

    def __getitem__(self, index: int) -> str:
        return self._names.get(index, str(index))


def declare_metric_directions(*, higher_is_better: bool) -> Mapping[str, Direction]:
    """Return the directions of the figures that every metric has."""
    as_the_value = "value value_bound value_other_bound relative relative_bound"
    return declare_directions(
        higher=as_the_value if higher_is_better else "",
        lower="drop drop_bound " + ("" if higher_is_better else as_the_value),
        neither="samples samples_needed reference_value lost gained",
    )


class TaskMetric(Mode, Scoring[Statistics]):
    """One instance scores both sides of one check, a sample at a time."""

    Options = Gates
    accepts_labels = judges_zeros = True
    perfect: ClassVar[float | None] = 1.0  # A sample with nothing wrong has this score.
    takes_infinity: ClassVar[bool] = False
    answers_in_words: ClassVar[bool] = False  # A report can compare those word by word.
    normalises_words = False  # It then marks no word for its case or its punctuation.
    answers_in_classes: ClassVar[bool] = False  # An answer is an id for each label.
    left_out_when: ClassVar[str] = "every sample is left out, by `mask` or by `ignore`"

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self.names = ClassNames()
        self.notices: list[Notice] = []

    @classmethod
    def get_direction(cls, figure: str) -> Direction | None:
        usual = declare_metric_directions(higher_is_better=cls.higher_is_better)
        return super().get_direction(figure) or usual.get(figure)

    @classmethod
    def find_lack(cls, options: Any, given: set[str]) -> str | None:
        if options.compare_sides and not given & {"reference", "expected"}:
            return f"a `reference`, for `{options.compare_sides[0]}`"
        return super().find_lack(options, given)

    def know_classes(self, names: Mapping[int, str]) -> None:
        """Take the dataset's class names, before the first sample."""
        self.names = ClassNames(names)

    @classmethod
    def list_joint_outputs(cls, options: Any, outputs: Values) -> list[str]:
        """List the outputs that reach `read` together, as a dict. With none, each gets a check of its own."""
        return []

    def is_one_sample(self, output: Any, labels: Any) -> bool:
        """Tell whether these lack the axis that would count samples. It is asked only where there is no dataset."""
        return False

    def choose_joiner(self, batch: Samples) -> Joiner:
        return Spans() if batch.windows else Choices() if batch.choices and self.answers_in_classes else Joiner()

    @abstractmethod
    def read_label(self, label: Any) -> Any: ...

    @abstractmethod
    def read(self, output: Any, label: Any) -> Any:
        """Read a side's answer. `label` has been through `read_label`."""

    def stand_in(self, output: Any) -> Any:
        """Read the reference's answer as a label."""
        return self.read_label(output)

    @abstractmethod
    def compute_statistics(self, answer: Any, label: Any) -> Statistics: ...

    @abstractmethod
    def score_sample(self, sample: Statistics) -> float:
        """Say how well one sample did, in the metric's direction. It ranks those that got worse and better."""

    @abstractmethod
    def describe(self, answer: Any) -> str:
        """Put an answer or a label in words."""

    def describe_in(self, name: str | None, answer: Any) -> str:
        """Put an answer in words, for a metric whose answers point into the sample's own text."""
        return self.describe(answer)

    def list_ranked(self, answer: Any, theirs: Any) -> list[RankedText]:
        """List the texts whose ranks explain a sample's score."""
        return []

    def name_in_matrix(self, index: int) -> str:
        return self.names[index]

    def describe_miss(self, sample: Sample) -> str:
        return describe_mismatch(sample.answer, sample.truth)

    def compute_more_figures(self, samples: Sequence[Statistics], counts: Array) -> dict[str, float]:
        return {}

    def require_same_classes(self, pairs: Pairs, ignored: Collection[int]) -> None:
        """Refuse labels and answers whose ids mean different things. `pairs` has those of all samples."""

    def finish(self) -> None:
        """Refuse, or warn of, what only all samples together show."""

    def review(self, verdict: Verdict, tally: SampleCounts) -> None:
        """Overturn a pass of the gates that rests on something arbitrary."""


class PooledMetric(TaskMetric[Statistics]):
    """Such a metric ignores the answers' scale, so how well a sample did shows only among all the others."""

    perfect = None
    smallest_change: ClassVar[float] = 0.0  # Rounding alone may move a sample's score so far.

    def score_sample(self, sample: Statistics) -> float:
        return math.nan

    @abstractmethod
    def score_among_all(self, samples: Sequence[Statistics]) -> Array:
        """Say how well each of one side's samples did."""


class SumMetric(SumScoring, TaskMetric[Numbers]):
    def score_sample(self, sample: Numbers) -> float:
        with np.errstate(all="ignore"):
            return float(self.compute_values(np.array(sample, np.float64)[:, None])[0])


class ShareMetric(ShareScoring, SumMetric):
    def score_sample(self, sample: Numbers) -> float:
        right, whole = sample
        return right / whole if whole else 1.0


class ErrorMetric(SumMetric):
    """Its statistics are the sum of a sample's errors, each raised to `power`, and the sample's size."""

    higher_is_better = False
    perfect = 0.0
    power: ClassVar[int] = 1

    def compute_values(self, totals: Array) -> Array:
        return np.asarray((totals[0] / totals[1]) ** (1 / self.power))

    def score_sample(self, sample: Numbers) -> float:
        error, size = sample
        return float((error / max(size, 1)) ** (1 / self.power))
