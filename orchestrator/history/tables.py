"""A history as pandas frames."""

import datetime
import functools
import os
import warnings
from array import array
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from orchestrator.dtypes import Array
from orchestrator.history import folder as stored
from orchestrator.history.entries import Acceptance, CaseEntry, Entry
from orchestrator.history.kinds import Kind, kind_of_metric, kind_of_timing
from orchestrator.session.baseline import figure_name
from orchestrator.session.environment import CPU

CASE = ["suite", "id"]  # The columns that tell cases apart.
_OF_A_RUN = ["started", "commit", "suite", "scope", "environment"]
_OF_A_CASE = ["run", "suite", "id", "status", "flaky", "device", "machine", "digests"]


@dataclass
class Tables:
    runs: pd.DataFrame  # In order of their start, which the index counts.
    cases: pd.DataFrame  # A row for each case of each run, in that order.
    figures: pd.DataFrame  # `figure`, `value`, and `case`: its row of `cases`. In that order too.
    kinds: dict[str, Kind]  # By figure.
    acceptances: list[Acceptance]
    passed_over: list[str]

    def flat(self, rows: slice = slice(None)) -> pd.DataFrame:
        """`figures`, with what users want to know of each."""
        figures = self.figures.iloc[rows].reset_index(drop=True)
        cases = self.cases[["run", "id", "suite", "status", "machine"]].iloc[figures["case"]].reset_index(drop=True)
        runs = self.runs[["started", "commit"]].iloc[cases["run"]].reset_index(drop=True)
        parts = [runs, cases[["id"]], figures[["figure", "value"]], cases[["suite", "status", "machine"]]]
        return pd.concat(parts, axis=1)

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


def rows_of_each(groups: "DataFrameGroupBy[Any, Any]") -> dict[Any, Array]:
    return {key: np.asarray(rows) for key, rows in groups.indices.items()}


def load_history(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """A row for each figure of each case of each run: `started`, `commit`, `id`, `figure`, `value`, and more.

    A damaged file is passed over with a warning.
    """
    tables = read_tables(Path(folder))
    for problem in tables.passed_over:
        warnings.warn(problem, stacklevel=2)
    return tables.flat()


def read_tables(folder: Path) -> Tables:
    rows, acceptances, passed_over = _Rows(), list[Acceptance](), list[str]()
    for each in stored.read_all(stored.files_of(folder), passed_over.append):
        if isinstance(each, Entry):
            rows.add(each)
        else:
            acceptances.append(each)
    return Tables(*rows.in_order(), rows.kinds, acceptances, passed_over)


@dataclass
class _Rows:
    """Takes in a run at a time, so that millions of figures are never Python objects all at once."""

    runs: list[tuple[Any, ...]] = field(default_factory=list)
    cases: list[tuple[Any, ...]] = field(default_factory=list)
    kinds: dict[str, Kind] = field(default_factory=dict)
    owners: "array[int]" = field(default_factory=lambda: array("i"))
    names: "array[int]" = field(default_factory=lambda: array("i"))  # Places in `kinds`.
    values: "array[float]" = field(default_factory=lambda: array("d"))
    _codes: dict[tuple[str | None, str], int] = field(default_factory=dict)
    _shared: dict[Any, Any] = field(default_factory=dict)

    def add(self, entry: Entry) -> None:
        share = self._shared.setdefault
        for case in entry.cases:
            self._add_figures(case)
            cpu = case.cpu or entry.environment.get(CPU, "an unknown CPU")
            machine = cpu if case.device in (None, "cpu") else f"{case.device}, {cpu}"
            repeated = case.id, case.status, case.flaky, case.device or "", machine, tuple(case.digests.items())
            self.cases.append((len(self.runs), entry.suite, *share(repeated, repeated)))
        self.runs.append((entry.started, entry.commit, entry.suite, entry.scope, entry.environment))

    def _add_figures(self, case: CaseEntry) -> None:
        for title, figures in [(None, case.timings), *case.checks.items()]:
            for name in figures:
                if (title, name) not in self._codes:
                    self._learn(case, title, name)
                self.names.append(self._codes[title, name])
            self.values.extend(figures.values())
            self.owners.extend([len(self.cases)] * len(figures))

    def _learn(self, case: CaseEntry, title: str | None, name: str) -> None:
        if title is None:
            figure, kind = name, kind_of_timing(name)
        else:
            figure, kind = figure_name(title, name), kind_of_metric(title, name, case.higher_is_better.get(title))
        self._codes[title, name] = list(self.kinds).index(figure) if figure in self.kinds else len(self.kinds)
        self.kinds[figure] = kind

    def in_order(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        runs = pd.DataFrame(self.runs, columns=_OF_A_RUN).astype(
            {"started": "datetime64[ms, UTC]", "commit": "category"}
        )
        cases = pd.DataFrame(self.cases, columns=_OF_A_CASE).astype({"run": "int32", "flaky": "bool"})
        cases = cases.astype(dict.fromkeys(("suite", "id", "status", "device", "machine"), "category"))
        names = pd.Categorical.from_codes(np.asarray(self.names), pd.Index(self.kinds, dtype="str"))
        figures = pd.DataFrame({"case": np.asarray(self.owners), "figure": names, "value": np.asarray(self.values)})
        runs = _sorted(runs, "started", cases, "run")
        cases = _sorted(cases, "run", figures, "case")
        return runs, cases, figures.sort_values("case", kind="stable", ignore_index=True)


def _sorted(frame: pd.DataFrame, by: str, dependent: pd.DataFrame, pointer: str) -> pd.DataFrame:
    """Also renumbers the column of `dependent` that points to its rows."""
    frame = frame.sort_values(by, kind="stable")
    dependent[pointer] = np.argsort(frame.index).astype("int32")[dependent[pointer]]
    return frame.reset_index(drop=True)
