"""Define the versioned record of a run. Every report is rendered from it and from nothing else."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, get_args

from pydantic import Field

from orchestrator.common.errors import Reason
from orchestrator.common.wording import format_shape, plural, to_one_line
from orchestrator.records.base import Number, Real, Record, is_empty, is_none
from orchestrator.records.explanations import Explanation
from orchestrator.records.sweeps import Sweep

Status = Literal["passed", "failed", "error", "skipped", "xfailed", "xpassed", "not_run"]
Change = Literal["new", "regressed", "fixed", "changed", "same", "unknown"]
Direction = Literal["higher", "lower", "neither"]  # Which is better, for a figure.
FailureKind = Literal["values", "structure", "nan"]
STATUSES: tuple[Status, ...] = get_args(Status)
RED: frozenset[Status] = frozenset({"failed", "xpassed", "error", "not_run"})
VERSION = 1
# These are the modes of checks that don't look at outputs.
LATENCY, DOUBT, STRICT, MEMORY = "latency", "doubt", "strict", "memory"
REQUESTS, TOKEN_COUNT = "requests", "token_count"
OF_THE_REFERENCE = "share of the reference's"  # The figure of a relative gate's margin.
DECIBELS = "dB"  # The figure of a signal-to-noise ratio's margin.
_FAILURES_IN_MESSAGE = 3
RATES = "throughput", "tokens_per_second"  # Of a benchmark's figures, only these are better when higher.
LONGEST_REPR = 210  # pytest cuts the middle out of one past 240 characters.

IMPORTS_FOLLOW = "+"  # In a part's digest, it comes before that of the imported code, which older runs lack.
EXIT_PASSED, EXIT_FAILED, EXIT_INVALID, EXIT_UNJUDGED, EXIT_NOTHING_RAN, EXIT_INTERRUPTED = 0, 1, 2, 3, 4, 130


class Margin(Record):
    """A margin sets a figure beside the limit that a check puts on it."""

    figure: str
    value: Number
    limit: Number
    holds: bool
    is_floor: bool = Field(False, exclude_if=is_empty, description="The figure must reach the limit, not stay below.")
    is_share: bool = Field(False, exclude_if=is_empty, description="It reads best as a percentage.")
    bound: Real | None = Field(None, exclude_if=is_none, description="A confidence bound on `value`.")

    @classmethod
    def at_most(cls, figure: str, value: float, limit: float, *, is_share: bool = False) -> "Margin":
        return cls(figure=figure, value=value, limit=limit, holds=bool(value <= limit), is_share=is_share)

    @classmethod
    def at_least(cls, figure: str, value: float, limit: float, *, is_share: bool = False) -> "Margin":
        holds = bool(value >= limit)
        return cls(figure=figure, value=value, limit=limit, holds=holds, is_floor=True, is_share=is_share)

    def judge_by(self, bound: float) -> None:
        self.bound, self.holds = bound, self.holds and (bound >= self.limit if self.is_floor else bound <= self.limit)


class Check(Record):
    """This is one rule's verdict on one output."""

    mode: str
    output: str | None = None
    passed: bool
    metrics: dict[str, Number] = Field(default_factory=dict)
    message: str = ""
    warnings: list[str] = Field(default_factory=list)
    explanation: Explanation | None = None
    higher_is_better: bool | None = Field(None, exclude_if=is_none, description="The direction of a metric's `value`.")
    directions: dict[str, Direction] = Field(
        default_factory=dict, exclude_if=is_empty, description="The directions that a user's own mode declares."
    )
    margins: list[Margin] = Field(default_factory=list, exclude_if=is_empty)
    failed_on: FailureKind | None = Field(
        None, exclude_if=is_none, description="NaN in the model's output, its structure, or else its values."
    )

    def __bool__(self) -> bool:
        """Make `assert compare(a, e)` mean what it says."""
        return self.passed

    def __repr__(self) -> str:
        """Return what pytest shows of a failed `assert`."""
        return f"<{self.mode} {'passed' if self.passed else 'failed'}: {to_one_line(self.message, LONGEST_REPR)}>"

    @property
    def title(self) -> str:
        return f"{self.mode} on {self.output}" if self.output else self.mode


