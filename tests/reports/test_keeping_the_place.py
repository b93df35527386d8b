"""Going Back, reloading and closing a case all lead to the rows and the focus that the reader left."""

import pytest
from playwright.sync_api import expect

from pages import link_to, open_case, visit
from project import failing, passing

pytestmark = pytest.mark.heavy

ODD_NAMES = ["__proto__", "constructor", "toString"]
NOISE = {"random": "normal", "shape": [20, 30]}


@pytest.fixture(scope="module")
def run(module_project):
    failures = [failing(f"bad-{i}", actual={"y": NOISE}, expected={"y": {**NOISE, "seed": 1}}) for i in range(30)]
    rows = passing("row", matrix={"n": list(range(260))}, description="${n}")
    return module_project.run([*map(passing, ODD_NAMES), *failures, rows])


@pytest.fixture
def page(browser, run):
    page = visit(browser, run.folder / "summary.html")
    yield page
    assert not page.trouble


def scroll_to_link(page, case_id):
    """Put a case's link in the middle of the screen, and return it with its height there."""
    link = page.locator("#cases").get_by_role("link", name=case_id, exact=True)
    link.evaluate("link => link.scrollIntoView({block: 'center'})")
    return link, link.bounding_box()["y"]


def expect_at(link, height):
    expect(link).to_be_in_viewport()
    assert link.bounding_box()["y"] == pytest.approx(height, abs=2)


@pytest.mark.parametrize("case_id", ["row[n=60]", "bad-20"], ids=["in the panel", "in its card"])
@pytest.mark.parametrize("way", ["back", "escape", "reload and back", "reload and escape"])
def test_leaving_a_case_leads_to_its_row(page, case_id, way):
    link, height = scroll_to_link(page, case_id)
    link.click()
    case = open_case(page, case_id)
    if "reload" in way:
        page.reload()
        expect(open_case(page, case_id).locator("summary").first).to_be_focused()
    page.go_back() if "back" in way else page.keyboard.press("Escape")
    expect(link).to_be_focused()
    expect_at(link, height)
    assert case.count() == 0 and "case=" not in page.url


def test_the_close_button_and_forward_keep_their_places(page):
    link, height = scroll_to_link(page, "row[n=60]")
    link.click()
    page.go_back()
    expect(link).to_be_focused()
    page.go_forward()
    open_case(page, "row[n=60]")
    page.get_by_role("button", name="Close").click()
    expect(link).to_be_focused()
    expect_at(link, height)


@pytest.mark.parametrize("fragment", ["", link_to("bad-20"), link_to("row[n=3]")])
def test_a_reload_shows_the_same_rows(browser, run, fragment):
    page = visit(browser, run.folder / "summary.html", fragment)
    page.locator("details[id='case=bad-1'] > summary").click()  # A reload undoes this, which moves the rows.
    page.get_by_role("button", name="Show more").click()
    link, height = scroll_to_link(page, "row[n=230]")
    link.focus()
    page.reload()
    expect(link).to_be_focused()
    expect_at(link, height)


def test_escape_closes_a_card_that_was_open_from_the_start(page):
    card = page.locator("details.case").first
    card.get_by_role("button", name="Copy").first.focus()
    page.keyboard.press("Escape")
    expect(card).not_to_have_attribute("open", "")
    expect(card.locator("summary").first).to_be_focused()


@pytest.mark.parametrize("case_id", ODD_NAMES)
def test_a_case_named_like_a_part_of_every_object_opens(browser, run, case_id):
    page = visit(browser, run.folder / "summary.html", f"{link_to(case_id)}&sort={case_id}&show={case_id}")
    assert f"-k {case_id}" in open_case(page, case_id).inner_text()
    assert page.locator("th[aria-sort]").count() == 0
