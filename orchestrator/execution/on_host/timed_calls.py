"""Makes the calls that a benchmark times. This runs where the model does."""

import numpy as np

from orchestrator.common.dtypes import Values
from orchestrator.execution.on_host.remembered_outputs import input_digest
from orchestrator.execution.on_host.timing import Call
from orchestrator.runtimes.base import Runtime
from orchestrator.tensors.plain.signature import copied


def first_inference(runtime: Runtime, inputs: Values) -> tuple[int, bool]:
    """Its nanoseconds, and whether it wrote into its inputs."""
    before = input_digest(inputs)
    return Call(runtime.bind(inputs))(), input_digest(inputs) != before


def bound(runtime: Runtime, inputs: Values, resets: bool, restores: bool) -> Call:
    """Before each call, it `resets` the state off the clock, and `restores` the inputs on it."""
    originals = copied(inputs) if restores else {}
    call, reset = runtime.bind_with_reset(inputs) if resets else (runtime.bind(inputs), None)

    def restoring() -> object:
        for name, original in originals.items():
            np.copyto(inputs[name], original)
        return call()

    return Call(restoring if restores else call, reset)
