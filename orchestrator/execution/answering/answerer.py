"""The protocol by which a side answers a batch. A new kind of side is an `Answerer`, its `Timer` and its `Roles`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from orchestrator.checks.departures import Departures
from orchestrator.common.dtypes import Values
from orchestrator.common.notices import Notice
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch
from orchestrator.execution.on_host.timing import Call
from orchestrator.execution.outputs.padded_outputs import ExtraAnswer
from orchestrator.execution.outputs.passages import TokenPassages
from orchestrator.execution.sides.side import Side
from orchestrator.plan.plans import SidePlan
from orchestrator.records.results import Check

if TYPE_CHECKING:
    from orchestrator.execution.answering.caller import Caller

Phases = tuple[float, ...]  # These are the seconds that the parts of one timed call took.


class Answers(NamedTuple):
    """Each output is a value, or something that pairing can still read as one."""

    own: Values
    theirs: Values | None = None  # The reference's, if one was given.
    passages: TokenPassages | None = None  # The texts that were generated.
    by_step: frozenset[str] = frozenset()  # These of its own outputs have a row for each step of those texts.
    departures: Departures | None = None  # The reference follows a server's answers.
    failures: Sequence[Check] = ()  # Answering has shown these, whatever the outputs are.

    def beside(self, reference: "Answers") -> "Answers":
        """Add what the reference has answered by itself."""
        return self._replace(theirs=reference.own, failures=[*self.failures, *reference.failures])


class Timer(ABC):
    """It gives a benchmark the calls that it times."""

    default_iterations: int
    has_one_path: bool  # A timed call runs just the code that the case's checks have seen.

    @abstractmethod
    def reshape(self, batch: SideBatch, shapes: dict[str, list[int]]) -> SideBatch:
        """Return the batch in the sizes of one group of `shapes`."""

    @abstractmethod
    def time_first_call(self, batch: SideBatch) -> tuple[float, bool]:
        """Return its milliseconds, and whether it wrote into its inputs."""

    @abstractmethod
    def bind(self, batch: SideBatch, *, restore: bool) -> Call:
        """Return a call that stays with the side's host, and is timed there."""

    def take_phases(self, calls: list[Call], warmup: int) -> list[Phases]:
        """Return each call's phases since this was last asked, if calls have phases."""
        return []

    def sum_up_phases(self, phases: list[Phases], throughput: float, percentile: float) -> dict[str, float]:
        """Return the figures that those add to a benchmark's."""
        return {}


class Answerer(ABC):
    has_later_steps = False  # An answer takes more calls than the one that `build_inputs` is for.

    def __init__(self, side: Side) -> None:
        self.side = side

    @abstractmethod
    def answer(self, batch: CaseBatch, reference: "Answerer | None" = None, *, timed: Values | None = None) -> Answers:
        """Answer the side's share of a batch, beside a reference if one is given.

        `timed` is what a call of its `Timer` gave for this batch, and stands in for the model's own work.
        """

    @abstractmethod
    def build_inputs(self, batch: SideBatch) -> Values:
        """Return all inputs for the model's first call on this batch."""

    @abstractmethod
    def build_timer(self) -> Timer: ...

    def build_caller(self) -> "Caller | None":
        """Return what sends a benchmark's requests, if an answer is a request to a server. It replaces the timer."""
        return None

    def answer_another_length(self, batch: SideBatch) -> ExtraAnswer | None:
        """Answer one of the batch's texts at another length, if that can be done and leaves no trace."""
        return None

    def find_doubts(self) -> Iterator[Notice]:
        """Yield what only all batches together show."""
        return iter(())

    def reset(self) -> None:
        self.side.reset()

    def open_variant(self, plan: SidePlan) -> Self:
        """Open another way to run this side on the same data. Closing its `side` hands in its warnings."""
        return type(self)(self.side.open_variant(plan))
