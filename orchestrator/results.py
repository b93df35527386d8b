"""The versioned record of a run. Every report is rendered from it and from nothing else."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, WithJsonSchema

from orchestrator.errors import Reason
from orchestrator.wording import one_line

Status = Literal["passed", "failed", "error", "skipped", "xfailed", "xpassed", "not_run"]
Change = Literal["new", "regressed", "fixed", "same"]
STATUSES: tuple[Status, ...] = get_args(Status)
RED: frozenset[Status] = frozenset({"failed", "xpassed", "error", "not_run"})
VERSION = 1
LATENCY, STRICT = "latency", "strict"  # The modes of checks that don't look at outputs.
LONGEST_REPR = 210  # pytest cuts the middle out of one past 240 characters.

EXIT_PASSED, EXIT_FAILED, EXIT_INVALID, EXIT_UNJUDGED, EXIT_NOTHING_RAN, EXIT_INTERRUPTED = 0, 1, 2, 3, 4, 130


def _spell_nonfinite(value: object) -> object:
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


_NONFINITE_AS_TEXT = PlainSerializer(_spell_nonfinite, when_used="json")
_NUMBER_SCHEMA = WithJsonSchema({"anyOf": [{"type": "number"}, {"enum": ["nan", "inf", "-inf"]}]})
Real = Annotated[float, _NONFINITE_AS_TEXT, _NUMBER_SCHEMA]
Number = Annotated[int | float, _NONFINITE_AS_TEXT, _NUMBER_SCHEMA]
Element = Annotated[bool | int | float | str, _NONFINITE_AS_TEXT]


def _is_none(value: object) -> bool:
    return value is None


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Mismatch(Record):
    """One element that broke the rule."""

    index: list[int] = Field(description="Coordinates in the whole output, with batches joined along the first axis.")
    sample: int | None = Field(None, description="Null where the first axis doesn't count samples.")
    actual: Element
    expected: Element
    error: Real = Field(description="In the mode's own measure.")
    bound: Real


class Histogram(Record):
    """Errors by order of magnitude: `counts[i]` lie above `edges[i]` and up to `edges[i + 1]`."""

    of: Literal["error / bound", "error"]
    edges: list[Real]
    counts: list[int]
    zeros: int
    nonfinite: int
    sampled: bool = Field(description="Counted on evenly spaced elements, not on all.")


class ErrorMap(Record):
    """Where mismatches lie, with the output laid out as rows along its last axis."""

    rows: int
    columns: int
    cells: list[list[int]] = Field(description="Mismatches seen in each part of that layout.")
    sampled: bool


class Sample(Record):
    """One row, or one sample, that a check singles out."""

    row: int
    kind: Literal["wrong", "lost", "gained", "worst"]
    text: str | None = None
    label: int | None = None
    predicted: int | None = None
    value: Real | None = None
    # Only of a metric or, for `truth` and `answer`, of a language model:
    reference_value: Real | None = Field(None, exclude_if=_is_none, description="As `value`: the sample's own score.")
    truth: str | None = Field(None, exclude_if=_is_none, description="The label in words, with classes by name.")
    answer: str | None = Field(None, exclude_if=_is_none)
    reference_answer: str | None = Field(None, exclude_if=_is_none)


class WorstToken(Record):
    """A place in a text where a language model's prediction is far from the reference's."""

    sample: int
    position: int = Field(description="In the window, or in the answer.")
    value: Real
    context: str = Field(description="The text that leads up to it.")
    token: str = Field(description="The model's likeliest next token.")
    probability: Real
    reference_token: str
    reference_probability: Real


class ByPosition(Record):
    """The mean over all texts: `mean[i]` is that of the `step` positions from `first + i × step` on."""

    first: int
    step: int
    mean: list[Real]


class Parting(Record):
    """An answer that isn't the reference's. The two texts are `common` and then each one's rest."""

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


class Explanation(Record):
    worst: list[Mismatch] = []
    first: list[Mismatch] = []
    last: list[Mismatch] = []
    histogram: Histogram | None = None
    error_map: ErrorMap | None = None
    samples: list[Sample] = []
    patterns: list[str] = []
    # Only of a language model:
    tokens: list[WorstToken] = Field([], exclude_if=lambda tokens: not tokens)
    by_position: ByPosition | None = Field(None, exclude_if=_is_none)
    partings: list[Parting] = Field([], exclude_if=lambda partings: not partings)


class Check(Record):
    """One rule's verdict on one output."""

    mode: str
    output: str | None = None
    passed: bool
    metrics: dict[str, Number] = Field(default_factory=dict)
    message: str = ""
    warnings: list[str] = Field(default_factory=list)
    explanation: Explanation | None = None
    higher_is_better: bool | None = Field(None, exclude_if=_is_none, description="Of a metric's `value`.")

    def __bool__(self) -> bool:
        """So that `assert compare(a, e)` means what it says."""
        return self.passed

    def __repr__(self) -> str:
        """What pytest shows of a failed `assert`."""
        return f"<{self.mode} {'passed' if self.passed else 'failed'}: {one_line(self.message, LONGEST_REPR)}>"

    @property
    def title(self) -> str:
        return f"{self.mode} on {self.output}" if self.output else self.mode


def titles_of(checks: Iterable[Check]) -> list[str]:
    """What a case's checks are called: `MODE on OUTPUT`, with ` #2` for a repeat."""
    seen: Counter[str] = Counter()
    titles = []
    for check in checks:
        seen[check.title] += 1
        titles.append(check.title + (f" #{seen[check.title]}" if seen[check.title] > 1 else ""))
    return titles


