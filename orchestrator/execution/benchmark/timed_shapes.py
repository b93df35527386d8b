"""A benchmark's `shapes`: the case's own batch, in other sizes."""

import dataclasses
import math

import numpy as np

from orchestrator.common import dtypes
from orchestrator.common.errors import DataError
from orchestrator.common.wording import suggest
from orchestrator.datasets.base import DataBatch
from orchestrator.execution.decoding.prompts import stretched
from orchestrator.specs.tensor_specs import MOST_GENERATED_BYTES
from orchestrator.tensors.plain.token_inputs import IDS, MASK


def reshaped(batch: DataBatch, shapes: dict[str, list[int]]) -> DataBatch:
    """The batch's own values, repeated or cut along each axis, so that token ids and masks stay valid."""
    inputs = dict(batch.inputs)
    for name, shape in shapes.items():
        value = inputs.get(name)
        if not isinstance(value, np.ndarray):
            raise DataError(f"`shapes` names {name!r}, which is not a tensor among the inputs; {suggest(name, inputs)}")
        if math.prod(shape) * value.itemsize > MOST_GENERATED_BYTES:
            raise DataError(f"`shapes` makes {name!r} larger than the limit of 8 GiB for a generated tensor")
        if not value.size:  # Such as a cache at its first step.
            inputs[name] = (
                np.full(shape, "", value.dtype) if value.dtype == dtypes.TEXT else np.zeros(shape, value.dtype)
            )
        elif value.ndim == len(shape) > 0:
            inputs[name] = value[np.ix_(*(np.arange(new) % old for new, old in zip(shape, value.shape, strict=True)))]
        else:
            inputs[name] = np.resize(value, shape)
    return dataclasses.replace(batch, inputs=inputs, may_be_filled=batch.may_be_filled and not shapes)


def prompts_reshaped(batch: DataBatch, shapes: dict[str, list[int]]) -> DataBatch:
    """Repeated padding would be stripped, and a shorter prompt timed than was asked for."""
    tiled = reshaped(batch, shapes)
    if IDS not in shapes:
        return tiled
    unpadded = stretched(batch, shapes[IDS]).inputs
    return dataclasses.replace(tiled, inputs=tiled.inputs | {name: unpadded[name] for name in (IDS, MASK)})
