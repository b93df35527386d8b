"""Define the part of the record in which a check shows where, and how, an output is off."""

from typing import Annotated, Literal

from pydantic import Field

from orchestrator.records.base import Element, Real, Record, is_empty, is_none

SampleKind = Literal["wrong", "lost", "gained", "worst"]
MOST_SAMPLES: dict[SampleKind, int] = {"lost": 1000, "gained": 1000, "wrong": 100, "worst": 100}
Base64 = Annotated[str, Field(pattern=r"^[A-Za-z0-9+/]*=*$")]


class Mismatch(Record):
    """One element broke the rule."""

    index: list[int] = Field(description="Coordinates in the whole output, with batches joined along the first axis.")
    sample: int | None = Field(None, description="Null where the first axis doesn't count samples.")
    actual: Element
    expected: Element
    error: Real = Field(description="In the mode's own measure.")
    bound: Real


class Histogram(Record):
    """Errors are counted by order of magnitude: `counts[i]` lie above `edges[i]` and up to `edges[i + 1]`."""

    of: Literal["error / bound", "error"]
    edges: list[Real]
    counts: list[int]
    zeros: int
    nonfinite: int
    sampled: bool = Field(description="Counted on evenly spaced elements, not on all.")


class ErrorMap(Record):
    """The map shows where mismatches lie, with the output laid out as rows along its last axis."""

    rows: int
    columns: int
    cells: list[list[int]] = Field(description="Mismatches seen in each part of that layout.")
    sampled: bool


class RankedText(Record):
    """This is a document, or a row of a group. A rank is null if it lies beyond those that were kept."""

    text: str
    grade: Real
    rank: int | None
    reference_rank: int | None


class Sample(Record):
    """A check singles out this row or sample."""

    row: int
    kind: SampleKind
    text: str | None = None
    label: int | None = None
    predicted: int | None = None
    value: Real | None = None
    reference_value: Real | None = Field(None, exclude_if=is_none, description="The reference's `value`.")
    truth: str | None = Field(None, exclude_if=is_none, description="The label in words, with classes by name.")
    answer: str | None = Field(None, exclude_if=is_none)
    reference_answer: str | None = Field(None, exclude_if=is_none)
    ranked: list[RankedText] = Field([], exclude_if=is_empty, description="The texts whose ranks explain its score.")


class WorstToken(Record):
    """At this place in a text, a language model's prediction is far from the reference's."""

    sample: int
    position: int = Field(description="In the window, or in the answer.")
    value: Real
    context: str = Field(description="The text that leads up to it.")
    token: str = Field(description="The model's likeliest next token.")
    probability: Real
    reference_token: str
    reference_probability: Real


class ByPosition(Record):
    """`mean[i]` is the mean, over all texts, of the `step` positions from `first + i × step` on."""

    first: int
    step: int
    mean: list[Real]


class Parting(Record):
    """An answer parts from the reference's. The two texts are `common` and then each one's rest."""

    sample: int
    prompt: str
    step: int = Field(description="How many tokens they have in common.")
    gap: Real = Field(description="Between the reference's log-probabilities of the two tokens.")
    near_tie: bool
    token: str
    reference_token: str
    common: str
    rest: str
    reference_rest: str


class Confusion(Record):
    """`counts[i][j]` labels of class `i` were answered with class `j`."""

    classes: list[str]
    counts: list[list[int]]
    reference_counts: list[list[int]] | None = None
    merged: int = Field(0, description="If not 0, the last class stands for so many, without their right answers.")
    k: int = Field(1, description="An answer counts as the label if that is among its `k` highest scores.")
    has_labels: bool = Field(True, description="Otherwise the expected answers stand in for them.")


class Box(Record):
    corners: tuple[Real, Real, Real, Real] = Field(description="xyxy, in the image's pixels.")
    name: str
    score: Real | None = None
    is_stray: bool = Field(description="It has no partner among the boxes that it is compared with.")


class Overlay(Record):
    """An overlay draws the label, or one side's answer, over an image."""

    of: Literal["label", "model", "reference", "difference"]
    boxes: list[Box] = Field([])
    boxes_left_out: int = Field(0, description="Boxes that are faint, or too many to draw.")
    mask: Base64 | None = Field(None, description="A PNG.")


class Scene(Record):
    """A scene shows one of the worst images."""

    row: int
    name: str | None
    width: int = Field(gt=0)
    height: int = Field(gt=0)
    thumbnail: Base64 | None = Field(description="A JPEG, if the dataset has the image.")
    overlays: list[Overlay]
    colours: dict[str, Annotated[str, Field(pattern="^#[0-9a-f]{6}$")]] = Field(
        {}, description="The colour of each class in a mask."
    )


class Explanation(Record):
    worst: list[Mismatch] = Field([])
    first: list[Mismatch] = Field([])
    last: list[Mismatch] = Field([])
    histogram: Histogram | None = None
    error_map: ErrorMap | None = None
    samples: list[Sample] = Field([])
    totals: dict[SampleKind, int] = Field(
        {}, exclude_if=is_empty, description="Counts that include those not in `samples`."
    )
    answers_are_words: bool = Field(False, exclude_if=is_empty, description="So they can be compared word by word.")
    words_are_normalised: bool = Field(False, exclude_if=is_empty, description="Case and punctuation don't count.")
    answers_are_orders: bool = Field(False, exclude_if=is_empty, description="Each lists classes, the highest first.")
    confusion: Confusion | None = Field(None, exclude_if=is_none)
    scenes: list[Scene] = Field([], exclude_if=is_empty)
    patterns: list[str] = Field([])
    # Only a language model has these.
    tokens: list[WorstToken] = Field([], exclude_if=is_empty)
    by_position: ByPosition | None = Field(None, exclude_if=is_none)
    partings: list[Parting] = Field([], exclude_if=is_empty)
