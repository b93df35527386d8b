"""List the devices on which a runtime works here."""

from dataclasses import dataclass

from orchestrator.common.errors import UnavailableError
from orchestrator.execution.job import Job
from orchestrator.execution.stage_memory import Clock
from orchestrator.execution.work import Work
from orchestrator.runtimes.registry import RUNTIMES


@dataclass
class Devices:
    version: str | None
    present: list[str]
    absent: dict[str, str]


@dataclass
class ListDevices(Work[Devices]):
    runtime: str

    def perform(self, job: Job) -> Devices:
        job.enter("importing the runtime", "load", clock=Clock.START)
        kind = RUNTIMES[self.runtime]
        kind.framework()
        if not (present := kind.devices()):
            raise UnavailableError("it finds no device")
        return Devices(version=kind.version(), present=present, absent=kind.explain_absent_devices())
