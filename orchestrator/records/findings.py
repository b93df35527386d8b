"""Define what a worker reports of a case. These are facts only: `verdict` says what they amount to."""

from typing import Literal, NamedTuple

from pydantic import Field

from orchestrator.common.errors import Reason
from orchestrator.common.notices import Notice
from orchestrator.records.base import Record
from orchestrator.records.inventory import Inventory
from orchestrator.records.results import Benchmark, Check, SideRecord
from orchestrator.records.sweeps import Sweep


class Fault(NamedTuple):
    """A fault keeps a task from its end."""

    reason: Reason | None  # None if it never reached a worker.
    message: str

    @property
    def breaks_a_worker(self) -> bool:
        return self.reason in ("crash", "memory")


INTERRUPTED = Fault("interrupted", "the run was stopped")
NanPlace = Literal[
    "uncovered",
    "outside region",
    "left out",
    "before pool",
    "before choices",
    "before retrieval",
    "before postprocess",
    "shapes",
    "recording",
    "decoding",
]


class NanSighting(NamedTuple):
    """NaN was seen where no check looks."""

    output: str
    place: NanPlace
    may_match: bool = False  # A check of this output has `nonfinite: match_all`.
    group: int | None = None  # The group of `shapes`, counted from 1.
    is_the_references: bool = False
    step: str = ""  # Under `generate`, this names the first step, and its prompt.


class Breakdown(NamedTuple):
    """A crash, or a breach of the memory cap, didn't come again in a fresh worker."""

    fault: Fault
    suspects: list[str]  # The cases that the worker had run before, the latest first.


class Receipt(NamedTuple):
    """A receipt says what a case really read, by digests that are the same in every checkout."""

    sides: dict[str, str]  # A role → the digest of what that side was loaded from.
    imports: dict[str, str]  # A Python file that ran → the digest of the user's modules that it imports.
    files: dict[str, str]  # Each of all those files → its own digest, if the task asked for that.


class Findings(Record):
    fault: Fault | None = None
    checks: list[Check] = Field(default_factory=list)
    given_up: list[str] = Field(default_factory=list, description="Why some of the failed checks couldn't be judged.")
    nans: list[NanSighting] = Field(default_factory=list)
    uncovered: list[str] = Field(default_factory=list, description="Outputs that no check covers.")
    notices: list[Notice] = Field(default_factory=list)
    benchmark: Benchmark | None = None
    sweep: Sweep | None = None
    journal: str = Field("", description="The steps of a search, if the fault came in the last of them.")
    used: SideRecord | None = None
    reference_used: SideRecord | None = None
    receipt: Receipt | None = None
    inventory: Inventory | None = None
    reused: bool = Field(False, description="They were kept from an earlier run.")
    needs_reference: bool = Field(False, description="It didn't finish: the reference's kept outputs ran out.")
    seconds: float = 0.0
    log_tail: str | None = None
    flaky: bool = Field(False, description="An earlier attempt went wrong by itself.")
    breakdown: Breakdown | None = None
    needs_fresh_worker: bool = Field(False, description="It didn't run: what this worker imported has changed.")
    changed_its_worker: bool = Field(False, description="The change would reach later cases.")
    result_json: str | None = Field(None, description="What a task's `Work` returned. Its `Outcome` reads this.")

    @property
    def spoil_their_worker(self) -> bool:
        """Tell whether the worker must start no other task, not even one that was sent ahead."""
        is_broken = self.fault is not None and self.fault.breaks_a_worker
        return is_broken or self.needs_fresh_worker or self.changed_its_worker

    def to_json(self) -> bytes:
        return self.model_dump_json(exclude_defaults=True).encode()

    def see_nan(self, *sightings: NanSighting) -> None:
        if sightings:
            self.nans = list(dict.fromkeys([*self.nans, *sightings]))

    def notice(self, *notices: Notice) -> None:
        if notices:
            self.notices = list(dict.fromkeys([*self.notices, *(each.to_printable() for each in notices)]))
