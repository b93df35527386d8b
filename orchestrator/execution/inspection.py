"""Tasks that look at a model, a runtime or the hub without running a case."""

from typing import Literal

from orchestrator import dtypes
from orchestrator.data import hub
from orchestrator.errors import UnavailableError
from orchestrator.execution.board import Clock
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.job import Job
from orchestrator.results import Record
from orchestrator.runtimes.base import RUNTIMES

SIGNATURE, DEVICES, COMMIT = (f"{__name__}:{name}" for name in ("read_signature", "list_devices", "resolve_revision"))


class Input(Record):
    name: str
    dtype: str | None
    shape: list[int | str | None] | None
    container: Literal["tensor", "sequence", "map"] | None


class RequiredInputs(Record):
    inputs: list[Input]


class Devices(Record):
    version: str | None
    present: list[str]
    absent: dict[str, str]


def read_signature(job: Job) -> RequiredInputs:
    (model,) = CaseRun(job).sides
    required = [info for info in model.runtime.signature or () if info.required]
    names = [None if info.dtype is None else dtypes.name_of(info.dtype) for info in required]
    return RequiredInputs(
        inputs=[
            Input(name=info.name, dtype=dtype, shape=info.shape, container=info.container)
            for info, dtype in zip(required, names, strict=True)
        ]
    )


def list_devices(job: Job) -> Devices:
    job.enter("importing the runtime", "load", clock=Clock.START)
    kind = RUNTIMES[job.task.id]
    kind.framework()
    if not (present := kind.devices()):
        raise UnavailableError("it finds no device")
    return Devices(version=kind.version(), present=present, absent=kind.absent_devices())


def resolve_revision(job: Job) -> str:
    with job.setting_up("asking the hub for a revision", "load"):
        return hub.current_commit(hub.HubFile.at(job.task.id))
