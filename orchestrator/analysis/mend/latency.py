"""Time the mended model in turns with each of the two that it was made from."""

import contextlib

import numpy as np

from orchestrator.execution.answering.answerer import Answerer
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.on_host import timing
from orchestrator.plan.plans import SidePlan
from orchestrator.records.analyses import MendedLatency

_LENGTHS = timing.Length(3), timing.Length(None, seconds=0.3)


def measure_latency(run: CaseRun, mended: SidePlan, batch: CaseBatch) -> MendedLatency:
    assert run.model is not None and run.reference is not None
    variant = run.model.open_variant(mended)
    with contextlib.closing(variant.side):
        own = _bind(variant, [batch.for_model])
        others = _bind(run.model, [batch.for_model]), _bind(run.reference, run.intake.prepare_groups(batch))
        pairs = [np.hstack([timing.time_pairs(own, other, 1, length) for length in _LENGTHS]) for other in others]
    to_model, to_reference = (float(np.median(each[0] / np.maximum(each[1], 1e-6))) for each in pairs)
    return MendedLatency(median_ms=float(np.median(np.hstack(pairs)[0])), to_model=to_model, to_reference=to_reference)


def _bind(answerer: Answerer, batches: list[SideBatch]) -> timing.Measure:
    answerer.reset()
    timer = answerer.build_timer()
    calls = [timer.bind(batch, restore=False) for batch in batches]
    return lambda: sum(call() for call in calls)
