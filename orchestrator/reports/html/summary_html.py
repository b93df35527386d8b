"""Render `summary.html`, which needs no network, and no JavaScript for the verdict and the failures."""

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jinja2

from orchestrator.common.wording import to_one_line
from orchestrator.records.results import RED, CaseResult, Results, describe_checks
from orchestrator.reports import phrases
from orchestrator.reports.html import case_pages, templating
from orchestrator.reports.html.grids import build_grids
from orchestrator.system.memory import pause_collector

# These keep the page small and quick, however many cases there are.
_IN_FULL = 100
_RECORD_BYTES_IN_FULL, _RECORD_BYTES_OF_ONE, _BYTES_LESS_FOR_EACH_CASE = 800_000, 300_000, 50
_OPEN = 3
_ONE_LINE_EACH = 500
_TABLE_CHARACTERS, _LONGEST_RESULT, _LONGEST_SEARCHED = 1_600_000, 600, 20_000
_ALWAYS_NEEDED = "summary.html", "page.html", "case.html", "pictures.html", "parts.html", "style.css", "table.js"


@functools.cache
def prepare(templates: Path | None) -> None:
    """Compile the templates ahead of time. A mistake in one shows when it is rendered."""
    with contextlib.suppress(jinja2.TemplateError):
        for name in _ALWAYS_NEEDED:
            templating.get_environment(templates).get_template(name)


@pause_collector()
def render(run: Results, templates: Path | None = None, out: Path | None = None) -> Iterator[str]:
    jinja, failures = templating.get_environment(templates), phrases.list_failures(run)
    notable: list[CaseResult] = []
    plain: list[CaseResult] = []
    for case in run.cases:
        if case.status not in RED:
            (notable if _is_notable(case) else plain).append(case)
    in_full = _fit_to_budget([case for case in failures if case.status != "not_run"], run)
    shown = {case.id for case in in_full}
    room = max(_TABLE_CHARACTERS // max(len(run.cases), 1), 40)
    anchors = {case.id: f"case={templating.quote_for_url(case.id)}" for case in run.cases}
    context: dict[str, Any] = {"run": run, "out": out, "anchors": anchors}
    macros: Any = jinja.get_template("case.html").make_module(context)
    pages, places = case_pages.paginate(failures + notable + plain, lambda case: str(macros.case_details(case, True)))
    to_line = functools.lru_cache(maxsize=256)(to_one_line)  # Most texts repeat from row to row.
    rows = [_build_row(case, places[case.id], room, to_line) for case in run.cases]
    return jinja.get_template("summary.html").generate(
        **context,
        marks=Counter(mark for row in rows for mark in row["marks"]),
        failures=in_full,
        open_count=_OPEN,
        other_failures=[case for case in failures if case.id not in shown][:_ONE_LINE_EACH],
        failure_count=len(failures),
        notable=_fit_to_budget(notable, run),
        notable_count=len(notable),
        grids=build_grids(run.cases),
        room=room,
        script_data={"rows": case_pages.pack_if_large(rows), "pages": pages},
    )


def _is_notable(case: CaseResult) -> bool:
    evidence = (check.explanation for check in case.checks if check.explanation and case.status == "passed")
    has_changed_samples = any(why.samples or why.tokens or why.partings or why.scenes for why in evidence)
    return bool(case.benchmark or case.warnings or case.notes or case.flaky or has_changed_samples)


def _fit_to_budget(cases: list[CaseResult], run: Results) -> list[CaseResult]:
    """Choose the cases that get a card in the page itself. The others cost nothing until they are opened."""
    shown, room = [], _RECORD_BYTES_IN_FULL - _BYTES_LESS_FOR_EACH_CASE * min(len(run.cases), 10_000)
    for case in cases[:_IN_FULL]:
        if (size := len(case.model_dump_json())) <= min(room, _RECORD_BYTES_OF_ONE):
            shown.append(case)
            room -= size
    return shown


def _build_row(case: CaseResult, page: int, room: int, to_line: Callable[[str, int], str]) -> dict[str, Any]:
    """Build a row of the script's table. `marks` are what it can be filtered by."""
    latency = phrases.describe_latency(case.benchmark) if case.benchmark else []
    result = phrases.label_message(case) or " · ".join([*latency, *describe_checks(case.checks[:8])])
    badges, searched = phrases.list_badges(case), [*case.warnings, case.description]
    if len(case.checks) > 1 or len(result) > _LONGEST_RESULT:  # The result may not hold them whole.
        searched += [*describe_checks(case.checks), case.message]
    return {
        "id": case.id,
        "page": page,
        "case": to_one_line(case.id, 300),
        "badges": badges,
        "marks": [mark for mark, _ in badges] + ["red"] * (case.status in RED),
        "ranOn": to_line(" ".join(filter(None, (case.runtime, case.device))), 200),
        "result": to_line(result, min(room, _LONGEST_RESULT)),
        "about": to_line(" ".join(filter(None, searched)), min(room // 2, _LONGEST_SEARCHED)),
        "seconds": round(case.seconds, 3),
    }
