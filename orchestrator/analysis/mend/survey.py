"""Measure the units' harms on batches that take each way through the graph's branches."""

import itertools
import statistics
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, Protocol

from orchestrator.analysis.graphs.harm import BatchSample, HarmMeter, HarmSample
from orchestrator.analysis.graphs.parts import GraphParts
from orchestrator.analysis.mend.budget import Budget
from orchestrator.analysis.mend.costs import Way
from orchestrator.analysis.mend.ranking import Ranking
from orchestrator.analysis.swaps import Swap, swap_parts
from orchestrator.analysis.worst_batches import WorstBatch
from orchestrator.execution.batches.side_batch import CaseBatch
from orchestrator.execution.case_run import CaseRun
from orchestrator.tensors.plain.signature import copy_value

_MOST_LOOKED_AT, _MOST_SWAPPED = 16, 2


class Survey(Protocol):
    @property
    def sources(self) -> list[Way]:
        """Each part of the source is here once for each way through it."""

    def measure(self, ranking: Ranking, budget: Budget) -> None: ...


def open_survey(run: CaseRun, failing: Collection[str], worst: Iterable[WorstBatch], others: list[CaseBatch]) -> Survey:
    return _SurveyOfParts(run, worst) if run.sides[0].loaded.parts else _SurveyOfAGraph(run, failing, worst, others)


class _SurveyOfParts:
    """Its ways are the encoder, an answer's first step, and its later ones."""

    def __init__(self, run: CaseRun, worst: Iterable[WorstBatch]) -> None:
        self._ways: dict[str, list[Swap]] = {}
        for batch in itertools.islice(worst, _MOST_SWAPPED):
            for swap in swap_parts(run, batch.pairing):
                self._ways.setdefault(swap.stage, []).append(swap)
        firsts = (swaps[0] for swaps in self._ways.values())
        self.sources = [Way(GraphParts(x.sides[1], x.calls[-1][1]), x.part, x.repeats) for x in firsts]

    def measure(self, ranking: Ranking, budget: Budget) -> None:
        for (source, part, _), swaps in zip(self.sources, self._ways.values(), strict=True):
            if ranking.has_units_in(part):
                meter = HarmMeter(GraphParts(swaps[0].sides[0], swaps[0].calls[0][0]), source)
                samples = [HarmSample(fed, swap.outputs[1][:1]) for swap in swaps for _, fed in swap.calls]
                ranking.measure(meter, samples, budget, part, statistics.fmean(swap.mean_kl for swap in swaps))


class _Sampled(NamedTuple):
    source: GraphParts
    first: WorstBatch
    samples: list[HarmSample]


class _SurveyOfAGraph:
    """It has the worst batches and, of the `others`, one for each further way."""

    def __init__(
        self, run: CaseRun, failing: Collection[str], worst: Iterable[WorstBatch], others: list[CaseBatch]
    ) -> None:
        self._run, self._failing, self._ways = run, failing, dict[tuple[bool, ...], _Sampled]()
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
        sample = BatchSample(self._run, batch, self._failing)
        source = self._ways[()].source if () in self._ways else GraphParts(self._run.sides[1], sample.inputs)
        way = self._ways.setdefault(tuple(source.taken), _Sampled(source, batch, []))
        if is_wanted or not way.samples:
            way.samples.append(sample)

    @property
    def sources(self) -> list[Way]:
        return [Way(way.source) for way in self._ways.values()]

    def measure(self, ranking: Ranking, budget: Budget) -> None:
        model = self._run.model
        assert model is not None
        for source, first, samples in self._ways.values():
            model.reset()
            inputs = model.build_inputs(first.pairing.batch.for_model) | first.states[0]
            ranking.measure(HarmMeter(GraphParts(model.side, inputs), source), samples, budget)
