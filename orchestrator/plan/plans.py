"""What a case comes to, once nothing is left to inherit or to default."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from orchestrator.data.datasets import AnyDataset
from orchestrator.data.paths import Code, FilePath
from orchestrator.data.specs import ModelSpec, Spec, Tensor, Tensors
from orchestrator.notices import Code as WarningCode
from orchestrator.plan.keys import BenchmarkSpec, CheckSpec, Xfail
from orchestrator.wording import matches_glob


class SidePlan(Spec):
    """The model or the reference, and how it runs."""

    model: ModelSpec | None = None
    runtime: str | None = None  # None until a built model shows its suffix.
    device: str = "cpu"
    threads: int | None = None
    options: dict[str, Any] = Field({})
    postprocess: Code | None = None


@dataclass(slots=True)
class Plan:
    # What a worker does:
    model: SidePlan | None = None
    reference: SidePlan | None = None
    inputs: Tensors | None = None
    dataset: AnyDataset | None = None
    preprocess: Code | None = None
    actual: Tensors | None = None
    postprocess: Code | None = None  # For `actual`; a side has its own.
    expected: Tensors | None = None
    labels: Tensor | None = None
    rename: dict[str, str] | None = None
    compare: list[CheckSpec] | None = None  # None where the default depends on what the data turns out to hold.
    unchecked: list[str] | None = None
    benchmark: BenchmarkSpec | None = None
    files: list[FilePath] | None = None
    # How it is supervised:
    timeout: float = 600
    memory: int | None = None
    retries: int = 0
    # What is expected of it:
    skip: str | None = None
    xfail: Xfail | None = None
    if_unavailable: Literal["error", "skip"] = "error"
    allow_warnings: Sequence[WarningCode] = ()

    @property
    def sides(self) -> list[SidePlan]:
        return [side for side in (self.model, self.reference) if side]

    def leaves_unchecked(self, *names: str) -> bool:
        """Whether `unchecked` lists the output that goes by these names."""
        return any(matches_glob(name, glob) for glob in self.unchecked or () for name in names)

    def lets_nan_match(self, *names: str) -> bool:
        """Whether a check of the output that goes by these names takes NaN for a value like any other."""
        lenient = (check for check in self.compare or () if (check.model_extra or {}).get("nonfinite") == "match_all")
        return any(check.selects(*names) for check in lenient)