class Latency(Record):
    iterations: int
    median_ms: float
    percentile_ms: float
    mean_ms: float
    min_ms: float
    max_ms: float
    throughput: Real = Field(description="Samples a second.")
    duration_ms: float
    ratio: Real | None = None
    ratio_low: Real | None = None
    ratio_high: Real | None = None
    # Only under `generate`, where a call is an answer:
    ttft_ms: float | None = Field(None, exclude_if=_is_none, description="To the first token, at the percentile.")
    tpot_ms: float | None = Field(None, exclude_if=_is_none, description="For each later token, at the percentile.")
    tokens_per_second: Real | None = Field(None, exclude_if=_is_none, description="Of all answers together.")
    growth_mb: float | None = Field(None, exclude_if=_is_none, description="Of resident memory, with `max_growth`.")


class LatencyGroup(Latency):
    shapes: dict[str, list[int]]


class LayerTime(Record):
    name: str
    status: Literal["NOT_RUN", "OPTIMIZED_OUT", "EXECUTED"] = "EXECUTED"
    node_type: str
    exec_type: str
    real_ms: float
    cpu_ms: float | None = Field(None, description="Null where the runtime reports no CPU time.")


class Benchmark(Latency):
    load_ms: float
    first_inference_ms: float
    percentile: float
    requests: int
    peak_rss_mb: float
    overhead_us: float = Field(description="What the timing loop measures for a call that does nothing.")
    groups: list[LatencyGroup]
    distribution: list[int] = Field(description="Calls in equal steps of log latency, from `min_ms` to `max_ms`.")
    slowest_layers: list[LayerTime] = []
    cpu: str | None = Field(None, exclude_if=_is_none, description="That it was timed on, unless it is the run's own.")


class SideRecord(Record):
    """What really ran, as the runtime itself reports it."""

    runtime: str
    version: str | None = None
    device: str
    precision: str | None = None
    model: str | None = None
    model_sha256: str | None = None
    revision: str | None = Field(
        None, exclude_if=lambda commit: not commit, description="The hub's commit, if `model` names a branch or a tag."
    )
    environment: dict[str, str] = Field(
        {}, exclude_if=lambda facts: not facts, description="Where it ran, if that was an `environment` of its own."
    )


class Movement(Record):
    """A figure that differs from the baseline's."""

    figure: str
    before: Number
    after: Number


class CaseResult(Record):
    id: str
    status: Status
    reason: Reason | None = None
    message: str = ""
    seconds: float = 0.0
    flaky: bool = False
    runtime: str | None = None
    device: str | None = None
    folder: str | None = None
    warnings: list[str] = Field(default_factory=list, description="Each ends with its code, in brackets.")
    notes: list[str] = Field(
        default_factory=list, exclude_if=lambda notes: not notes, description="They need no action."
    )
    benchmark: Benchmark | None = None
    checks: list[Check] = Field(default_factory=list)
    change: Change | None = Field(None, exclude_if=_is_none)
    moved: list[Movement] = Field(default_factory=list, exclude_if=lambda moved: not moved)
    position: int = Field(0, description="Place among the selected cases of all shards.")
    name: str | None = Field(None, description="The id without its matrix part, for a case of a matrix.")
    matrix: dict[str, str] = Field(default_factory=dict)
    description: str | None = None
    used: SideRecord | None = None
    reference_used: SideRecord | None = None
    digests: dict[str, str] = Field(
        default_factory=dict,
        exclude_if=lambda digests: not digests,
        description="Of its `model`, `reference`, `data` and `checks`. One that changes tells of an edit.",
    )
    log_tail: str | None = None
    command: list[str] | None = Field(
        None, exclude_if=lambda words: not words, description="Its shard's, if that differs."
    )


class Shards(Record):
    count: int
    present: list[int]
    selection: str = Field(description="A digest of the ids that were split, the same in every shard of a run.")
    merged: bool = Field(False, description="The record stands for the whole run, so a missing shard is red.")
    contents: dict[str, str] = Field(
        {}, description="Digests of the suite's files, code and models, by their paths from the suite's folder."
    )

    @property
    def missing(self) -> list[int]:
        return sorted(set(range(1, self.count + 1)) - set(self.present)) if self.merged else []


class Baseline(Record):
    source: str
    gone: list[str] = Field(description="Cases of the baseline that the suite no longer has.")


class Results(Record):
    """A whole run, as stored in `results.json`."""

    version: Literal[1] = 1
    suite: str
    exit_code: int = EXIT_UNJUDGED
    summary: dict[Status, int] = {}
    environment: dict[str, str] = {}
    description: str | None = None
    started: str | None = None
    started_ms: int | None = Field(None, exclude_if=_is_none, description="The milliseconds that `started` leaves out.")
    seconds: float = 0.0
    finished: bool = False
    command: list[str] = Field([], description="Reruns a case once `-k ID` is added.")
    shards: Shards | None = None
    baseline: Baseline | None = None
    warnings: list[str] = Field([], description="About the suite and the command.")
    selected_by: list[str] = Field([], description="The flags that made this a partial run.")
    still_red: list[str] = Field([], description="Ids that were red in the record before, and that this run left out.")
    failed_fast: bool = Field(False, description="`--fail-fast` stopped it.")
    cases: list[CaseResult]

    def __bool__(self) -> bool:
        """So that `assert run(suite)` means what it says."""
        return self.exit_code == EXIT_PASSED
