"""Say where a side has put what is relevant, and which texts have moved against the reference's order."""

import math
from typing import NamedTuple

from orchestrator.checks.metrics.rankings.candidates import Grades, Ranking
from orchestrator.common.wording import listing, shorten, to_printable
from orchestrator.records.explanations import RankedText

_MOST_RELEVANT, _MOST_OTHERS, _LONGEST_TEXT = 5, 3, 200


class Placing(NamedTuple):
    ranking: Ranking
    grades: Grades

    def map_ranks(self) -> dict[int, int]:
        return {number: rank for rank, number in enumerate(self.ranking.numbers.tolist(), 1)}

    def describe(self) -> str:
        scores, found = self.ranking.scores, (rank for x, rank in self.map_ranks().items() if x in self.grades)
        ranks = [f"{rank} (in a tie)" if (scores == scores[rank - 1]).sum() > 1 else rank for rank in found]
        beyond = [f"over {len(self.ranking.numbers):,}"] * (len(ranks) < len(self.grades))
        return f"{'rank' if len(self.grades) == 1 else 'ranks'} {listing([*ranks, *beyond], 10)}"


def describe_furthest_fall(texts: list[RankedText]) -> str | None:
    falls = [(x.reference_rank, x.rank or math.inf) for x in texts if x.grade and x.reference_rank]
    then, now = max(falls, key=lambda ranks: 1 / ranks[0] - 1 / ranks[1], default=(0, 0))
    where = "far down" if now == math.inf else f"at rank {now:,}"
    return f"what the reference has at rank {then:,}, the model has {where}" if then < now else None


def list_moves(own: Placing, theirs: Placing | None, k: int) -> list[RankedText]:
    """List the relevant texts that fell furthest, and the others that have passed them, in the model's order."""
    ranks, before = own.map_ranks(), theirs.map_ranks() if theirs else {}

    def measure_fall(number: int) -> tuple[bool, float]:
        now, then = ranks.get(number, math.inf), before.get(number, math.inf)
        return then <= k < now, 1 / then - 1 / now

    relevant = sorted(own.grades, key=measure_fall, reverse=theirs is not None)[:_MOST_RELEVANT]
    lowest = min(max(ranks.get(number, math.inf) for number in relevant), k)
    others = [number for number, rank in ranks.items() if rank <= lowest and number not in own.grades]
    was_at = before.get(relevant[0], math.inf)
    others.sort(key=lambda number: before.get(number, math.inf) < was_at)
    shown = [*relevant, *others[:_MOST_OTHERS]]
    return [
        RankedText(
            text=to_printable(shorten(own.ranking.among.describe(number), _LONGEST_TEXT)),
            grade=own.grades.get(number, 0),
            rank=ranks.get(number),
            reference_rank=before.get(number),
        )
        for number in sorted(shown, key=lambda number: ranks.get(number, math.inf))
    ]
