"""Measure the units' harms on batches that take each way through the graph's branches."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from orchestrator.analysis.graphs.harm import HarmMeter, HarmSample
from orchestrator.analysis.graphs.parts import GraphParts
from orchestrator.analysis.mend.budget import Budget
from orchestrator.analysis.mend.ranking import Ranking
from orchestrator.analysis.worst_batches import WorstBatch
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.case_run import CaseRun
from orchestrator.tensors.plain.signature import copy_value

_MOST_LOOKED_AT = 16


class _Way(NamedTuple):
    source: GraphParts
    first: WorstBatch
    samples: list[HarmSample]


class Survey:
    """It has the worst batches and, of the `others`, one for each further way."""

    def __init__(
        self, run: CaseRun, failing: Collection[str], worst: Iterable[WorstBatch], others: list[CaseBatch]
    ) -> None:
        self._run, self._failing, self._ways = run, failing, dict[tuple[bool, ...], _Way]()
        for batch in worst:
            self._add(batch, is_wanted=True)
        for batch in self._answer(others[:_MOST_LOOKED_AT]) if any(self._ways) else ():
            self._add(batch, is_wanted=False)

    def _answer(self, batches: list[CaseBatch]) -> Iterator[WorstBatch]:
        for number, batch in enumerate(batches):
            self._run.reset()
            pairing = self._run.run_batch(batch)
            yield WorstBatch(0, number, pairing, [copy_value(side.last_state) for side in self._run.sides])

    def _add(self, batch: WorstBatch, *, is_wanted: bool) -> None:
        sample = HarmSample(self._run, batch, self._failing)
        source = self._ways[()].source if () in self._ways else GraphParts(self._run.sides[1], sample.inputs)
        way = self._ways.setdefault(tuple(source.taken), _Way(source, batch, []))
        if is_wanted or not way.samples:
            way.samples.append(sample)

    @property
    def sources(self) -> list[GraphParts]:
        return [way.source for way in self._ways.values()]

    def measure(self, ranking: Ranking, budget: Budget) -> None:
        model = self._run.model
        assert model is not None
        for source, first, samples in self._ways.values():
            model.reset()
            inputs = model.build_inputs(first.pairing.batch.for_model) | first.states[0]
            ranking.measure(HarmMeter(GraphParts(model.side, inputs), source), samples, budget)
