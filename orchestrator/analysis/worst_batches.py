"""The analyses look closely at the batches on which the sides differ most."""

from typing import NamedTuple

from orchestrator.analysis.spread import measure_spread
from orchestrator.common.dtypes import Values
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.tensors.plain.signature import copy_value


class WorstBatch(NamedTuple):
    error: float
    number: int  # Its place among the batches that were seen.
    pairing: Pairing
    states: list[Values]  # What `state` fed each side for it.


class WorstBatches:
    """It observes a run, and keeps the fewest of the worst batches that hold so many samples."""

    def __init__(self, run: CaseRun, samples: int = 1) -> None:
        self._run, self._samples, self._seen = run, samples, 0
        self.kept: list[WorstBatch] = []

    def update(self, pairing: Pairing) -> None:
        spreads = (
            measure_spread(pairing.actual[name], expected, pairing.find_judged(name, self._run.plan))
            for name, expected in (pairing.expected or {}).items()
        )
        error = max((spread.relative for spread in spreads), default=0)
        states = [copy_value(side.last_state) for side in self._run.sides]
        self.kept = sorted([*self.kept, WorstBatch(error, self._seen, pairing, states)], key=lambda each: -each.error)
        while self.kept[1:] and sum(each.pairing.batch.samples.rows for each in self.kept[:-1]) >= self._samples:
            self.kept.pop()
        self._seen += 1