def list_titles(checks: Iterable[Check]) -> list[str]:
    """Name each check `MODE on OUTPUT`, with ` #2` for a repeat."""
    seen: Counter[str] = Counter()
    titles = []
    for check in checks:
        seen[check.title] += 1
        titles.append(check.title + (f" #{seen[check.title]}" if seen[check.title] > 1 else ""))
    return titles


def select_failed(checks: Iterable[Check]) -> list[Check]:
    return [check for check in checks if not check.passed]


def describe_checks(checks: Iterable[Check]) -> list[str]:
    return [f"{check.title}: {check.message}" for check in checks]


def describe_failures(failed: list[Check]) -> str:
    """Write a failed case's message."""
    rest = failed[_FAILURES_IN_MESSAGE:]
    ending = [f"and {plural(len(rest), 'more failed check')}"] if rest else []
    return "\n".join([*describe_checks(failed[:_FAILURES_IN_MESSAGE]), *ending])


def map_failure_kinds(checks: list[Check]) -> dict[str, FailureKind]:
    """Map the title of each failed check to what it failed on."""
    titled = zip(list_titles(checks), checks, strict=True)
    return {title: check.failed_on or "values" for title, check in titled if not check.passed}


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
    # These exist only under `generate`, where a call is an answer.
    ttft_ms: float | None = Field(None, exclude_if=is_none, description="To the first token, at the percentile.")
    encoder_ms: float | None = Field(None, exclude_if=is_none, description="An encoder's share of that.")
    tpot_ms: float | None = Field(None, exclude_if=is_none, description="For each later token, at the percentile.")
    tokens_per_second: Real | None = Field(None, exclude_if=is_none, description="The rate of all answers together.")
    growth_mb: float | None = Field(None, exclude_if=is_none, description="Resident memory gained, with `max_growth`.")


class LatencyGroup(Latency):
    shapes: dict[str, list[int]]
    median_interval_ms: tuple[Real, Real] | None = Field(None, exclude_if=is_none, description="The 95% interval.")
    reference_median_ms: float | None = Field(None, exclude_if=is_none, description="Set under `max_ratio`.")
    distribution: list[int] = Field([], exclude_if=is_empty, description="As the benchmark's, if it has other groups.")

    @property
    def title(self) -> str:
        return ", ".join(f"{name} {format_shape(shape)}" for name, shape in self.shapes.items())


class LayerTime(Record):
    name: str
    status: Literal["NOT_RUN", "OPTIMIZED_OUT", "EXECUTED"] = "EXECUTED"
    node_type: str
    exec_type: str
    real_ms: float
    cpu_ms: float | None = Field(None, description="Null where the runtime reports no CPU time.")


class Stretch(Record):
    """This sums up some requests that followed each other. Failed ones count with the time that they took."""

    at_ms: float = Field(description="When the first was due, from the start.")
    requests: int
    median_ms: float
    max_ms: float
    ttft_ms: float | None = Field(None, exclude_if=is_none, description="The median.")
    errors: int = Field(0, exclude_if=is_empty)


class Benchmark(Latency):
    load_ms: float
    first_inference_ms: float
    percentile: float
    requests: int = Field(description="Calls in flight; under `rate`, the most that there were.")
    peak_rss_mb: float | None = Field(None, exclude_if=is_none, description="A server's is unknown.")
    overhead_us: float | None = Field(
        None, exclude_if=is_none, description="What the timing loop measures for a local call that does nothing."
    )
    # Only a server has these.
    rate: float | None = Field(None, exclude_if=is_none, description="Requests a second, as stated.")
    errors: int | None = Field(None, exclude_if=is_none, description="The requests that failed.")
    cached_share: float | None = Field(None, exclude_if=is_none, description="Of the timed prompts' tokens.")
    timeline: list[Stretch] = Field([], exclude_if=is_empty)
    groups: list[LatencyGroup]
    distribution: list[int] = Field(description="Calls in equal steps of log latency, from `min_ms` to `max_ms`.")
    slowest_layers: list[LayerTime] = Field([], description="The first group's slowest layers.")
    cpu: str | None = Field(None, exclude_if=is_none, description="The CPU that timed it, unless it is the run's own.")


