"""Judge classification accuracy: the label must be among a row's k highest scores."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from orchestrator.checks.base import Batch, Share, Verdict, declare_directions
from orchestrator.checks.comparators.rows.row_comparator import ClassScores, build_sample
from orchestrator.checks.gating.gates import Gate, Gates
from orchestrator.checks.gating.judging import apply_gates
from orchestrator.checks.gating.scoring import SampleCounts, ShareScoring
from orchestrator.checks.numerics.chunks import measure_rows
from orchestrator.checks.numerics.confusion import ConfusionCounts
from orchestrator.checks.numerics.numbering import doubt_folder_numbers
from orchestrator.checks.numerics.scores import find_best, find_best_classes, take_scores
from orchestrator.checks.numerics.threaded_chunks import Scratch, count_in_rows, map_rows
from orchestrator.checks.selection import ClassOptions
from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array
from orchestrator.common.errors import DataError
from orchestrator.common.notices import Code, Notice
from orchestrator.common.wording import format_percent, format_shape, plural
from orchestrator.records.explanations import MOST_SAMPLES, Explanation, Sample, SampleKind
from orchestrator.specs.fields import Count


class TopKOptions(Gates, ClassOptions):
    k: Count = Field(1, description="How many of the highest scores may hold the label.")
    min_accuracy: Share | None = Field(None, description="The lowest accuracy that passes: 1, if it has no other gate.")
    ties: Literal["miss", "first"] = Field(
        "miss", description="An equal score counts as higher, or the lower index wins."
    )
    label_offset: int = Field(0, strict=True, ge=-(2**31), le=2**31, description="Added to the labels.")

    @model_validator(mode="after")
    def _require_one_floor(self) -> Self:
        if self.min is not None and self.min_accuracy is not None:
            raise ValueError("`min` and `min_accuracy` mean the same; state one")
        return self

    @property
    def stated(self) -> list[Gate]:
        gates = super().stated
        if self.min_accuracy is not None or not gates:
            floor = 1.0 if self.min_accuracy is None else float(self.min_accuracy)
            gates.insert(0, Gate("min_accuracy", "value", True, floor))
        return [gate._replace(share_name="accuracy") if gate.figure == "value" else gate for gate in gates]

    @property
    def floor(self) -> float:
        return max((gate.limit for gate in self.stated if gate.figure == "value" and gate.is_floor), default=0)


class _Placing(NamedTuple):
    """This says where each row puts its label."""

    hit: Array
    answer: Array  # The label if it is a hit; otherwise the best other class, which may only tie with it.
    missed_by_a_tie: Array


class TopK(ClassScores, ShareScoring):
    Options = TopKOptions
    accepts_labels = True
    label_kind = "class"
    value_name = "accuracy"
    directions = declare_directions(
        higher="correct accuracy accuracy_bound accuracy_other_bound relative relative_bound lower_bound",
        lower="drop drop_bound",
        neither="rows tied reference_correct lost gained samples_needed",
    )

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._counts: Counter[str] = Counter()
        self._samples: list[Sample] = []
        self._confusion = ConfusionCounts()
        self._first_choices = ConfusionCounts()  # The reference's, which show whether it guesses, whatever `k` is.
        self._names: Mapping[int, str] = {}
        self._by_sample: Counter[tuple[int, ...]] = Counter()  # It counts (hits, the reference's hits, rows).
        self._paired = self._has_labels = False
        self._may_be_ids = self._is_one_hot = True

    @classmethod
    def find_lack(cls, options: Any, given: set[str]) -> str | None:
        if options.compare_sides and not ("labels" in given and given & {"reference", "expected"}):
            return f"`labels` and a `reference`, for `{options.compare_sides[0]}`"
        return super().find_lack(options, given)

    @property
    def has_failed(self) -> bool:
        return bool(self._counts["correct"] < self._counts["rows"] and self.options.floor >= 1)

    def update(self, batch: Batch) -> None:
        rows, classes = measure_rows(batch.actual)
        if self.options.k >= classes:
            raise DataError(
                f"k is {self.options.k} and rows have {plural(classes, 'score')}, so no row could miss; "
                "lower `k`, or say with `axis` where the classes lie"
            )
        labels = None if batch.labels is None else self._read_labels(batch.labels, batch, rows, classes)
        self._note_whether_ids(batch.actual)
        self._has_labels, self._names = labels is not None, (labels is not None and batch.classes) or {}
        self._paired = labels is not None and batch.expected is not None
        if labels is None:
            assert batch.expected is not None
            wanted, theirs = find_best_classes(batch.expected)[0], None
        else:
            wanted, theirs = labels, None if batch.expected is None else self._place(batch.expected, labels)
        own = self._place(batch.actual, wanted)
        hit, other_hit = own.hit, (theirs or own).hit
        if self.options.confidence:  # The rows of one sample are right and wrong together.
            sums = batch.sum_by_sample(hit, other_hit, np.ones(rows)).astype(np.int64)
            distinct, repeats = np.unique(sums.T, axis=0, return_counts=True)
            self._by_sample.update(dict(zip(map(tuple, distinct.tolist()), repeats.tolist(), strict=True)))
        if self.options.compare_sides and batch.expected is not None:
            first_choices = find_best_classes(batch.expected)[0]
            self._first_choices.add(wanted, first_choices, first_choices)
        if not batch.passages:
            self._confusion.add(wanted, own.answer, theirs.answer if theirs else None)
        kinds: dict[SampleKind, Array] = {
            "lost": other_hit & ~hit,
            "gained": hit & ~other_hit,
            "wrong": ~hit & ~other_hit,
        }
        for kind, mask in kinds.items():
            for i in np.flatnonzero(mask)[: max(MOST_SAMPLES[kind] - self._counts[kind], 0)].tolist():
                ids = [int(wanted[i]), *(int(side.answer[i]) for side in (own, theirs) if side)]
                self._samples.append(build_sample(batch, i, kind, ids, self._name_class))
            self._counts[kind] += int(mask.sum())
        zeros = int((wanted < self.options.k).sum()) if self.options.ties == "first" else 0
        self._counts.update(rows=rows, correct=int(hit.sum()), zeros=zeros, tied=int(own.missed_by_a_tie.sum()))

    def _place(self, scores: Array, labels: Array) -> _Placing:
        return _Placing(*map_rows(self._place_chunk, scores, labels))

    def _place_chunk(self, _: Scratch, scores: Array, column: Array) -> _Placing:
        labels = column[:, 0]
        best, own = find_best(scores)[0], take_scores(scores, labels)[:, None]
        higher, is_level = count_in_rows(scores > own), scores == own
        is_level[np.arange(len(labels)), labels] = False
        rivals: Array | int = 0
        if is_level.any():
            counts_against = np.arange(scores.shape[1]) < column if self.options.ties == "first" else True
            rivals = count_in_rows(is_level & counts_against)
            best = np.where(best == labels, is_level.argmax(axis=1), best)
        hit = higher + rivals < self.options.k
        return _Placing(hit, np.where(hit, labels, best), ~hit & (higher < self.options.k))

    def _name_class(self, index: int) -> str:
        return self._names.get(index - self.options.label_offset, str(index))

    def _note_whether_ids(self, actual: Array) -> None:
        """Note whether the scores may be ids. Narrow integers are likely quantised, and one-hot rows are scores."""
        if actual.dtype.kind not in "iu" or actual.itemsize < 4 or actual.min() < 0:
            self._may_be_ids = False
        elif (actual.sum(axis=-1) != 1).any():
            self._is_one_hot = False

    def _read_labels(self, labels: Array, batch: Batch, rows: int, classes: int) -> Array:
        if labels.size != rows:
            counts = f"{plural(labels.size, 'label')} for {plural(rows, 'row')} ({format_shape(batch.actual.shape)})"
            if labels.size == batch.actual.size:
                raise DataError(
                    f"{counts}; the output may hold class ids, which `accuracy` and `exact` take, and not scores"
                )
            raise DataError(counts + ("; `axis` says where the classes lie" if batch.actual.ndim > 2 else ""))
        try:
            indices: Array = dtypes.convert(labels, np.dtype(np.int64)).reshape(-1) + self.options.label_offset
        except DataError as error:
            raise DataError(f"labels must be class indices: {error}") from None
        outside = np.flatnonzero((indices < 0) | (indices >= classes))
        if len(outside):
            raise DataError(
                f"label {indices[outside[0]]} of row {batch.number_row(int(outside[0]))} is outside 0…{classes - 1}; "
                "the dataset's `classes` numbers them, `label_offset` shifts them all, and `ignore` leaves one out"
            )
        return indices

    def score_worthless(self) -> float:
        return self._counts["zeros"] / self._counts["rows"]

    def verdict(self) -> Verdict:
        options, counts = self.options, self._counts
        rows, correct, lost, gained = (counts[key] for key in ("rows", "correct", "lost", "gained"))
        reference = correct + lost - gained
        message = f"top-{options.k}: {correct:,} of {rows:,} right ({format_percent(correct / rows, options.floor)})"
        verdict = Verdict(True, {"rows": rows, "correct": correct, "accuracy": correct / rows}, message)
        if tied := counts["tied"]:
            verdict.metrics["tied"] = tied
            advice = ", which `ties: first` gives to the lower index" if options.ties == "miss" else ""
            verdict.message += f"; {tied:,} of the {rows - correct:,} missed only by ties{advice}"
        if self._paired:
            verdict.metrics |= {"reference_correct": reference, "lost": lost, "gained": gained}
            verdict.message += f"; the reference gets {reference:,} ({lost:,} lost, {gained:,} gained)"
        tally: SampleCounts = Counter()
        for (own, theirs, size), repeats in (self._by_sample or {(correct, reference, rows): 1}).items():
            tally[(own, size), (theirs, size) if self._paired else None] += repeats
        apply_gates(verdict, self, self.score_sides(tally), reference_guesses=self._first_choices.reference_guesses())
        if options.confidence:
            figure = "accuracy" if options.min_relative is None else "relative"
            verdict.metrics["lower_bound"] = verdict.metrics[f"{figure}_bound"]
        if self._may_be_ids and not self._is_one_hot:
            text = "the scores are whole numbers from 0 up, like class ids; if they are those, use `exact`"
            verdict.warnings.append(Notice(text, Code.CLASS_IDS))
        if self._names and not options.label_offset:
            verdict.warnings += doubt_folder_numbers(self._confusion.pairs, self._names)
        if not self._has_labels:  # It then compares two outputs, and scores no task.
            verdict.is_own_choice = not options.floor
            if options.label_offset:
                verdict.warnings.append("`label_offset` has no effect: there are no labels")
        verdict.explanation = self._explain(passed=verdict.passed)
        return verdict

    def _explain(self, *, passed: bool) -> Explanation | None:
        shown = sorted((each for each in self._samples if each.kind != "wrong" or not passed), key=lambda x: x.row)
        confusion = self._confusion.build_matrix(self._name_class, has_labels=self._has_labels)
        if confusion:
            confusion.k = self.options.k
        totals = {each.kind: self._counts[each.kind] for each in shown}
        return Explanation(samples=shown, totals=totals, confusion=confusion) if shown or confusion else None
