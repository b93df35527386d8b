"""Says what a case's outputs stand for, so that the checks needn't know how they were made."""

from dataclasses import dataclass

from orchestrator.checks.base import Mode
from orchestrator.checks.metrics.base import TaskMetric
from orchestrator.common.dtypes import LabelKind, Values
from orchestrator.datasets.batches import Samples


@dataclass(frozen=True)
class Roles:
    """The outputs of one plain call have none. A subclass also says how outputs that have roles are stored."""

    # The outputs that are views of one answer:
    tokens: str | None = None
    text: str | None = None
    scores: str | None = None
    order: str | None = None
    others: tuple[str, ...] = ()
    is_led: bool = False  # The model's scores lie along the reference's answer.
    label_kind: LabelKind | None = None  # None leaves that to the checks.
    default_mode: str | None = None  # None leaves that to the data.
    default_output: str | None = None  # That mode reads only this one.
    advised_metric: str | None = None  # Where labels can't choose a default check, messages name this one.

    @property
    def views(self) -> list[str]:
        return [name for name in (self.tokens, self.text, self.scores, self.order, *self.others) if name]

    def choose_view(self, kind: type[Mode]) -> str | None:
        """Return the view that a check reads if it names no output, or None for all outputs."""
        return self.scores if kind.reads_logits() else self.text if issubclass(kind, TaskMetric) else None

    def select_labels(self, samples: Samples) -> Samples:
        """Drop the dataset's labels, if they say nothing of these outputs."""
        return samples

    def to_stored(self, outputs: Values, samples: Samples) -> Values:
        """Return the outputs as `record` stores them."""
        return outputs

    def from_stored(
        self, actual: Values, expected: Values, samples: Samples, *, is_actual_stored: bool
    ) -> tuple[Values, Values]:
        """Read a stored or typed side in the form that the other one has."""
        return actual, expected


NO_ROLES = Roles()
