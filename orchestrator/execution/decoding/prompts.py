"""Turns a batch into prompts, padded on the left, so that every answer starts in the same column."""

from orchestrator.common.dtypes import PerSample
from orchestrator.common.errors import DataError
from orchestrator.common.wording import listing
from orchestrator.datasets.text.tokenizer import pad_rows
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.tensors.plain.signature import describe_values
from orchestrator.tensors.plain.token_inputs import CACHE_POSITIONS, IDS, MASK, POSITIONS, TYPES


def list_tokens(batch: SideBatch) -> list[list[int]]:
    """Return the tokens of each text, without its padding."""
    ids, real = batch.inputs.get(IDS), batch.real
    rows = list(batch.inputs[IDS]) if isinstance(ids, PerSample) or getattr(ids, "ndim", 0) == 2 else []
    if not rows or any(row.ndim != 1 or row.dtype.kind not in "iu" for row in rows):
        raise DataError(
            f"`generate` needs prompts as {IDS!r}, whole numbers of the shape [texts, tokens], and the data has "
            f"{listing(describe_values(batch.inputs))}"
        )
    if real is None and MASK in batch.inputs:
        raise DataError(f"`generate` needs {MASK!r} in the shape of {IDS!r}")
    mask = batch.inputs.get(MASK)
    if mask is not None and mask.dtype.kind in "iub" and not mask.any():  # Only floats would be an additive mask.
        return [[] for _ in rows]
    return [(row if real is None else row[real[i]]).tolist() for i, row in enumerate(rows)]


def to_prompts(batch: SideBatch) -> SideBatch:
    tokens = list_tokens(batch)
    if [] in tokens:
        raise DataError(
            f"the prompt {batch.samples.quote(tokens.index([]))} has no tokens, so there is nothing to continue"
        )
    others = {name: value for name, value in batch.inputs.items() if name not in (IDS, MASK, TYPES)}
    for name, value in others.items():
        if name == POSITIONS or getattr(value, "shape", ())[:2] == getattr(batch.inputs[IDS], "shape", None):
            raise DataError(f"{name!r} has a value for each token, and `generate` can't supply those of new tokens")
    pad = batch.form.padding.values.get(IDS, 0) if batch.form.padding else 0
    inputs = {
        IDS: pad_rows(tokens, pad, on_left=True),
        MASK: pad_rows([[1] * len(each) for each in tokens], 0, on_left=True),
    }
    made = {IDS, MASK, TYPES, POSITIONS, CACHE_POSITIONS}
    form = batch.form._replace(adaptable=batch.form.adaptable | made)
    return batch._replace(inputs=inputs | others, form=form, real=inputs[MASK] != 0, mask_name=MASK)
