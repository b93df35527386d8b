"""Cases share markup only where it would be the same."""

import pytest

from orchestrator.records.results import CaseResult, Check, Ending, Movement, Results, SideRecord
from orchestrator.reports.html import templating

PLAIN = CaseResult(id="a", status="xfailed", message="one\ntwo\nthree", stated={"model": {"model": "m"}})
OTHER_VALUES = {
    "status": "error",
    "reason": "crash",
    "message": "other",
    "xfail_reason": "one\ntwo",
    "flaky": True,
    "reused": True,
    "warnings": ["w"],
    "notes": ["n"],
    "checks": [Check(mode="exact", passed=False)],
    "change": "new",
    "before": Ending(status="passed"),
    "moved": [Movement(figure="f", before=1, after=2)],
    "description": "d",
    "log_tail": "l",
    "stated": {"model": {"model": "other"}},
    "used": SideRecord(runtime="r", device="cpu"),
    "reference_used": SideRecord(runtime="r", device="cpu"),
}


def render_last(*cases):
    context = {"run": Results(suite="s", cases=cases), "out": None, "anchors": {"a": "case=a"}}
    macros = templating.get_environment().get_template("case.html").make_module(context)
    return [macros.case_details(case, True) for case in cases][-1]


@pytest.mark.parametrize("field", OTHER_VALUES)
def test_a_case_that_differs_in_one_field_gets_markup_of_its_own(field):
    other = PLAIN.model_copy(update={field: OTHER_VALUES[field]})
    assert render_last(PLAIN, other) == render_last(other) != render_last(PLAIN)
