"""Makes the case's own batch in the other sizes that a benchmark's `shapes` asks for."""

import math

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.errors import DataError
from orchestrator.common.wording import suggest
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.specs.tensor_specs import MOST_GENERATED_BYTES


def reshape(batch: SideBatch, shapes: dict[str, list[int]]) -> SideBatch:
    """Repeat or cut the batch's own values along each axis, so that token ids and masks stay valid."""
    inputs = dict(batch.inputs)
    for name, shape in shapes.items():
        value = inputs.get(name)
        if not isinstance(value, np.ndarray):
            raise DataError(f"`shapes` names {name!r}, which is not a tensor among the inputs; {suggest(name, inputs)}")
        if math.prod(shape) * value.itemsize > MOST_GENERATED_BYTES:
            raise DataError(f"`shapes` makes {name!r} larger than the limit of 8 GiB for a generated tensor")
        if not value.size:  # A cache is empty at its first step.
            inputs[name] = (
                np.full(shape, "", value.dtype) if value.dtype == dtypes.TEXT else np.zeros(shape, value.dtype)
            )
        elif value.ndim == len(shape) > 0:
            inputs[name] = value[np.ix_(*(np.arange(new) % old for new, old in zip(shape, value.shape, strict=True)))]
        else:
            inputs[name] = np.resize(value, shape)
    return batch._replace(may_be_filled=batch.may_be_filled and not shapes).replace_inputs(inputs)
