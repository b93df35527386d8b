"""Search for the cheapest units with which the case passes. Every candidate is a real, edited graph.

A graph with switches only ranks the units, since a runtime's fusions change the result.
"""

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from orchestrator import minimiser
from orchestrator.analysis.graphs.units import Unit
from orchestrator.analysis.mend.allowance import Checks, Use
from orchestrator.analysis.mend.budget import Budget
from orchestrator.analysis.mend.costs import Costs
from orchestrator.analysis.mend.graph_pairs import GraphPairs
from orchestrator.analysis.mend.judging import Judge
from orchestrator.analysis.mend.ranking import Ranking
from orchestrator.common.errors import CaseError, describe
from orchestrator.common.wording import plural, to_one_line
from orchestrator.specs.models import ModelReference, name_local_files

Kept = frozenset[Unit]


class Attempt(NamedTuple):
    kept: Kept
    added_bytes: int
    use: Use
    checks: Checks


class Search:
    def __init__(self, graphs: GraphPairs, judge: Judge, ranking: Ranking, costs: Costs, budget: Budget) -> None:
        self._graphs, self._judge, self._ranking, self._costs, self._budget = graphs, judge, ranking, costs, budget
        self.attempts: list[Attempt] = []
        self.errors: list[str] = []  # They come from the attempts that couldn't be run.
        self._current: dict[Kept, Attempt] = {}  # These were made on the samples that the search has now.

    def forget(self) -> None:
        self._current = {}

    def find_best(self, aim: float) -> Kept | None:
        """Return the cheapest of the sets tried so far that use at most this share of the allowance."""
        enough = (kept for kept, attempt in self._current.items() if attempt.use.is_within(aim))
        return min(enough, key=self._costs.weigh, default=None)

    def find_closest(self) -> Kept | None:
        return min(self._current, key=lambda kept: self._current[kept].use.share, default=None)

    def minimise(self, aim: float) -> Kept | None:
        """Return None if not even all units are enough."""

        def holds(units: Sequence[Unit]) -> bool:
            return self.attempt(units).use.is_within(aim)

        if holds([]):
            return Kept()
        prefix = minimiser.find_shortest_prefix(self._ranking.list_in_order(), holds)
        if not holds(prefix):
            return None
        costliest_first = sorted(prefix, key=lambda unit: self._costs.weigh([unit]))[::-1]
        return _simplify(minimiser.prune(costliest_first, holds, self._guess_what_may_go(prefix)))

    def _guess_what_may_go(self, prefix: list[Unit]) -> Callable[[Sequence[Unit]], bool]:
        """A set that leaves more harm than a shorter prefix, which failed, could only pass by luck."""
        too_much = self._ranking.measure_harm_left(prefix[:-1])
        return lambda dropped: self._ranking.measure_harm_left(set(prefix).difference(dropped)) < too_much

    def attempt(self, units: Collection[Unit]) -> Attempt:
        if (kept := _simplify(units)) not in self._current:
            self._budget.spend(f"trying {plural(len(kept), 'unit')} in float{self._describe_closest()}")
            saved = self._graphs.save_to_try(kept, self._budget.scratch / f"tried-{self._budget.spent}")
            self._current[kept] = Attempt(kept, saved.added_bytes, *self._try(name_local_files(saved.graphs)))
            self.attempts.append(self._current[kept])
            for file in saved.written:
                file.unlink()
        return self._current[kept]

    def _try(self, model: ModelReference) -> tuple[Use, Checks]:
        try:
            return self._judge.try_on_searched(model)
        except Exception as error:  # A runtime may refuse one mix of types, or a hook its NaN, and take the next.
            self.errors.append(to_one_line(str(error) if isinstance(error, CaseError) else describe(error), 400))
            return Use(math.inf, math.inf), {}

    def _describe_closest(self) -> str:
        if not self.attempts or (last := self.attempts[-1]).use.share == math.inf:
            return ""
        return f"; {len(last.kept):,} used {last.use.share:.0%} of the allowance"


def _simplify(units: Collection[Unit]) -> Kept:
    return Kept(unit for unit in units if unit.scope == "all" or unit.whole not in units)