class PartRecord(Record):
    model: str
    model_sha256: str | None
    revision: str | None = Field(None, exclude_if=is_empty)


class SideRecord(Record):
    """This says what really ran, as the runtime itself reports it."""

    runtime: str
    version: str | None = None
    device: str
    precision: str | None = None
    model: str | None = None
    model_sha256: str | None = None
    revision: str | None = Field(
        None, exclude_if=is_empty, description="The hub's commit, if `model` names a branch or a tag."
    )
    parts: dict[str, PartRecord] = Field(
        {}, exclude_if=is_empty, description="An encoder-decoder's graphs. `model_sha256` then covers them all."
    )
    environment: dict[str, str] = Field(
        {}, exclude_if=is_empty, description="Where it ran, if that was an `environment` of its own."
    )
    server: dict[str, str] = Field(
        {}, exclude_if=is_empty, description="Which server and which of its models answered."
    )


class Movement(Record):
    """A figure differs from the baseline's by more than noise."""

    figure: str
    before: Number
    after: Number


class Ending(Record):
    """This says how a case ended, without the figures."""

    status: Status
    reason: Reason | None = None
    failing: list[str] = Field([], exclude_if=is_empty, description="The titles of its failed checks, where known.")


class CaseResult(Record):
    id: str
    status: Status
    reason: Reason | None = None
    message: str = ""
    xfail_reason: str | None = Field(
        None, exclude_if=is_none, description="Why an `xfailed` case is expected to fail. `message` starts with it."
    )
    seconds: float = 0.0
    flaky: bool = False
    reused: bool = Field(False, exclude_if=is_empty, description="It didn't run: an earlier pass still holds.")
    suspects: list[str] = Field(
        default_factory=list,
        exclude_if=is_empty,
        description="The cases that ran before it in a worker that crashed, the latest first.",
    )
    runtime: str | None = None
    device: str | None = None
    folder: str | None = None
    files: list[str] = Field(default_factory=list, exclude_if=is_empty, description="The files in its `folder`.")
    warnings: list[str] = Field(default_factory=list, description="Warnings and doubts. Each ends with its [code].")
    notes: list[str] = Field(default_factory=list, exclude_if=is_empty, description="They need no action.")
    benchmark: Benchmark | None = None
    sweep: Sweep | None = Field(None, exclude_if=is_none)
    checks: list[Check] = Field(default_factory=list)
    change: Change | None = Field(None, exclude_if=is_none)
    before: Ending | None = Field(None, exclude_if=is_none, description="Its ending in the baseline, if that differs.")
    moved: list[Movement] = Field(default_factory=list, exclude_if=is_empty)
    position: int = Field(0, description="Place among the selected cases of all shards.")
    name: str | None = Field(None, description="The id without its matrix part, for a case of a matrix.")
    matrix: dict[str, str] = Field(default_factory=dict)
    description: str | None = None
    stated: dict[str, dict[str, str]] = Field(
        default_factory=dict,
        exclude_if=is_empty,
        description="The suite's keys for its `model`, `reference`, `data` and `checks`, as YAML. Long ones are cut.",
    )
    used: SideRecord | None = None
    reference_used: SideRecord | None = None
    digests: dict[str, str] = Field(
        default_factory=dict,
        exclude_if=is_empty,
        description="Digests of its `model`, `reference`, `data` and `checks`, which tell of edits.",
    )
    log_tail: str | None = None
    command: list[str] | None = Field(None, exclude_if=is_empty, description="Its shard's, if that differs.")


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
    """This is a whole run, as stored in `results.json`."""

    version: Literal[1] = 1
    suite: str
    exit_code: int = EXIT_UNJUDGED
    summary: dict[Status, int] = Field({})
    environment: dict[str, str] = Field({})
    description: str | None = None
    started: str | None = None
    started_ms: int | None = Field(None, exclude_if=is_none, description="The milliseconds that `started` leaves out.")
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
        """Make `assert run(suite)` mean what it says."""
        return self.exit_code == EXIT_PASSED
