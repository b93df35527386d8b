"""Score F1, Dice and IoU: how far the answers and the labels overlap in each class, and on average."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from orchestrator.checks.gating.scoring import Extremes, Scorer
from orchestrator.checks.metrics.classes.class_metric import ClassMetric, ClassMetricOptions, count_classes
from orchestrator.checks.numerics.numbering import Pairs
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError

_WHITE = 255


class OverlapOptions(ClassMetricOptions):
    average: Literal["macro", "micro", "weighted", "binary"] = Field(
        "macro", description="How to average over the classes."
    )


class ClassCounts(NamedTuple):
    class_id: int
    both: int
    labelled: int
    answered: int


Counts = tuple[ClassCounts, ...]


class F1(ClassMetric[Counts]):
    Options = OverlapOptions
    undefined_when = "the classes that count are in no label and no answer"

    @staticmethod
    def compute_overlap(both: Any, labelled: Any, answered: Any) -> Any:
        return 2 * both / (labelled + answered)

    def compute_statistics(self, answer: Array, label: Array) -> Counts:
        if self.options.average == "binary":
            self.require_labels_below(2, label, "`average: binary` is for the classes")
        both, labelled, answered = count_classes(label[answer == label]), count_classes(label), count_classes(answer)
        classes = sorted(labelled | answered)
        return tuple(ClassCounts(each, both[each], labelled[each], answered[each]) for each in classes)

    def make_scorer(self, samples: Sequence[Counts]) -> Scorer:
        from scipy import sparse

        table = np.fromiter((count for sample in samples for each in sample for count in each), np.int64).reshape(-1, 4)
        owners = np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])
        if self.options.average == "binary":
            table, owners = table[table[:, 0] == 1], owners[table[:, 0] == 1]
        classes, rows = np.unique(table[:, 0] * (self.options.average != "micro"), return_inverse=True)
        shape = len(classes), len(samples)
        matrices = [sparse.csc_array((column, (rows, owners)), shape, np.float64) for column in table[:, 1:].T]

        def score(weights: Array) -> Array:
            both, labelled, answered = (matrix @ weights for matrix in matrices)
            shares = labelled if self.options.average == "weighted" else np.ones_like(labelled)
            overlaps = self.compute_overlap(both, labelled, answered)
            return np.asarray((shares * overlaps).sum(axis=0) / shares.sum(axis=0))

        return score

    def find_extremes(self, samples: Sequence[Counts], counts: Array) -> Extremes[Counts]:
        totals: Counter[int] = Counter()
        for sample, count in zip(samples, counts.tolist(), strict=True):
            for each in sample:
                totals[each.class_id] += count * each.labelled

        def measure_influence(each: ClassCounts) -> float:
            if self.options.average == "macro":
                return each.labelled / max(totals[each.class_id], 1)
            return each.labelled * (self.options.average != "binary" or each.class_id == 1)

        heaviest = max(samples, key=lambda sample: sum(map(measure_influence, sample)))
        sizes = [(each.class_id, each.labelled) for each in heaviest if each.labelled]
        worst = tuple(ClassCounts(each, 0, size, size) for each, size in sizes)
        return Extremes(worst, tuple(ClassCounts(each, size, size, size) for each, size in sizes))

    def score_sample(self, sample: Counts) -> float:
        overlaps = [self.compute_overlap(each.both, each.labelled, each.answered) for each in sample]
        return sum(overlaps) / len(overlaps) if overlaps else 1.0


class Dice(F1):
    is_for_pixels = True

    def require_same_classes(self, pairs: Pairs, ignored: Collection[int]) -> None:
        """In a mask, 255 may stand for the foreground or for no label. Taken for the wrong one, it skews the figure."""
        labels, answers = {label for label, _ in pairs}, {answer for _, answer in pairs}
        if _WHITE in ignored and labels == {0}:
            raise DataError(
                "with 255 left out, every label is 0, so a model that finds nothing would be perfect; "
                "if 255 is the foreground, label it 1 and remove `ignore`, or the processor's `do_reduce_labels`"
            )
        if _WHITE in labels - answers and len(labels) < _WHITE / 2:
            raise DataError(
                "some labels are 255, and no answer is; "
                + ("label the foreground 1" if labels <= {0, _WHITE} else "`ignore: 255` leaves those pixels out")
            )
        if _WHITE in answers and answers <= {0, _WHITE} and labels == {0, 1}:
            raise DataError("the answers are 0 and 255, and the labels 0 and 1; `threshold: 127` makes 255 class 1")


class Iou(Dice):
    @staticmethod
    def compute_overlap(both: Any, labelled: Any, answered: Any) -> Any:
        return both / (labelled + answered - both)
