"""Render `junit.xml`, which is red whenever the run is."""

from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, SubElement, tostring

from orchestrator.common.wording import to_one_line, to_printable
from orchestrator.records.results import EXIT_PASSED, RED, CaseResult, Results
from orchestrator.reports import phrases

_TAGS = {
    **dict.fromkeys(("failed", "xpassed"), "failure"),
    **dict.fromkeys(("error", "not_run"), "error"),
    **dict.fromkeys(("skipped", "xfailed"), "skipped"),
}


def render(run: Results) -> Iterator[str]:
    cases, caveats, name = run.cases, phrases.list_caveats(run), to_printable(run.suite)
    if run.exit_code != EXIT_PASSED and not any(case.status in RED for case in cases):
        cases = [*cases, CaseResult(id="(the run)", status="error", message=" ".join(caveats))]
    tags = [_TAGS.get(case.status) for case in cases]
    failures, errors, skipped = (str(tags.count(tag)) for tag in ("failure", "error", "skipped"))
    totals = {"name": name, "tests": str(len(cases)), "failures": failures, "errors": errors}
    root = Element("testsuites", totals, time=f"{run.seconds:.3f}")  # Jenkins' schema has no `skipped` here.
    suite = SubElement(root, "testsuite", totals, skipped=skipped, time=f"{run.seconds:.3f}")
    for case, tag in zip(cases, tags, strict=True):
        element = SubElement(suite, "testcase", classname=name, name=to_printable(case.id), time=f"{case.seconds:.3f}")
        if tag:
            message = to_one_line(phrases.label_message(case), 1000)
            child = SubElement(element, tag, type=case.reason or case.status, message=message)
            if case.status in RED:
                child.text = to_printable(f"{phrases.explain_red(case)}\n\nRerun: {phrases.format_rerun(run, case)}")
        notes = [*["reused"] * case.reused, *(f"note: {each}" for each in case.notes)]
        if case.warnings or notes or case.log_tail:
            _add_output(element, case.warnings, [*notes, case.log_tail])
    if run.warnings or caveats:
        _add_output(suite, run.warnings, caveats)
    yield '<?xml version="1.0" encoding="utf-8"?>\n'
    yield tostring(root, encoding="unicode")


def _add_output(element: Element, warnings: list[str], more: Iterable[str | None]) -> None:
    lines = [*(f"warning: {each}" for each in warnings), *filter(None, more)]
    SubElement(element, "system-out").text = to_printable("\n".join(lines))
