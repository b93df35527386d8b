"""Score the first `k` of a ranking as trec_eval does: by nDCG, reciprocal rank or recall."""

import math
from abc import abstractmethod
from collections import Counter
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
    grades: Grades
    # Where the reference's first k stand in for labels, these tie with its last, and so might as well have been.
    as_good: frozenset[int] = frozenset()


class RankMetric(SumMetric):
    """A sample's statistics are its value, its value with each tie against the model, and 1."""

    Options = RankOptions
    label_kind = "number"
    judges_order = takes_infinity = True
    left_out_when = "no sample has a candidate whose label is above 0"

    def __init__(self, options: Any) -> None:
        super().__init__(options)
        self._by_chance: Counter[float] = Counter()  # What a random order would score, over both sides' samples.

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
        best = output.numbers[: self.options.k].tolist()
        tied = output.numbers[output.scores == output.scores[len(best) - 1]]
        return _Relevant(dict.fromkeys(best, 1.0), frozenset(tied.tolist()))

    def read(self, output: Ranking, label: _Relevant) -> moves.Placing:
        """Ids settle a tie, as in trec_eval, unless it takes in all candidates. Any other counts against the side."""
        if len(output.numbers) < min(self.options.k, output.among.size):
            raise DataError(f"only its best {len(output.numbers):,} documents are stored, and `k` asks for more")
        is_settled = output.among.have_ids and output.scores[0] != output.scores[-1]
        return moves.Placing(output if is_settled else _break_ties_against(output, label), label.grades)

    def compute_statistics(self, answer: moves.Placing, label: _Relevant) -> Numbers:
        ideal = np.array(sorted(label.grades.values(), reverse=True))
        self._by_chance[self.score_by_chance(answer.ranking.among.size, ideal)] += 1

        def score(ranking: Ranking) -> float:
            gains = [label.grades.get(number, 0.0) for number in ranking.numbers[: self.options.k].tolist()]
            return self.score_gains(np.array(gains), ideal)

        return score(answer.ranking), score(_break_ties_against(answer.ranking, label)), 1

    def compute_values(self, totals: Array) -> Array:
        return np.asarray(totals[0] / totals[2])

    def find_extremes(self, samples: Sequence[Numbers], counts: Array) -> Extremes[Numbers]:
        return Extremes((0, 0, 1), (1, 1, 1))

    def score_worthless(self) -> float:
        return math.fsum(value * count for value, count in self._by_chance.items()) / self._by_chance.total()

    def estimate_luck(self, samples: Sequence[Numbers], counts: Array) -> float:
        """Return three standard errors, at most."""
        chance = self.score_worthless()
        return 3 * math.sqrt(max(chance * (1 - chance), 0) / counts.sum())

    def review(self, verdict: Verdict, tally: SampleCounts) -> None:
        by_chance = f"a random order scores {format_number(chance := self.score_worthless(), 3)}"
        if chance >= _HARDLY_A_TEST:
            verdict.cannot_fail, verdict.why_zeros_pass = True, f"{by_chance}, so {_TO_MAKE_IT_A_TEST}"
        elif verdict.is_own_choice:
            verdict.why_zeros_pass = f"{by_chance}, so tighten the limit"
        if verdict.passed and any(own[0] != own[1] for own, _ in tally):
            self._try_ties_against(verdict, tally)

    def _try_ties_against(self, verdict: Verdict, tally: SampleCounts) -> None:
        """An index needn't break ties as trec_eval does, so a pass must not rest on that."""
        at_worst: SampleCounts = Counter()
        for pair, count in tally.items():
            own, theirs = (each and (each[1], each[1], 1) for each in pair)
            at_worst[own, theirs] += count
        scores, trial = self.score_sides(at_worst), Verdict(True)
        apply_gates(trial, self, scores, reference_guesses=False)
        if not trial.passed:
            verdict.passed, verdict.margins = False, trial.margins
            verdict.message += (
                "; but that rests on the ids of documents with equal scores, "
                f"and with ties against the model it is {format_number(scores.value, 4)}{trial.message}"
            )

    def describe(self, answer: _Relevant | moves.Placing) -> str:
        return answer.describe() if isinstance(answer, moves.Placing) else f"{len(answer.grades):,} relevant"

    def list_ranked(self, answer: moves.Placing, theirs: moves.Placing | None) -> list[RankedText]:
        return moves.list_moves(answer, theirs, self.options.k)

    def describe_miss(self, sample: Sample) -> str:
        before = f", and the reference at {sample.reference_answer}" if sample.kind == "lost" else ""
        return f"the model has what is relevant at {sample.answer}{before}"


def _break_ties_against(ranking: Ranking, label: _Relevant) -> Ranking:
    if (ranking.scores[1:] != ranking.scores[:-1]).all():
        return ranking
    worth = [label.grades.get(number, number in label.as_good) for number in ranking.numbers.tolist()]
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
        return 1 / (int(np.flatnonzero(gains)[0]) + 1) if gains.any() else 0.0

    def score_by_chance(self, count: int, ideal: Array) -> float:
        places = np.arange(min(self.options.k, count - len(ideal) + 1))
        hits = len(ideal) / (count - places)  # These are the chances at each rank, after none above it.
        return float((hits * np.cumprod([1, *(1 - hits[:-1])]) / (places + 1)).sum())


class Recall(RankMetric):
    def score_gains(self, gains: Array, ideal: Array) -> float:
        return int(np.count_nonzero(gains)) / len(ideal)

    def score_by_chance(self, count: int, ideal: Array) -> float:
        return min(int(self.options.k), count) / count
