import numpy as np
import pytest

from orchestrator.history.command import HistoryOptions, review_history

from made_up_runs import add_run, case, commit, latencies, step
from pages import ATTACK, visit

FAR_DOWN = "steady[n=59] + 5%"


@pytest.fixture(scope="module")
def path(module_project):
    kept, timings = module_project / "kept", latencies(np.random.default_rng(0), step(40, 25, 10, 15))
    for number, ms in enumerate(timings):
        cases = [
            *(case(f"steady[n={i}] + 5%", accuracy=0.5) for i in range(60)),
            case("slower", ms, digests={"model": str(number >= 25)}),
            case(ATTACK, accuracy=0.9 if number < 10 else float("inf"), flaky=number == 3),
            case("breaks", status="failed" if number >= 30 else "passed"),
        ]
        add_run(kept, number, cases)
    review_history(HistoryOptions(kept, module_project / "trend"), print)
    return module_project / "trend/history.html"


def point_at(page, picture, share):
    picture.scroll_into_view_if_needed()
    box = picture.bounding_box()
    page.mouse.move(box["x"] + share * box["width"], box["y"] + box["height"] / 2)
    return page.inner_text("#tip")


@pytest.mark.heavy
def test_the_changes_come_first_and_need_no_javascript(browser, path):
    page = visit(browser, path, java_script_enabled=False)
    assert page.inner_text("h1").startswith("1 change for the worse stands")
    assert page.locator("h2").all_inner_texts() == ["Changes", "Trends", "Statuses over time", "Flaky cases"]
    first = page.locator("article").first.inner_text()
    for words in (f"slower at {commit(25)[:10]}", "median_ms", "edited: model", f"--accept {commit(25)[:10]}"):
        assert words in first
    assert f"{ATTACK} passed on a retry in 1 run" in page.inner_text("#flaky")


@pytest.mark.heavy
def test_a_trend_marks_its_change_and_names_commits(browser, path):
    page = visit(browser, path)
    trend = page.get_by_label("Trend of median_ms")
    assert trend.locator(".mark.worse").count() == 1
    tip = point_at(page, trend.locator(".ground"), 25.5 / 40)
    assert tip.startswith(commit(25)[:10]) and "worse" in tip and "edited: model" in tip
    trend.focus()
    page.keyboard.press("ArrowLeft")
    assert page.inner_text("#tip").startswith(commit(24)[:10])
    statuses = page.get_by_label("Statuses of breaks")
    assert [point_at(page, statuses, run / 40).split("\n")[1] for run in (29.5, 30.5)] == ["passed", "failed"]
    assert not page.trouble


@pytest.mark.heavy
def test_any_case_opens_by_search_or_link(browser, path):
    page = visit(browser, path, viewport={"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.inner_text("#count") == "50 of 63 shown"
    page.evaluate("name => location.hash = 'case=' + encodeURIComponent(name)", FAR_DOWN)
    page.locator("details.case[open]", has_text=FAR_DOWN).locator("svg").wait_for()
    page.fill("#search", "ONERROR")
    assert page.locator("#status-grid a").all_inner_texts() == [ATTACK]
    page.locator("#flaky a").click()
    assert "∞" in page.locator("details.case[open] svg").text_content()
    assert not page.trouble
