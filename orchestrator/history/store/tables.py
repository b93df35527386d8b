"""Read a history as pandas frames."""

import datetime
import functools
import os
import warnings
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from orchestrator.checks.base import COMPARATORS
from orchestrator.checks.metrics.base import declare_metric_directions
from orchestrator.common.dtypes import Array
from orchestrator.history.store import folder as stored
from orchestrator.history.store.entries import Acceptance, CaseEntry, RunEntry
from orchestrator.history.store.lineage import Lineage, StoredRun, trace_lineage
from orchestrator.records.results import RATES, Direction
from orchestrator.session.baseline import name_figure
from orchestrator.session.provenance.checkout import DIRTY
from orchestrator.session.provenance.environment import CPU
from orchestrator.system.memory import pause_collector

_NO_SPEEDS = frozenset({"ratio", "peak_rss_mb", "growth_mb"})
# In milliseconds, or MiB for memory. A median shrugs off a stall; a tail, a mean and a single loading don't.
_JITTERS = {"median_ms": 0.01, "ratio": 0.0, "peak_rss_mb": 0.0, "growth_mb": 10.0, "load_ms": 500.0}
_JITTER_OF_OTHERS = 20.0
# These serve a user's mode that declares no directions.
_ENDINGS: dict[Direction, tuple[str, ...]] = {
    "higher": ("accuracy", "score", "similarity"),
    "lower": ("error", "loss", "distance"),
}
CASE = ["suite", "id"]  # The columns that tell cases apart.
_OF_A_CASE = ["run", "suite", "id", "status", "flaky", "device", "machine", "digests"]


class FigureKind(NamedTuple):
    higher_is_better: bool | None
    is_timing: bool = False
    is_known: bool = True  # If not, only its author can tell its direction, so any change counts as worse.
    is_growth: bool = False
    is_a_speed: bool = False  # It moves with the machine's own.
    jitter: float = 0.0  # What chance may add to one run's timing, however small that is.


def classify_timing(figure: str) -> FigureKind:
    name = figure.rpartition(": ")[2]  # A group's has its shapes in front.
    return FigureKind(
        name in RATES,
        is_timing=True,
        is_growth=name == "growth_mb",
        is_a_speed=name not in _NO_SPEEDS,
        jitter=_JITTERS.get(name, _JITTER_OF_OTHERS),
    )


def classify_metric(title: str, name: str, stored: Mapping[str, Direction]) -> FigureKind:
    """Classify a check's figure. `stored` holds the directions that the run itself gives."""
    mode = title.partition(" ")[0]
    direction = stored.get(name) or (COMPARATORS[mode].get_direction(name) if mode in COMPARATORS.names() else None)
    direction = direction or next((way for way, endings in _ENDINGS.items() if name.endswith(endings)), None)
    return FigureKind(None if direction in (None, "neither") else direction == "higher", is_known=direction is not None)


@dataclass
class Tables:
    runs: pd.DataFrame  # In the order of their commits and then of their start, which the index counts.
    cases: pd.DataFrame  # A row for each case of each run, in that order.
    figures: pd.DataFrame  # `figure`, `value`, and its places in `cases` and `kinds`. In that order too.
    kinds: list[tuple[str, FigureKind]]  # With the figure's name, which two modes of users' own may share.
    acceptances: list[Acceptance]
    passed_over: list[str]
    lineage: Lineage

    def flatten(self, rows: slice = slice(None)) -> pd.DataFrame:
        """Return `figures`, with what users want to know of each."""
        figures = self.figures.iloc[rows].reset_index(drop=True)
        cases = self.cases[["run", "id", "suite", "status", "machine"]].iloc[figures["case"]].reset_index(drop=True)
        runs = self.runs[["started", "commit"]].iloc[cases["run"]].reset_index(drop=True)
        parts = [runs, cases[["id"]], figures[["figure", "value"]], cases[["suite", "status", "machine"]]]
        return pd.concat(parts, axis=1)

    @functools.cached_property
    def current(self) -> pd.DataFrame:
        """Return `cases`, without other branches' runs and late repeats of old commits."""
        return self.cases[self.cases["counts"]]

    @property
    def blind_spots(self) -> list[str]:
        """List what keeps the history from being seen whole and in order."""
        return [*self.passed_over, *filter(None, [self.lineage.refusal])]

    # Columns of `runs` as lists, for looking up one run at a time.

    @functools.cached_property
    def commits(self) -> list[str | None]:
        return [commit if isinstance(commit, str) else None for commit in self.runs["commit"]]

    @functools.cached_property
    def starts(self) -> list[datetime.datetime]:
        return [start.to_pydatetime() for start in self.runs["started"]]

    @functools.cached_property
    def environments(self) -> list[dict[str, str]]:
        return list(self.runs["environment"])


def index_groups(groups: "DataFrameGroupBy[Any, Any]") -> dict[Any, Array]:
    return {key: np.asarray(rows) for key, rows in groups.indices.items()}


