"""Define a sweep's trials, and what a sweep found."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from pydantic import ConfigDict, Field, with_config

from orchestrator.common.layouts import LayoutName
from orchestrator.common.wording import plural
from orchestrator.records.base import Record, is_empty, is_none

ValueFamily = Literal["stated", "large", "shifted", "tiny"]
VALUE_FAMILIES: tuple[ValueFamily, ...] = get_args(ValueFamily)
_ONLY_STATED = frozenset({"stated"})
REPRODUCER, REPRODUCER_INPUTS = "repro/suite.yaml", "repro/inputs.npz"  # They lie in the case's folder.
REPRODUCER_HEADING = "# This reproduces the failure of a sweep. With `only`, just its smallest failing trial runs.\n"


@with_config(ConfigDict(extra="forbid", defer_build=True))
@dataclass(slots=True)
class Trial:
    """A trial is one set of inputs. Its layouts and its values go by the inputs' names."""

    sizes: dict[str, int]
    layouts: dict[str, LayoutName] = field(default_factory=dict)
    values: dict[str, ValueFamily] = field(default_factory=dict)
    draw: int = 0  # Its place in the sweep, which settles its random numbers.

    @property
    def is_varied(self) -> bool:
        """Tell whether an input has other values than the stated ones."""
        return not _ONLY_STATED.issuperset(self.values.values())

    def describe(self) -> str:
        parts = [f"{name} = {size:,}" for name, size in self.sizes.items()]
        parts += [f"{name} in layout {layout}" for name, layout in self.layouts.items() if layout != "c"]
        parts += [f"{name} with {family} values" for name, family in self.values.items() if family != "stated"]
        return ", ".join(parts) or "the inputs as they are stated"


class Sweep(Record):
    trials: int = Field(description="So many were judged. Those that shrinking tried don't count.")
    failed: int = Field(0, exclude_if=is_empty)
    left_out: int = Field(0, exclude_if=is_empty, description="The reference couldn't do so many more.")
    smallest: Trial | None = Field(None, exclude_if=is_none, description="The failing trial that shrinking left.")
    shared: list[str] = Field([], exclude_if=is_empty, description="What all failing trials have in common.")
    remarks: list[str] = Field([], exclude_if=is_empty, description="Where the search fell short.")
    passing: dict[str, list[int]] = Field({}, exclude_if=is_empty, description="The sizes of some passing trials.")
    failing: dict[str, list[int]] = Field({}, exclude_if=is_empty, description="The sizes of some failing trials.")

    def describe_failures(self) -> list[str]:
        if self.smallest is None:
            return []
        tally = f"the sweep failed {self.failed:,} of {plural(self.trials, 'trial')}"
        return [f"{tally}; the smallest has {self.smallest.describe()}", *self.shared, *self.remarks]
