"""What crosses between the parent and a worker: JSON for a task and its outcome, shared memory for progress."""

import json
import mmap
import struct
from dataclasses import dataclass, field
from typing import Any

from orchestrator.results import CaseResult

JUDGE = "orchestrator.execution.verdict:judge_case"


@dataclass(slots=True)
class Task:
    id: str
    case: dict[str, str]  # Key → its value as JSON.
    folder: str  # The suite's.
    artefacts: str | None = None  # The case's own folder, made when something is written there.
    handler: str = JUDGE  # `module:function`, which takes a Job.
    params: dict[str, Any] = field(default_factory=dict)
    threads: int | None = None  # The worker's share of the cores.
    timeout: float = 600
    memory: int | None = None
    retries: int = 0
    alone: bool = False  # It needs a fresh worker, and the machine to itself.
    devices: list[str] = field(default_factory=list)
    mirror: str = ""  # On a cluster, the folder below which the client's files lie.

    def to_json(self) -> bytes:
        return json.dumps({name: getattr(self, name) for name in self.__slots__}).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Task":
        return cls(**json.loads(text))


@dataclass(slots=True)
class Outcome:
    result: CaseResult
    payload: Any = None  # What a handler other than the judge has to say.

    def to_json(self) -> bytes:
        return f"{self.result.model_dump_json(exclude_unset=True)}\t{json.dumps(self.payload)}".encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Outcome":
        result, payload = text.split(b"\t")
        return cls(CaseResult.model_validate_json(result), None if payload == b"null" else json.loads(payload))


# Stages that a case's timeout and memory cap leave out.
STARTING, IMPORTING, DOWNLOADING, BUILDING = "starting a worker", "importing the runtime", "downloading", "building"


class Board:
    """The worker writes what it is doing, and the parent reads it when it likes: also after a crash."""

    _LAYOUT = struct.Struct("qqq64p")
    SIZE = _LAYOUT.size

    def __init__(self, fd: int) -> None:
        self._memory = mmap.mmap(fd, self.SIZE)

    def write(self, pid: int, stage: str, done: int = 0, total: int = 0) -> None:
        self._LAYOUT.pack_into(self._memory, 0, pid, done, total, stage.encode())

    def read(self) -> tuple[int, str, int, int]:
        """The worker's pid, its stage, and how many samples are done of how many."""
        pid, done, total, stage = self._LAYOUT.unpack_from(self._memory)
        return pid, stage.decode(errors="replace"), done, total
