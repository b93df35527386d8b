"""Define what a history keeps of a run. This is a stored format: fields may be added, and nothing may change."""

import datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field, ValidationError

from orchestrator.common.errors import UsageError
from orchestrator.records.base import Number, Record, is_empty
from orchestrator.records.results import LATENCY, Benchmark, CaseResult, Direction, Results, Status, list_titles
from orchestrator.session.baseline import collect_loading, collect_timings, name_figure
from orchestrator.session.provenance.environment import CPU, GIT_COMMIT, GIT_ERROR, MODEL
from orchestrator.system.fingerprint import hash_facts

VERSION = 1


def _to_utc(moment: datetime.datetime) -> datetime.datetime:
    if not 1970 <= moment.year <= 2200:
        raise ValueError("it is no date of a run")
    return moment.astimezone(datetime.UTC) if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)


Moment = Annotated[datetime.datetime, AfterValidator(_to_utc)]


class _HistoryRecord(Record):
    model_config = ConfigDict(str_max_length=2**20)  # With a limit, Pydantic also refuses what isn't Unicode.


class CaseEntry(_HistoryRecord):
    id: str
    status: Status
    flaky: bool = False
    device: str | None = None
    cpu: str | None = Field(None, description="The CPU that timed it, unless it is the run's own.")
    timings: dict[str, Number] = Field(default_factory=dict)
    checks: dict[str, dict[str, Number]] = Field(default_factory=dict, description="Each one's metrics, by its title.")
    higher_is_better: dict[str, bool] = Field(default_factory=dict, description="By title, where a check says so.")
    directions: dict[str, dict[str, Direction]] = Field(
        default_factory=dict, exclude_if=is_empty, description="By title and figure, of a user's own modes."
    )
    digests: dict[str, str] = Field(default_factory=dict)

    def list_figures(self) -> dict[str, float]:
        of_checks = {name_figure(title, name): x for title, each in self.checks.items() for name, x in each.items()}
        return self.timings | of_checks


class RunEntry(_HistoryRecord):
    version: Literal[1]
    kind: Literal["run"]
    key: str = Field(pattern=r"^\w{1,64}$", description="The same whenever one run is added.")
    suite: str
    started: Moment
    commit: str | None = None
    scope: Literal["whole", "shard", "partial"]
    shards: list[int] = Field(default_factory=list, description="The shards that it holds, if it was split.")
    shard_count: int | None = None
    environment: dict[str, str] = Field(default_factory=dict)
    command: list[str] = Field(default_factory=list, exclude_if=is_empty, description="It reruns a case, with `-k ID`.")
    cases: list[CaseEntry]


def build_entry(run: Results, source: object) -> RunEntry:
    if GIT_ERROR in run.environment:
        raise UsageError(f"{source} has no place in a history, as its commit is unknown: {run.environment[GIT_ERROR]}")
    try:
        entry = RunEntry(
            version=1,
            kind="run",
            key=_compute_key(run),
            suite=run.suite,
            started=run.started,
            commit=run.environment.get(GIT_COMMIT, "").partition(" | ")[0] or None,  # Shards list what each one saw.
            scope=_find_scope(run),
            shards=run.shards.present if run.shards else [],
            shard_count=run.shards and run.shards.count,
            environment={k: x for k, x in run.environment.items() if k != GIT_COMMIT and not k.startswith(MODEL)},
            command=run.command,
            cases=[_build_case_entry(case, run.environment.get(CPU)) for case in run.cases],
        )
    except ValidationError as error:
        raise UsageError(f"{source} has no place in a history: {describe_first_mistake(error)}") from None
    entry.started += datetime.timedelta(milliseconds=(run.started_ms or 0) % 1000)
    return entry


def describe_first_mistake(error: ValidationError) -> str:
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


def _compute_key(run: Results) -> str:
    """Digest the fields that every release has, so that each finds the same key."""
    cases = [
        [x.id, x.status, x.seconds, [check.metrics for check in x.checks], x.benchmark and x.benchmark.median_ms]
        for x in run.cases
    ]
    return hash_facts([run.suite, run.started, run.seconds, run.environment, cases])


def _find_scope(run: Results) -> Literal["whole", "shard", "partial"]:
    if run.selected_by or run.failed_fast or not run.finished or not run.cases:
        return "partial"
    return "shard" if run.shards and len(run.shards.present) < run.shards.count else "whole"


def _build_case_entry(case: CaseResult, cpu_of_the_run: str | None) -> CaseEntry:
    # A gate on latency only repeats a timing.
    checks = {title: x for title, x in zip(list_titles(case.checks), case.checks, strict=True) if x.mode != LATENCY}
    cpu = case.benchmark and (case.benchmark.cpu or (case.used and case.used.environment.get(CPU)))
    return CaseEntry(
        id=case.id,
        status=case.status,
        flaky=case.flaky,
        device=case.device,
        cpu=None if cpu == cpu_of_the_run else cpu,
        timings=_collect_timings(case.benchmark) if case.benchmark else {},
        checks={title: check.metrics for title, check in checks.items() if check.metrics},
        higher_is_better={title: x.higher_is_better for title, x in checks.items() if x.higher_is_better is not None},
        directions={title: check.directions for title, check in checks.items() if check.directions},
        digests=case.digests or _collect_model_digests(case),
    )


def _collect_timings(timed: Benchmark) -> dict[str, float]:
    return collect_timings(timed) | collect_loading(timed)


def _collect_model_digests(case: CaseResult) -> dict[str, str]:
    """Collect the only digests that the first release noted."""
    sides = {"model file": case.used, "reference file": case.reference_used}
    return {part: side.model_sha256[:8] for part, side in sides.items() if side and side.model_sha256}


class AcceptedChange(_HistoryRecord):
    """A change is known by its levels, since later runs may put it down to a neighbouring commit."""

    suite: str
    id: str
    figure: str
    machine: str | None = None
    commit: str | None = None
    low: Number
    high: Number


class Acceptance(_HistoryRecord):
    """An acceptance is a team's word that some changes were meant."""

    version: Literal[1]
    kind: Literal["acceptance"]
    as_of: Moment = Field(description="The start of the latest run then. It covers no change at a later commit.")
    reason: str = ""
    changes: list[AcceptedChange]
