"""`summary.html`: one file that needs no network, and no JavaScript for the verdict and the failures."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from orchestrator.garbage import collector_paused
from orchestrator.reports import case_pages, phrases, templating
from orchestrator.reports.grids import grids_of
from orchestrator.results import RED, CaseResult, Results
from orchestrator.wording import one_line

# What keeps the page small and quick, however many cases there are.
_IN_FULL, _RECORD_BYTES_IN_FULL = 100, 400_000
_OPEN = 3
_ONE_LINE_EACH = 500
_TABLE_CHARACTERS = 1_600_000
_ALWAYS_NEEDED = "summary.html", "page.html", "case.html", "charts.html", "parts.html", "style.css", "table.js"


@functools.cache
def prepare(templates: Path | None) -> None:
    """Compile the templates ahead of time. A mistake in one shows when it is rendered."""
    with contextlib.suppress(jinja2.TemplateError):
        for name in _ALWAYS_NEEDED:
            templating.environment(templates).get_template(name)


@collector_paused()
def render(run: Results, templates: Path | None = None, out: Path | None = None) -> Iterator[str]:
    jinja, failures = templating.environment(templates), phrases.failures(run)
    others = sorted((case for case in run.cases if case.status not in RED), key=lambda case: not _is_notable(case))
    notable = [case for case in others if _is_notable(case)]
    in_full = _within_budget([case for case in failures if case.status != "not_run"])
    shown = {case.id for case in in_full}
    room = min(max(_TABLE_CHARACTERS // max(len(run.cases), 1), 40), 600)
    context = {
        "run": run,
        "verdict": phrases,  # The name that users' templates know.
        "out": out,
        "anchors": {case.id: f"case={templating.quoted(case.id)}" for case in run.cases},
    }
    macros: Any = jinja.get_template("case.html").make_module(context)
    pages, places = case_pages.paged(failures + others, lambda case: str(macros.case_details(case, True)))
    rows = [_row(case, places[case.id], room) for case in run.cases]
    return jinja.get_template("summary.html").generate(
        **context,
        marks=Counter(mark for row in rows for mark in row["marks"]),
        failures=in_full,
        open_count=_OPEN,
        other_failures=[case for case in failures if case.id not in shown][:_ONE_LINE_EACH],
        failure_count=len(failures),
        notable=_within_budget(notable),
        notable_count=len(notable),
        grids=grids_of(run.cases),
        room=room,
        table={"rows": case_pages.packed_if_large(rows), "pages": pages},
    )


def _is_notable(case: CaseResult) -> bool:
    evidence = (check.explanation for check in case.checks if check.explanation and case.status == "passed")
    has_changed_samples = any(why.samples or why.tokens or why.partings or why.scenes for why in evidence)
    return bool(case.benchmark or case.warnings or case.notes or case.flaky or has_changed_samples)


def _within_budget(cases: list[CaseResult]) -> list[CaseResult]:
    shown, size = list[CaseResult](), 0
    for case in cases[:_IN_FULL]:
        size += len(case.model_dump_json())
        if shown and size > _RECORD_BYTES_IN_FULL:
            break
        shown.append(case)
    return shown


def _row(case: CaseResult, page: int, room: int) -> dict[str, Any]:
    """Of the script's table. `marks` are what it can be filtered by."""
    latency = phrases.latency_lines(case.benchmark) if case.benchmark else []
    result = case.message or " · ".join([*latency, *phrases.check_lines(case.checks[:8])])
    badges = phrases.badges(case)
    return {
        "id": case.id,
        "page": page,
        "case": one_line(case.id, 300),
        "badges": badges,
        "marks": [mark for mark, _ in badges] + ["red"] * (case.status in RED),
        "ranOn": one_line(" ".join(filter(None, (case.runtime, case.device)))),
        "result": one_line(result, room),
        "about": one_line(" ".join([*case.warnings, case.description or ""]), room // 2),
        "seconds": round(case.seconds, 3),
    }
