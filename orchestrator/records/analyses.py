"""Define what the analyses store in `audit.json`, `calibrate.json` and `locate.json`."""

from typing import Any, Literal

from pydantic import Field

from orchestrator.records.base import Real, Record


class CaseAnalysis(Record):
    id: str
    error: str | None = Field(None, description="Why it couldn't be analysed.")
    skipped: str | None = Field(None, description="Why it couldn't be analysed, if the suite expects that.")

    @property
    def trouble(self) -> str | None:
        return self.error or self.skipped


class Audited(CaseAnalysis):
    caught: list[str] = Field([])
    missed: list[str] = Field([])
    missed_in: dict[str, list[str]] = Field({}, description="For each missed fault, the outputs.")
    unchecked: list[str] = Field([], description="Outputs that no check covers.")


class OutputErrors(Record):
    honest_max_abs_error: Real
    model_max_abs_error: Real = Field(description="Infinite where a shape, a text, a NaN or an infinity differs.")


class Calibrated(CaseAnalysis):
    compare: list[dict[str, Any]] = Field([], description="The checks proposed.")
    verdict: Literal["ok", "wrong_or_lossy"] | None = None
    margin: int | None = None
    outputs: dict[str, OutputErrors] | None = Field(None, description="Absent where only bars are proposed.")
    if_lossy_on_purpose: list[dict[str, Any]] = Field([])
    points_spared: int | None = Field(None, description="The margin of an accuracy or a metric.")
    caught: list[str] = Field([])
    missed: list[str] = Field([])
    variants: list[str] = Field([])
    left_out: dict[str, str] = Field({}, description="Variants, each with the reason.")
    seeds: int | None = None


class Layer(Record):
    node: str
    op_type: str
    tensor: str
    module: str | None
    depth: int
    error: Real = Field(description="‖a − e‖ / ‖e‖, with what it inherits.")
    own_error: Real = Field(description="The same, when its nodes are fed the reference's tensors.")
    max_abs_error: Real = Field(description="The largest element of the own error.")


class DifferingWeight(Record):
    name: str
    differing: int
    of: int
    first: list[int]


class Culprit(Layer):
    weights: list[DifferingWeight]


class Reproducer(Record):
    suite: str
    nodes: int
    bytes: int


class Located(Record):
    case: str
    passed: bool
    culprit: Culprit | None = None
    overflow: str | None = Field(None, description="The first float16 tensor whose overflow does harm.")
    layers: list[Layer] = Field([])
    notes: list[str] = Field([])
    repro: Reproducer | None = None

    def rank_layers(self) -> list[Layer]:
        return sorted((layer for layer in self.layers if layer.own_error), key=lambda layer: -layer.own_error)
