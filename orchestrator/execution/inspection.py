"""Tasks that look at a model or a runtime without running a case."""

from typing import Any

from orchestrator import dtypes
from orchestrator.errors import UnavailableError
from orchestrator.execution.job import Job
from orchestrator.execution.steps import Execution
from orchestrator.execution.task import IMPORTING
from orchestrator.runtimes.base import RUNTIMES

SIGNATURE, DEVICES = f"{__name__}:read_signature", f"{__name__}:list_devices"


def read_signature(job: Job) -> list[dict[str, Any]] | None:
    model = Execution(job).model
    if model is None or model.runtime.signature is None:
        return None
    return [
        {
            "name": info.name,
            "dtype": None if info.dtype is None else dtypes.name_of(info.dtype),
            "shape": info.shape,
            "container": info.container,
        }
        for info in model.runtime.signature
        if info.required
    ]


def list_devices(job: Job) -> dict[str, Any]:
    job.enter(IMPORTING, "load")
    kind = RUNTIMES[job.task.id]
    kind.framework()
    if not (devices := kind.devices()):
        raise UnavailableError("it finds no device")
    return {"version": kind.version(), "devices": devices, "absent": kind.absent_devices()}
