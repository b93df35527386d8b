"""Render `junit.xml`, which is red whenever the run is."""

from collections.abc import Iterable, Iterator
from xml.etree import ElementTree

from orchestrator.common.wording import to_one_line, to_printable
from orchestrator.records.results import EXIT_PASSED, RED, CaseResult, Results
from orchestrator.reports import phrases

_TAGS = {
    "failed": "failure",
    "xpassed": "failure",
    "error": "error",
    "not_run": "error",
    "skipped": "skipped",
    "xfailed": "skipped",
}


def render(run: Results) -> Iterator[str]:
    cases = run.cases
    if run.exit_code != EXIT_PASSED and not any(case.status in RED for case in cases):
        cases = [*cases, CaseResult(id="(the run)", status="error", message=" ".join(phrases.list_caveats(run)))]
    tags = [_TAGS.get(case.status) for case in cases]
    totals = {
        "tests": len(cases),
        "failures": tags.count("failure"),
        "errors": tags.count("error"),
        "skipped": tags.count("skipped"),
    }
    attributes = {
        "name": to_printable(run.suite),
        **{key: str(n) for key, n in totals.items()},
        "time": f"{run.seconds:.3f}",
    }
    # Jenkins' schema has no `skipped` here.
    root = ElementTree.Element("testsuites", {key: x for key, x in attributes.items() if key != "skipped"})
    suite = ElementTree.SubElement(root, "testsuite", attributes)
    for case, tag in zip(cases, tags, strict=True):
        element = ElementTree.SubElement(
            suite, "testcase", classname=attributes["name"], name=to_printable(case.id), time=f"{case.seconds:.3f}"
        )
        if tag:
            child = ElementTree.SubElement(
                element, tag, type=case.reason or case.status, message=to_one_line(case.message, 1000)
            )
            if case.status in RED:
                child.text = to_printable(f"{phrases.explain_red(case)}\n\nRerun: {phrases.format_rerun(run, case)}")
        if case.warnings or case.notes or case.log_tail:
            _add_output(element, case.warnings, [*(f"note: {each}" for each in case.notes), case.log_tail])
    if run.warnings or phrases.list_caveats(run):
        _add_output(suite, run.warnings, phrases.list_caveats(run))
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield ElementTree.tostring(root, encoding="unicode")


def _add_output(element: ElementTree.Element, warnings: list[str], more: Iterable[str | None]) -> None:
    lines = [*(f"warning: {each}" for each in warnings), *filter(None, more)]
    ElementTree.SubElement(element, "system-out").text = to_printable("\n".join(lines))
