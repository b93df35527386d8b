"""Define what is stored in `audit.json`, `calibrate.json`, `locate.json`, `mend.json` and `bisect.json`."""

from typing import Any, Literal

from pydantic import Field

from orchestrator.records.base import Real, Record, is_empty, is_none
from orchestrator.records.results import Margin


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
    harm: Real | None = Field(None, description="The outputs' relative error if this layer alone is quantised.")


class DifferingWeight(Record):
    name: str
    differing: int
    of: int
    first: list[int]


class Culprit(Layer):
    part: str | None = Field(None, exclude_if=is_none, description="The key of an encoder-decoder's part at fault.")
    weights: list[DifferingWeight] = Field([])
    lacks: str | None = Field(None, description="This node is sound, and the reference has that one after it.")
    certain: bool = Field(True, description="If false, only a stretch next to this layer is known to hold it.")
    between: tuple[str, str] | None = Field(
        None, description="The last tensor that agrees, and the first that doesn't."
    )


class Reproducer(Record):
    suite: str
    nodes: int
    bytes: int


class SwappedPart(Record):
    """One part of an encoder-decoder took the place of the reference's."""

    part: str
    stage: str = Field(description="The part that an unmerged export has for these steps.")
    mean_kl: Real

    @property
    def title(self) -> str:
        return self.part if self.part == self.stage else f"{self.part}, in its later steps"


class Located(Record):
    case: str
    passed: bool
    culprit: Culprit | None = None
    overflow: str | None = Field(None, description="The first float16 tensor whose overflow does harm.")
    parts: list[SwappedPart] = Field([], exclude_if=is_empty)
    part: str | None = Field(None, exclude_if=is_none, description="The part that `layers` lie in.")
    layers: list[Layer] = Field([])
    notes: list[str] = Field([])
    repro: Reproducer | None = None

    @property
    def ranks_by_harm(self) -> bool:
        return any(layer.harm is not None for layer in self.layers)

    def rank_layers(self) -> list[Layer]:
        by_harm = self.ranks_by_harm
        figures = [(layer.harm or 0 if by_harm else layer.own_error) for layer in self.layers]
        ranked = sorted(zip(figures, self.layers, strict=True), key=lambda each: -each[0])
        return [layer for figure, layer in ranked if figure]


class KeptUnit(Record):
    part: str = Field("", exclude_if=is_empty, description="Its key, in a model of parts.")
    tensor: str
    node: str
    op_type: str
    scope: Literal["activations", "all"] = Field(description="With `activations`, its weights stay quantised.")
    harm: Real = Field(
        description="The outputs' relative error if it alone is left as it was. In a part, the root of a mean KL."
    )
    bytes: int = Field(description="What its weights add to the file.")
    arithmetic: float = Field(description="The share of all multiplications that it takes out of low precision.")


class MendStep(Record):
    """A step is a model that the search tried, on its own samples."""

    units: int
    bytes: int
    margin: Margin | None = Field(description="That of the gate which the model missed by most.")
    allowance_used: Real = Field(description="Of the way from the source's figure to a limit, at the tightest gate.")
    is_enough: bool
    is_chosen: bool


class Sizes(Record):
    model: int
    mended: int | None = None
    reference: int


class LowPrecision(Record):
    """This says how much of a model's matrix products and convolutions has operands in low precision."""

    arithmetic: float = Field(description="Their share of the multiplications.")
    products: int
    of: int


class MendedLatency(Record):
    median_ms: float
    to_model: float = Field(description="The mended model's time over the model's, in turns.")
    to_reference: float


class MendedPart(Record):
    """The fields are as for a whole model."""

    exclude: list[str]
    extra_options: dict[str, Any]


class Mended(Record):
    case: str
    passed: bool = Field(False, description="The case passes as it is.")
    mended: bool = False
    confirmed: bool = Field(False, description="It also held on samples that the search didn't see.")
    kept: list[KeptUnit] = Field([], description="If it isn't mended, these are the best found, if any.")
    evaluations: int = 0
    bytes: Sizes
    units: int = 0
    searched_samples: int = 0
    unseen_samples: int = 0
    low_precision: dict[Literal["model", "mended"], LowPrecision] = Field({})
    latency: MendedLatency | None = None
    exclude: list[str] = Field([], description="The source's nodes to leave out when quantising it again.")
    extra_options: dict[str, Any] = Field({}, description="What ONNX Runtime's `quantize_static` needs besides.")
    parts: dict[str, MendedPart] = Field({}, exclude_if=is_empty, description="A model of parts has those two here.")
    gate: str | None = Field(None, description="The check to which each step's margin belongs.")
    steps: list[MendStep] = Field([])
    notes: list[str] = Field([])

    @property
    def file_name(self) -> str:
        """A mended model has this name in the output folder."""
        return "mended" if self.parts else "mended.onnx"


class Tried(Record):
    point: str = Field(description="A commit, or a value.")
    title: str
    verdict: Literal["good", "bad", "skipped"]
    why: str


class Bisected(Record):
    case: str
    sought: str = Field(description="What makes a point bad.")
    last_good: str
    first_bad: str | None = Field(description="Null if skipped points leave several.")
    candidates: list[str] = Field(description="Any of these may be the first bad one. The last is known to be bad.")
    skipped: list[str]
    runs: int
    steps: list[Tried] = Field(description="The runs after those of the two ends.")
    titles: dict[str, str] = Field(description="For a commit, its subject.")
    next_steps: dict[str, str] = Field(description="Commands, by what they are for.")
