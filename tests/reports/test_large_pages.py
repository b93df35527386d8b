import random

import pytest

from orchestrator import verdict
from orchestrator.records.results import Results
from orchestrator.reports.html import summary_html

from pages import link_to, open_case, visit
from project import passing


@pytest.mark.heavy
def test_ten_thousand_unlike_failures_stay_small_and_each_opens(browser, project):
    noise = {"random": "normal", "shape": [20, 30]}
    unlike = [passing(f"c{i}", actual={"y": noise}, expected={"y": {**noise, "seed": i}}) for i in range(1, 301)]
    results, chance = Results.model_validate(project.run(unlike).load()), random.Random(0)

    def junk(length):
        return chance.randbytes(length // 2).hex()

    results.cases = [
        results.cases[i % 300].model_copy(
            update={"id": f"{junk(40)}[number={i}]", "message": junk(1000), "log_tail": junk(3000), "status": "error"}
        )
        for i in range(10_000)
    ]
    verdict.conclude(results)
    (project / "big.html").write_text("".join(summary_html.render(results)))
    assert (project / "big.html").stat().st_size < 10e6
    for case, is_whole in ((results.cases[200], True), (results.cases[-1], False)):
        page = visit(browser, project / "big.html", link_to(case.id))
        text = open_case(page, case.id).inner_text()
        assert case.message[:150] in text and case.id in text.partition("Rerun this case")[2]
        assert (case.log_tail in text) == is_whole == ("part of its evidence is left out" not in text)
    page.fill("#search", "number=9999]")
    assert page.locator("#cases tbody tr").count() == 1
