"""`summary.html`: one file that needs no network, and no JavaScript for the verdict and the failures."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import jinja2

from orchestrator.reports import phrases, templating
from orchestrator.results import RED, CaseResult, Results
from orchestrator.wording import one_line

# What keeps the page small and quick, however many cases there are.
_IN_FULL = 100
_OPEN = 3
_CHECKS_IN_FULL = 600
_ONE_LINE_EACH = 10_000
_GRID_ROWS, _GRID_COLUMNS = 200, 24
_TABLE_CHARACTERS = 2_500_000


@dataclass
class Grid:
    axis: str
    columns: dict[str, None] = field(default_factory=dict)
    rows: dict[str, dict[str, CaseResult]] = field(default_factory=dict)
    hidden: int = 0


@functools.cache
def prepare(templates: Path | None) -> None:
    """Compile the templates ahead of time. A mistake in one shows when it is rendered."""
    with contextlib.suppress(jinja2.TemplateError):
        for name in ("summary.html", "page.html", "case.html", "charts.html", "style.css", "table.js"):
            templating.environment(templates).get_template(name)


def render(run: Results, templates: Path | None = None) -> Iterator[str]:
    failures = phrases.failures(run)
    notable = [case for case in run.cases if case.status not in RED and _is_notable(case)]
    in_full = _within_budget([case for case in failures if case.status != "not_run"])
    notable_in_full = _within_budget(notable)
    anchors = {case.id: f"case-{i}" for i, case in enumerate(in_full + notable_in_full)}
    room = max(_TABLE_CHARACTERS // max(len(run.cases), 1), 40)
    page = templating.environment(templates).get_template("summary.html")
    return page.generate(
        run=run,
        verdict=phrases,  # The name that users' templates know.
        failures=in_full,
        open_count=_OPEN,
        other_failures=[case for case in failures if case.id not in anchors][:_ONE_LINE_EACH],
        failure_count=len(failures),
        notable=notable_in_full,
        notable_count=len(notable),
        anchors=anchors,
        grids=_grids(run.cases),
        room=min(room, 2000),
        table=[_row(case, anchors, min(room, 2000)) for case in run.cases],
    )


def _is_notable(case: CaseResult) -> bool:
    explained = case.status == "passed" and any(check.explanation for check in case.checks)
    return bool(case.benchmark or case.warnings or case.notes or explained)


def _within_budget(cases: list[CaseResult]) -> list[CaseResult]:
    shown, checks = [], 0
    for case in cases[:_IN_FULL]:
        if (checks := checks + min(len(case.checks), 12)) > _CHECKS_IN_FULL:
            break
        shown.append(case)
    return shown


def _row(case: CaseResult, anchors: dict[str, str], room: int) -> list[object]:
    detail = case.message or " · ".join(f"{check.title}: {check.message}" for check in case.checks[:8])
    if case.benchmark and not case.message:
        detail = f"median {case.benchmark.median_ms:.4g} ms{detail and ' · '}{detail}"
    where = " ".join(filter(None, (case.runtime, case.device)))
    texts = (
        one_line(case.id, 300),
        case.status,
        case.reason or "",
        case.change or "",
        one_line(where),
        one_line(detail, room),
    )
    return [*texts, round(case.seconds, 3), anchors.get(case.id, "")]


def _grids(cases: list[CaseResult]) -> list[Grid]:
    """Runtimes across, where a matrix has them; else its last axis."""
    grids: dict[str, Grid] = {}
    for case in cases:
        if case.matrix:
            axis = "runtime" if "runtime" in case.matrix else list(case.matrix)[-1]
            rest = ",".join(f"{key}={value}" for key, value in case.matrix.items() if key != axis)
            grid = grids.setdefault(axis, Grid(axis))
            grid.columns[case.matrix[axis]] = None
            grid.rows.setdefault(f"{case.name}[{rest}]" if rest else case.name or "", {})[case.matrix[axis]] = case
    shown = [grid for grid in grids.values() if len(grid.columns) <= _GRID_COLUMNS][:8]
    for grid in shown:
        if len(grid.rows) > _GRID_ROWS:
            red_first = sorted(
                grid.rows.items(), key=lambda row: all(case.status not in RED for case in row[1].values())
            )
            grid.hidden, grid.rows = len(grid.rows) - _GRID_ROWS, dict(red_first[:_GRID_ROWS])
    return shown
