"""`pool` turns a model's vector for each token into one for each sample."""

from typing import Any

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.dtypes import Array, Values
from orchestrator.common.errors import DataError
from orchestrator.common.wording import listing
from orchestrator.execution.batches.side_batch import SideBatch, has_rows
from orchestrator.execution.batches.token_mask import list_likely_masks
from orchestrator.execution.job import Job, Role
from orchestrator.plan.side_keys import Pool
from orchestrator.tensors.plain.signature import UNKNOWN, TensorInfo
from orchestrator.tensors.plain.token_inputs import EMBEDDING, MASK
from orchestrator.tensors.sources import Source, Unread

_INSTEAD = "a `postprocess` can pool it instead"


def pool(
    job: Job, way: Pool | None, outputs: Values, batch: SideBatch, role: Role = "model", *, are_files: bool
) -> Values:
    """Return the first output, pooled, in place of all."""
    if way is None or not outputs:
        return outputs
    job.enter("pooling", "data", role)
    if are_files and len(outputs) > 1:
        wanted = {name: value for name, value in outputs.items() if not job.plan.leaves_unchecked(name)}
        if len(wanted) != 1:
            why = f"`pool` reads the first output, and the files of {listing(outputs)} have no order"
            raise DataError(f"{why}; list all but one under `unchecked`")
        outputs = wanted
    name, value = next(iter(outputs.items()))
    vectors: Any = value.read(UNKNOWN) if isinstance(value, Source | Unread) else value
    rows = batch.rows if batch.inputs else dtypes.count_items(vectors) or 0
    subject = f"`pool` reads the first output, which is {TensorInfo.of(vectors, name)}"
    if not has_rows(vectors, rows) or vectors.ndim < 2 or dtypes.kind_of(vectors.dtype) not in ("float", "int"):
        raise DataError(f"{subject}, and needs [{rows}, tokens, values] or [{rows}, values]; {_INSTEAD}")
    real = _find_real_tokens(vectors, batch)
    job.look_for_nan_by_token(outputs | {name: vectors}, real, "before pool", is_reference=role == "reference")
    if real is None:
        if sum(size != 1 for size in vectors.shape[1:]) > 1:
            raise DataError(f"{subject}, and no {MASK!r} of that size marks its real tokens; {_INSTEAD}")
        return {EMBEDDING: vectors.reshape(rows, -1)}
    is_float = dtypes.kind_of(vectors.dtype) == "float"
    pooled = np.zeros((rows, vectors.shape[2]), vectors.dtype if is_float or way != "mean" else np.float32)
    for row in np.flatnonzero(real.any(axis=1)):
        pooled[row] = _pool_one(way, dtypes.widen(vectors[row][real[row]]))
    return {EMBEDDING: pooled}


def _find_real_tokens(vectors: Array, batch: SideBatch) -> Array | None:
    """Return None unless the output has a vector for each token, and it is known which of those are real."""
    if vectors.ndim != 3:
        return None
    if batch.real is not None and batch.real.shape == vectors.shape[:2]:
        return batch.real
    if batch.ids is not None and batch.ids.shape != vectors.shape[:2]:
        return None
    if batch.real is None:  # A hook may have dropped the mask, or it may go by another name.
        was_padded = batch.rows > 1 and (batch.form.padding or getattr(batch.form.processing, "needed_mask", None))
        is_unpadded = not (was_padded or any(list_likely_masks(batch.inputs)))
    else:  # The mask may mark a clip's samples, and the output have frames.
        is_unpadded = bool(batch.real.all())
    return np.ones(vectors.shape[:2], bool) if is_unpadded else None


def _pool_one(way: Pool, tokens: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(tokens.mean(axis=0, dtype=np.float64) if way == "mean" else tokens[0 if way == "cls" else -1])
