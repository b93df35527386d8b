"""Score the first `k` of a ranking as trec_eval does: by nDCG, reciprocal rank or recall."""

import math
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import Field

from orchestrator.checks.base import Verdict
from orchestrator.checks.gating.gates import Gates
from orchestrator.checks.gating.judging import apply_gates
from orchestrator.checks.gating.scoring import Extremes, Numbers, SampleCounts
from orchestrator.checks.metrics.base import SumMetric
from orchestrator.checks.metrics.joining import Joiner
from orchestrator.checks.metrics.rankings import candidates, moves
from orchestrator.checks.metrics.rankings.candidates import DOCUMENTS, SCORES, Grades, Ranking
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import format_number
from orchestrator.datasets.batches import Samples
from orchestrator.records.explanations import RankedText, Sample
from orchestrator.specs.fields import Count

_HARDLY_A_TEST, _HIGHEST_GRADE = 0.9, 1e100
_TO_MAKE_IT_A_TEST = "lower `k`, or add candidates that aren't relevant"


class RankOptions(Gates):
    k: Annotated[Count, Field(le=10_000)] = Field(10, description="How many of the best candidates count.")


class _Relevant(NamedTuple):
    grades: Grades  # Where the reference's first k stand in for labels, these fall with its order.
    # These then tie with its last, and so might as well have been among them.
    as_good: tuple[int, ...] = ()

    def grade(self, ranking: Ranking) -> Grades:
        """Without labels, a copy of a relevant document can take its place, since only rounding tells them apart."""
        corpus, best = ranking.among.corpus, ranking.numbers[: len(self.grades)].tolist()
        if not self.as_good or corpus is None or self.grades.keys() >= set(best):
            return self.grades
        missing, grades = defaultdict(list), dict(self.grades)
        for number in self.grades:
            missing[corpus[number].text].append(number)
        for number in best:
            if copies := missing.get(corpus[number].text):
                copies.remove(replaced := number if number in copies else copies[0])
                grades[number] = grades.pop(replaced)
        return grades


