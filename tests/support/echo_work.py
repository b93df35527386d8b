"""A worker imports this kind of work by its name."""

import os
from dataclasses import dataclass

from orchestrator.execution.work import Work


@dataclass
class Echo(Work[tuple[int, str, float]]):
    text: str = ""
    value: float = 0.0
    crashes: bool = False

    def perform(self, job) -> tuple[int, str, float]:
        if self.crashes:
            os._exit(7)
        return os.getpid(), self.text, self.value
