"""Tasks that look at a model, a runtime or the hub without running a case."""

from collections.abc import Iterable
from typing import Literal

from orchestrator import dtypes
from orchestrator.data import hub
from orchestrator.data.signature import TensorInfo, described
from orchestrator.dtypes import Values
from orchestrator.errors import UnavailableError
from orchestrator.execution.board import Clock
from orchestrator.execution.case_run import CaseRun
from orchestrator.execution.flattening import flattened
from orchestrator.execution.job import Job
from orchestrator.results import Record
from orchestrator.runtimes.base import RUNTIMES

SIGNATURE, OUTPUTS = f"{__name__}:read_signature", f"{__name__}:try_both_sides"
DEVICES, COMMIT = f"{__name__}:list_devices", f"{__name__}:resolve_revision"


class Tensor(Record):
    name: str
    dtype: str | None
    shape: list[int | str | None] | None
    container: Literal["tensor", "sequence", "map"] | None
    required: bool


class Tensors(Record):
    tensors: list[Tensor]

    @classmethod
    def of(cls, infos: Iterable[TensorInfo]) -> "Tensors":
        return cls(
            tensors=[
                Tensor(
                    name=info.name,
                    dtype=None if info.dtype is None else dtypes.name_of(info.dtype),
                    shape=info.shape,
                    container=info.container,
                    required=info.required,
                )
                for info in infos
            ]
        )

    def infos(self) -> list[TensorInfo]:
        return [
            TensorInfo(
                each.name,
                None if each.dtype is None else dtypes.parse(each.dtype),
                None if each.shape is None else tuple(each.shape),
                each.container,
                each.required,
            )
            for each in self.tensors
        ]


class Devices(Record):
    version: str | None
    present: list[str]
    absent: dict[str, str]


def read_signature(job: Job) -> Tensors:
    (model,) = CaseRun(job).sides
    return Tensors.of(model.runtime.signature or ())


def try_both_sides(job: Job) -> list[Tensors]:
    """The outputs of each. Where only one side has sequences, those are taken apart."""
    run = CaseRun(job)
    batch = next(run.batches())
    outputs = [side.infer(batch) for side in run.sides]
    has_sequences = [any(isinstance(value, list) for value in each.values()) for each in outputs]
    if not all(has_sequences):
        outputs = [_without_sequences(each) for each in outputs]
    return [Tensors.of(described(each)) for each in outputs]


def _without_sequences(outputs: Values) -> Values:
    outputs = {name: dtypes.as_matrix(value) for name, value in outputs.items()}
    while items := [f"{name}.0" for name, value in outputs.items() if isinstance(value, list) and value]:
        if (flat := flattened(outputs, items)).keys() == outputs.keys():
            break
        outputs = flat
    return outputs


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