class RankMetric(SumMetric):
    """A sample's statistics are its value, its value at worst, and 1.

    At worst, each tie goes against the model. Without labels, the value takes the reference's first k as alike, and
    at worst they are graded by its order.
    """

    Options = RankOptions
    label_kind = "number"
    judges_order = takes_infinity = True
    left_out_when = "no sample has a candidate whose label is above 0"

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._by_chance: Counter[float] = Counter()  # What a random order would score, over both sides' samples.
        self._has_labels = True

    @abstractmethod
    def score_gains(self, gains: Array, ideal: Array) -> float:
        """Score the grades of the first k. `ideal` has those of all relevant candidates, from the highest down."""

    @abstractmethod
    def score_by_chance(self, count: int, ideal: Array) -> float:
        """Return the mean over all orders of so many candidates."""

    @classmethod
    def list_joint_outputs(cls, options: Any, outputs: Values) -> list[str]:
        return [DOCUMENTS, SCORES] if DOCUMENTS in outputs and SCORES in outputs else []

    def is_one_sample(self, output: Any, labels: Any) -> bool:
        return getattr(output, "ndim", 0) == 1

    def choose_joiner(self, batch: Samples) -> Joiner:
        return candidates.choose_joiner(batch)

    def read_label(self, label: Grades) -> _Relevant:
        if not max(label.values()) < _HIGHEST_GRADE:
            raise DataError(f"the grade {max(label.values()):g} is too large to add up")
        return _Relevant(label)

    def stand_in(self, output: Ranking) -> _Relevant:
        best, self._has_labels = output.numbers[: self.options.k].tolist(), False
        tied = output.numbers[output.scores == output.scores[len(best) - 1]]
        grades = 1.0 + np.searchsorted(output.scores[len(best) - 1 :: -1], output.scores[: len(best)])
        return _Relevant(dict(zip(best, grades.tolist(), strict=True)), tuple(tied.tolist()))

    def read(self, output: Ranking, label: _Relevant) -> moves.Placing:
        """Ids settle a tie, as in trec_eval, unless it takes in all candidates. Any other counts against the side."""
        if len(output.numbers) < min(self.options.k, output.among.size):
            raise DataError(f"only its best {len(output.numbers):,} documents are stored, and `k` asks for more")
        is_settled = output.among.corpus is not None and output.scores[0] != output.scores[-1]
        ranking = output if is_settled else _break_ties_against(output, label)
        return moves.Placing(ranking, label.grades if self._has_labels else dict.fromkeys(label.grade(ranking), 1.0))

    def compute_statistics(self, answer: moves.Placing, label: _Relevant) -> Numbers:
        self._by_chance[self.score_by_chance(answer.ranking.among.size, _sort_down(answer.grades))] += 1
        worst = _break_ties_against(answer.ranking, label)
        return self._score(answer.ranking, answer.grades), self._score(worst, label.grade(worst)), 1

    def _score(self, ranking: Ranking, grades: Grades) -> float:
        gains = [grades.get(number, 0.0) for number in ranking.numbers[: self.options.k].tolist()]
        return self.score_gains(np.array(gains), _sort_down(grades))

    def compute_values(self, totals: Array) -> Array:
        return np.asarray(totals[0] / totals[2])

    def score_sample(self, sample: Numbers) -> float:
        value, at_worst, _ = sample
        return float(value if self._has_labels else at_worst)

    def find_extremes(self, samples: Sequence[Numbers], counts: Array) -> Extremes[Numbers]:
        return Extremes((0, 0, 1), (1, 1, 1))

    def score_worthless(self) -> float:
        return math.fsum(value * count for value, count in self._by_chance.items()) / self._by_chance.total()

    def estimate_luck(self, samples: Sequence[Numbers], counts: Array) -> float:
        """Return three standard errors, at most."""
        chance = self.score_worthless()
        return 3 * math.sqrt(max(chance * (1 - chance), 0) / counts.sum())

    def review(self, verdict: Verdict, tally: SampleCounts) -> None:
        if not self._has_labels and self.options.k > 1:
            verdict.message += f"; with no labels, the reference's best {self.options.k:,} count as relevant"
        by_chance = f"a random order scores {format_number(chance := self.score_worthless(), 3)}"
        if chance >= _HARDLY_A_TEST:
            verdict.cannot_fail, verdict.why_zeros_pass = True, f"{by_chance}, so {_TO_MAKE_IT_A_TEST}"
        elif verdict.is_own_choice:
            verdict.why_zeros_pass = f"{by_chance}, so tighten the limit"
        if verdict.passed and any(own[0] != own[1] for own, _ in tally):
            self._try_at_worst(verdict, tally)

    def _try_at_worst(self, verdict: Verdict, tally: SampleCounts) -> None:
        """An index needn't break ties as trec_eval does, and a user of nDCG cares for the order of the first k."""
        at_worst: SampleCounts = Counter()
        for pair, count in tally.items():
            own, theirs = (each and (each[1], each[1], 1) for each in pair)
            at_worst[own, theirs] += count
        scores, trial = self.score_sides(at_worst), Verdict(True)
        apply_gates(trial, self, scores, reference_guesses=False)
        if not trial.passed:
            verdict.passed, verdict.margins = False, trial.margins
            how = "equal scores may come in any order, and in the worst one"
            how = how if self._has_labels else "graded by the reference's order,"
            verdict.message += f"; but {how} the value is {format_number(scores.value, 4)}{trial.message}"

    def describe(self, answer: _Relevant | moves.Placing) -> str:
        return answer.describe() if isinstance(answer, moves.Placing) else f"{len(answer.grades):,} relevant"

    def list_ranked(self, answer: moves.Placing, theirs: moves.Placing | None) -> list[RankedText]:
        return moves.list_moves(answer, theirs, self.options.k)

    def describe_miss(self, sample: Sample) -> str:
        if sample.answer == sample.reference_answer and (fall := moves.describe_furthest_fall(sample.ranked)):
            return fall  # The same ranks are taken, by other texts.
        before = f", and the reference at {sample.reference_answer}" if sample.kind == "lost" else ""
        return f"the model puts what is relevant at {sample.answer}{before}"


def _sort_down(grades: Grades) -> Array:
    return np.array(sorted(grades.values(), reverse=True))


def _break_ties_against(ranking: Ranking, label: _Relevant) -> Ranking:
    if (ranking.scores[1:] != ranking.scores[:-1]).all():
        return ranking
    as_good = set(label.as_good)
    worth = [label.grades.get(number, number in as_good) for number in ranking.numbers.tolist()]
    return ranking._replace(numbers=ranking.numbers[np.lexsort([np.array(worth), -ranking.scores])])


class Ndcg(RankMetric):
    def score_gains(self, gains: Array, ideal: Array) -> float:
        return _discount(gains) / _discount(ideal[: self.options.k])

    def score_by_chance(self, count: int, ideal: Array) -> float:
        return self.score_gains(np.full(min(self.options.k, count), ideal.sum() / count), ideal)


def _discount(gains: Array) -> float:
    return float((gains / np.log2(np.arange(len(gains)) + 2)).sum())


class Mrr(RankMetric):
    def score_gains(self, gains: Array, ideal: Array) -> float:
        """Graded by the reference's order, only its best is a hit. Any of its first k would let a reversal pass."""
        hits = gains > 0 if self._has_labels else gains >= ideal[0]
        return 1 / (int(hits.argmax()) + 1) if hits.any() else 0.0

    def score_by_chance(self, count: int, ideal: Array) -> float:
        places = np.arange(min(self.options.k, count - len(ideal) + 1))
        hits = len(ideal) / (count - places)  # These are the chances at each rank, after none above it.
        return float((hits * np.cumprod([1, *(1 - hits[:-1])]) / (places + 1)).sum())


class Recall(RankMetric):
    def score_gains(self, gains: Array, ideal: Array) -> float:
        return int(np.count_nonzero(gains)) / len(ideal)

    def score_by_chance(self, count: int, ideal: Array) -> float:
        return min(int(self.options.k), count) / count
