"""Choose the inputs on which both sides are probed."""

import numpy as np

from orchestrator.analysis.spread import measure_spread
from orchestrator.analysis.worst_batches import WorstBatch
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.execution.batches.side_batch import SideBatch, has_rows
from orchestrator.execution.batches.token_mask import read_token_mask
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.outputs.pairing import Pairing


def build_inputs(run: CaseRun, worst: WorstBatch) -> tuple[list[Values], Array | None]:
    """Return each side's inputs and, if the case doesn't judge the padding, which of their tokens are real."""
    assert run.model is not None and run.reference is not None
    run.reset()
    batches, states = _cut_to_one_size(run, worst.pairing), [_adopt_state(*worst.states), worst.states[1]]
    inputs = [
        x.build_inputs(batch) | state
        for x, batch, state in zip((run.model, run.reference), batches, states, strict=True)
    ]
    judges_padding = run.plan.judges_padding and not run.model.side.plan.postprocess
    mask = inputs[0].get(batches[0].mask_name)
    return inputs, None if judges_padding or not isinstance(mask, np.ndarray) else read_token_mask(mask)


def _cut_to_one_size(run: CaseRun, worst: Pairing) -> list[SideBatch]:
    """Return each side's batch. Tensors match only with as many rows, so a size that one has fixed holds for both."""
    batches = [worst.batch.for_model, run.intake.prepare_undivided(worst.batch)]
    if not (run.intake.regroups or batches[0].may_be_filled):
        return batches
    sizes = {side.feed.find_fixed_rows(batch.inputs) for side, batch in zip(run.sides, batches, strict=True)} - {None}
    if len(sizes) > 1:
        raise DataError("the two graphs have different fixed batch sizes, so their tensors can't be matched")
    rows, size = batches[0].rows, next(iter(sizes), None)
    if size is None or size == rows:
        return batches
    errors = np.zeros(rows)
    for name, expected in (worst.expected or {}).items():
        if has_rows(worst.actual[name], rows) and has_rows(expected, rows):
            errors += [measure_spread(worst.actual[name][i : i + 1], expected[i : i + 1]).relative for i in range(rows)]
    worst_first = np.argsort(-errors, kind="stable")
    return [batch.take_rows(np.resize(np.sort(worst_first[:size]), size)) for batch in batches]


def _adopt_state(own: Values, theirs: Values) -> Values:
    """Take the reference's state where it fits, so that earlier batches' errors aren't blamed on its first reader."""
    return {
        name: theirs[name].astype(value.dtype) if name in theirs and theirs[name].shape == value.shape else value
        for name, value in own.items()
    }