def load_history(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Return a row for each figure of each case of each run: `started`, `commit`, `id`, `figure`, `value`….

    A damaged file is passed over with a warning.
    """
    tables = read_tables(Path(folder))
    for problem in tables.blind_spots:
        warnings.warn(problem, stacklevel=2)
    return tables.flatten()


@pause_collector()
def read_tables(folder: Path) -> Tables:
    rows, acceptances, passed_over = _RowCollector(), list[Acceptance](), list[str]()
    for each in stored.read_all(stored.list_files(folder), passed_over.append):
        if isinstance(each, RunEntry):
            rows.add(each)
        else:
            acceptances.append(each)
    by_start = sorted(range(len(rows.runs)), key=lambda i: rows.runs[i].started)
    lineage = trace_lineage([rows.runs[i] for i in by_start], folder)
    return Tables(*rows.build_frames(by_start, lineage), list(rows.kinds), acceptances, passed_over, lineage)


@dataclass
class _RowCollector:
    """This takes in a run at a time, so that millions of figures are never Python objects all at once."""

    runs: list[StoredRun] = field(default_factory=list)
    cases: list[tuple[Any, ...]] = field(default_factory=list)
    kinds: dict[tuple[str, FigureKind], int] = field(default_factory=dict)
    ends: list[int] = field(default_factory=list)  # Each case's figures end here.
    codes: "array[int]" = field(default_factory=lambda: array("i"))  # Places in `kinds`.
    values: "array[float]" = field(default_factory=lambda: array("d"))
    _known: dict[tuple[object, ...], "array[int]"] = field(default_factory=dict)  # The codes of a check's metrics.
    _shared: dict[Any, Any] = field(default_factory=dict)

    def add(self, entry: RunEntry) -> None:
        share = self._shared.setdefault
        for case in entry.cases:
            self._add_figures(case)
            cpu = case.cpu or entry.environment.get(CPU, "an unknown CPU")
            machine = cpu if case.device in (None, "cpu") else f"{case.device}, {cpu}"
            repeated = case.id, case.status, case.flaky, case.device or "", machine, tuple(case.digests.items())
            self.cases.append((len(self.runs), entry.suite, *share(repeated, repeated)))
        self.runs.append(
            StoredRun(entry.started, entry.commit, entry.suite, entry.scope, entry.environment, entry.command)
        )

    def _add_figures(self, case: CaseEntry) -> None:
        for title, figures in [(None, case.timings), *case.checks.items()]:
            of_the_value, declared = case.higher_is_better.get(title or ""), case.directions.get(title or "", {})
            if (key := (title, of_the_value, *figures, *declared.items())) not in self._known:
                usual = {} if of_the_value is None else declare_metric_directions(higher_is_better=of_the_value)
                kinds = [_classify_figure(title, name, {**usual, **declared}) for name in figures]
                self._known[key] = array("i", [self.kinds.setdefault(each, len(self.kinds)) for each in kinds])
            self.codes += self._known[key]
            self.values.fromlist(list(figures.values()))
        self.ends.append(len(self.values))

    def build_frames(self, by_start: list[int], lineage: Lineage) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        runs = pd.DataFrame(self.runs, columns=StoredRun._fields)
        runs = runs.astype({"started": "datetime64[ms, UTC]", "commit": "category"})
        cases = pd.DataFrame(self.cases, columns=_OF_A_CASE).astype({"run": "int32", "flaky": "bool"})
        cases = cases.astype(dict.fromkeys(("suite", "id", "status", "device", "machine"), "category"))
        codes = np.asarray(self.codes)
        owners = np.repeat(np.arange(len(cases), dtype=np.int32), np.diff([0, *self.ends]))
        names = pd.Categorical([name for name, _ in self.kinds]).take(codes)
        figures = pd.DataFrame({"case": owners, "kind": codes, "figure": names, "value": np.asarray(self.values)})
        places = {"rank": lineage.ranks, "is_ancestor": lineage.is_ancestor, "is_foreign": lineage.is_foreign}
        runs = runs.join(pd.DataFrame(places, index=by_start).astype({"is_ancestor": bool, "is_foreign": bool}))
        runs = _sort_rows(runs, ["rank", "started"], cases, "run")
        cases = _sort_rows(cases, ["run"], figures, "case")
        cases = cases.join(runs[["commit", "is_ancestor", "is_foreign"]], on="run")
        cases["counts"] = ~cases["is_foreign"] & (cases["is_ancestor"] | ~_are_late(cases))
        return runs, cases, figures.sort_values("case", kind="stable", ignore_index=True)


def _classify_figure(title: str | None, name: str, directions: dict[str, Direction]) -> tuple[str, FigureKind]:
    """Return a figure's full name and its kind. A timing has no title."""
    if title is None:
        return name, classify_timing(name)
    return name_figure(title, name), classify_metric(title, name, directions)


def _are_late(cases: pd.DataFrame) -> "pd.Series[bool]":
    """Tell which rows repeat a commit after the case ran on a newer one, and so say nothing of the present."""
    first = cases.groupby([*CASE, "commit"], observed=True)["run"].transform("min")
    first = first.where(is_clean(cases["commit"]) & ~cases["is_foreign"])
    return first < first.groupby([cases[column] for column in CASE], observed=True).cummax()


def is_clean(commits: "pd.Series[str]") -> "pd.Series[bool]":
    """Tell which runs are of a clean commit. Two others needn't have run the same code."""
    return commits.isin([commit for commit in commits.cat.categories if not commit.endswith(DIRTY)])


def _sort_rows(frame: pd.DataFrame, by: list[str], dependent: pd.DataFrame, pointer: str) -> pd.DataFrame:
    """Sort a frame, and renumber the column of `dependent` that points to its rows."""
    frame = frame.sort_values(by, kind="stable")
    dependent[pointer] = np.argsort(frame.index).astype("int32")[dependent[pointer]]
    return frame.reset_index(drop=True)
