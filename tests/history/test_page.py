import numpy as np
import pytest
from playwright.sync_api import expect

from orchestrator.history.command import HistoryOptions, review_history

from made_up_runs import add_run, case, commit, latencies, step
from pages import ATTACK, link_to, visit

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


@pytest.fixture(scope="module")
def flaky_path(module_project):
    """Give a history in which one case took a step long ago, and a flaky one is red in the last run."""
    kept = module_project / "unsteady"
    for number in range(12):
        is_red = number == 11
        unsteady = {"status": "failed" if is_red else "passed", "flaky": number == 4}
        cases = [
            case("unsteady", accuracy=0.2 if is_red else 0.9, **unsteady),
            case("stepped", accuracy=0.9 if number < 6 else 0.8),
            *(case(name, accuracy=0.5) for name in ("plain", "__proto__", "constructor")),
        ]
        add_run(kept, number, cases)
    review_history(HistoryOptions(kept, module_project / "unsteady-trend"), print)
    return module_project / "unsteady-trend/history.html"


@pytest.mark.heavy
def test_a_real_step_comes_before_a_flaky_case_which_is_marked(browser, flaky_path):
    page = visit(browser, flaky_path)
    for names in (page.locator("article h3"), page.locator("#trend-list summary"), page.locator("#status-grid > span")):
        first, second = names.all_inner_texts()[:2]
        assert first.startswith("stepped") and "flaky" not in first
        assert second.startswith("unsteady") and "flaky" in second
    assert "Flaky, and red in their latest run: unsteady." in page.inner_text("header")
    statuses = page.get_by_label("Statuses of unsteady")
    tips = [point_at(page, statuses, run / 12).split("\n")[1] for run in (3.5, 4.5, 11.5)]
    assert tips == ["passed", "passed on a retry", "failed"]
    assert len(set(statuses.locator(".status").evaluate_all("all => all.map(x => getComputedStyle(x).fill)"))) == 3


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["__proto__", "constructor"])
def test_a_case_of_any_name_opens_and_escape_closes_it(browser, flaky_path, name):
    page = visit(browser, flaky_path, link_to(name))
    section = page.locator("details.case[open]", has_text=name)
    expect(section.locator("svg")).to_be_in_viewport()
    page.keyboard.press("Escape")
    expect(section).to_have_count(0)
    assert not page.trouble


@pytest.mark.heavy
def test_the_search_and_the_place_survive_reloading_and_going_back(browser, path):
    page = visit(browser, path)
    page.fill("#search", "steady")
    page.locator("nav").get_by_text("Statuses").click()
    expect(page.locator("#statuses h2")).to_be_in_viewport()
    link = page.locator("#status-grid a").nth(40)
    link.focus()
    height = link.bounding_box()["y"]
    for leave_and_return in (page.reload, lambda: (link.click(), page.go_back())):
        leave_and_return()
        expect(link).to_be_focused()
        assert link.bounding_box()["y"] == pytest.approx(height, abs=2)
        assert (page.input_value("#search"), page.inner_text("#count")) == ("steady", "50 of 60 shown")
    assert not page.trouble


@pytest.mark.heavy
def test_each_tap_on_a_chart_shows_its_run(browser, path):
    page = visit(browser, path, has_touch=True)
    trend, statuses = (
        page.get_by_label("Trend of median_ms").locator(".ground"),
        page.get_by_label("Statuses of breaks"),
    )
    for picture, run in ((trend, 5), (trend, 30), (statuses, 12), (statuses, 33)):
        box = picture.bounding_box()
        picture.tap(position={"x": box["width"] * (run + 0.5) / 40, "y": box["height"] / 2})
        expect(page.locator("#tip")).to_be_in_viewport()
        assert page.inner_text("#tip").startswith(commit(run)[:10])
    page.locator("#flaky h2").tap()
    expect(page.locator("#tip")).to_be_hidden()
