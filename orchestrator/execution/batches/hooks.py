"""Calls the user's `preprocess` and `postprocess`."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from orchestrator import user_code
from orchestrator.common.dtypes import Array, Values, to_numpy
from orchestrator.common.errors import CaseError
from orchestrator.common.layouts import Strides
from orchestrator.execution.batches.side_batch import SideBatch
from orchestrator.execution.job import Job, Role
from orchestrator.plan.plans import Plan
from orchestrator.runtimes.python_function import name_outputs
from orchestrator.tensors.plain.signature import UNKNOWN, copy_value
from orchestrator.tensors.sources import Source, Unread

_ALIGNED_BY_MALLOC = 16


def preprocess(job: Job, hook: str, batch: SideBatch, role: Role | None = None) -> SideBatch:
    job.enter("preprocessing", "run", role)
    returned = _call(hook, batch, copy_value(batch.inputs))
    if not isinstance(returned, Mapping):
        raise CaseError("run", f"{hook} must return a dict of inputs")
    inputs = name_outputs(returned)
    form = batch.form._replace(picture=None, layouts={**batch.form.layouts, **_read_layouts(returned)})
    if batch.samples.names is not None:  # The hook may hand on the text or the image that it made its tensors from.
        form = form._replace(optional=form.optional.union(batch.inputs))
    return batch._replace(form=form).replace_inputs(inputs)


def _read_layouts(returned: Mapping[Any, Any]) -> dict[str, Strides]:
    tensors = {str(name): value for name, value in returned.items() if hasattr(value, "dtype")}
    return {name: strides for name, value in tensors.items() if (strides := _read_strides(to_numpy(value)))}


def _read_strides(array: Array) -> Strides | None:
    """Return None for the usual layout, and for one that doesn't count in whole elements."""
    size = array.itemsize
    if array.dtype.hasobject or not array.size or any(stride % size for stride in array.strides):
        return None
    skew = np.lib.array_utils.byte_bounds(array)[0] % _ALIGNED_BY_MALLOC // size
    if array.flags.c_contiguous and not skew:
        return None
    return Strides(array.shape, tuple(stride // size for stride in array.strides), skew)


def postprocess(job: Job, hook: str | None, outputs: Values, batch: SideBatch, role: Role = "model") -> Values:
    if hook is None:
        return outputs
    outputs = {name: x.read(UNKNOWN) if isinstance(x, Source | Unread) else x for name, x in outputs.items()}
    job.look_for_nan(outputs, "before postprocess", is_reference=role == "reference")  # An argmax would hide it.
    job.enter("postprocessing", "run", role)
    return name_outputs(_call(hook, batch, copy_value(outputs), copy_value(batch.inputs)))


def any_takes_samples(plan: Plan) -> bool:
    before = [plan.preprocess, *(side.preprocess for side in plan.sides)]
    after = [plan.postprocess, *(side.postprocess for side in plan.sides)]
    return any(_takes_samples(hook, usual) for usual, hooks in ((1, before), (2, after)) for hook in hooks if hook)


def _call(hook: str, batch: SideBatch, *usual: Values) -> Any:
    if _takes_samples(hook, len(usual)):
        return user_code.call(hook, *usual, samples=[dict(each) for each in batch.samples.details or ()])
    return user_code.call(hook, *usual)


def _takes_samples(hook: str, usual: int) -> bool:
    """One of the usual parameters may have that name too, and so may a setting of the hook's own: `samples=3`."""
    try:
        further = list(inspect.signature(user_code.load_object(hook)).parameters.values())[usual:]
    except (TypeError, ValueError):  # A built-in may not say what it takes.
        return False
    return any(each.name == "samples" and not isinstance(each.default, int | float) for each in further)
