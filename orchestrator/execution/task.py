"""A task is what the parent hands to a worker, as JSON."""

import json
import operator
from dataclasses import dataclass, field
from typing import Any

from orchestrator.common.masking import get_secrets, learn_secrets
from orchestrator.plan.encoding import Encoded
from orchestrator.records.findings import Fault

EncodedWork = tuple[str, str, dict[str, Any]]  # The module and the name of a `Work`'s class, and its fields.


@dataclass(slots=True)
class Task:
    id: str
    plan: Encoded
    folder: str  # The suite lies here.
    work: EncodedWork | None = None  # Without any, the worker examines the case.
    # Where and when it may run:
    devices: list[str] = field(default_factory=list)
    alone: bool = False  # It needs the machine to itself.
    fresh: bool = False  # It needs a new worker.
    servers: list[str] = field(default_factory=list)  # Tasks that share one of these follow each other in one worker.
    model_key: str = ""  # Tasks that load the same model have the same key.
    workers_on_machine: int = 1
    threads: int | None = None  # This is the worker's share of the cores.
    mirror: str = ""  # On a cluster, the client's files lie below this folder.
    # How it is supervised:
    timeout: float = 600
    setup_timeout: float | None = None  # It holds for each download or build.
    memory: int | None = None
    retries: int = 0
    # What the run asks of it, or has settled for it:
    run_id: str = ""
    artefacts: str | None = None  # The case's own folder is made when something is written there.
    all_mismatches: bool = False
    lists_contents: bool = False  # The findings are to say which models and code ran, by content.
    shares_reference: bool = False  # Other cases give its reference the same inputs.
    is_watched: bool = False  # Its worker notes all that it reads, so that its reference's outputs can be kept.
    takes_stock: bool = False  # The findings are to list all that.
    plays_tapes: bool = True  # Kept outputs may stand in for its reference.
    hub_files: list[str] = field(default_factory=list)  # The plan names these.
    commits: dict[str, str] = field(default_factory=dict)  # A branch on the hub → the commit that it is in this run.
    unresolved: dict[str, Fault] = field(default_factory=dict)  # A hub file → why its branch has no commit.
    # What earlier workers left of a search, each of which was ended by one of its steps:
    journal: str = ""
    last_fault: Fault | None = None
    step_timeout: float | None = None
    secrets: dict[str, str] = field(default_factory=get_secrets)  # The worker must mask them too.

    def share_machine(self, workers: int, cores: int) -> None:
        self.workers_on_machine, self.threads = workers, None if self.alone else max(cores // workers, 1)

    def may_have_broken_a_device(self, fault: Fault) -> bool:
        """After a fault on a device, all later calls of that process may fail too."""
        return fault.reason == "run" and self.devices != ["cpu"]

    def to_json(self) -> bytes:
        return json.dumps(_get_fields(self)).encode()

    @classmethod
    def from_json(cls, text: bytes) -> "Task":
        task = cls(*json.loads(text.decode()))
        learn_secrets(task.secrets)
        task.unresolved = {url: Fault(*fault) for url, fault in task.unresolved.items()}
        task.last_fault = task.last_fault and Fault(*task.last_fault)
        return task


_get_fields = operator.attrgetter(*Task.__slots__)
