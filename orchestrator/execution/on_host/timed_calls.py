"""Makes the calls that a benchmark times. This runs where the model does."""

import numpy as np

from orchestrator.common.dtypes import Values
from orchestrator.execution.on_host.remembered_outputs import hash_inputs
from orchestrator.execution.on_host.timing import Call
from orchestrator.runtimes.base import Runtime
from orchestrator.tensors.plain.signature import copy_value


def time_first_inference(runtime: Runtime, inputs: Values) -> tuple[int, bool]:
    """Return its nanoseconds, and whether it wrote into its inputs."""
    before = hash_inputs(inputs)
    return Call(runtime.bind(inputs))(), hash_inputs(inputs) != before


def bind_call(runtime: Runtime, inputs: Values, resets: bool, restores: bool) -> Call:
    """Before each call, it `resets` the state off the clock, and `restores` the inputs on it."""
    originals = copy_value(inputs) if restores else {}
    call, reset = runtime.bind_with_reset(inputs) if resets else (runtime.bind(inputs), None)

    def restore_and_call() -> object:
        for name, original in originals.items():
            np.copyto(inputs[name], original)
        return call()

    return Call(restore_and_call if restores else call, reset)
