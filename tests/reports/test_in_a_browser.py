import pytest

from orchestrator import verdict
from orchestrator.reports import summary_html
from orchestrator.results import Results

from pages import ATTACK, visit
from project import echoing, failing, passing


@pytest.fixture(scope="module")
def run(module_project):
    module_project.write(
        "code.py",
        "def f(x):\n    print('the last words')\n    raise ValueError\n"
        "def g(text): return [[0, 1]]\ndef h(x): return x",
    )
    module_project.write("rows.tsv", "text\tlabel\na <b>dull</b> film\t0\n")
    noise = {"random": "normal", "shape": [20, 30]}
    return module_project.run(
        [
            passing("noisy", actual={"y": noise}, expected={"y": {**noise, "seed": 1}}),
            {
                "name": "wrong-class",
                "model": "code.py:g",
                "dataset": {"format": "text", "file": "rows.tsv", "column": "text", "label": "label"},
            },
            echoing("f"),
            failing(ATTACK),
            passing("grid", matrix={"n": [1, 2], "kind": ["a", "b"]}),
            echoing("h", benchmark={"iterations": 5}),
        ]
    )


def ids(page):
    return page.locator("#cases tbody td:first-child").all_inner_texts()


def test_the_verdict_and_the_failures_need_no_javascript(browser, run):
    page = visit(browser, run.folder / "summary.html", java_script_enabled=False)
    text = page.inner_text("body")
    assert text.startswith("Failed")
    for words in ("The worst elements", "a <b>dull</b> film", "the last words", ATTACK, "-k noisy", "Calls by latency"):
        assert words in text
    assert page.get_by_label("Histogram of errors").first.is_visible()
    assert page.get_by_label("Map of mismatches").first.is_visible()
    assert page.locator(".grid tr").all_inner_texts()[1].split() == ["grid[n=1]", "passed", "passed"]


def test_the_table_searches_filters_and_sorts_by_keyboard(browser, run):
    page = visit(browser, run.folder / "summary.html")
    assert len(ids(page)) == 9
    page.focus("#search")
    page.keyboard.type("GRID n=2")
    assert ids(page) == ["grid[n=2,kind=a]", "grid[n=2,kind=b]"]
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    assert ids(page) == ["grid[n=2,kind=b]", "grid[n=2,kind=a]"]
    page.fill("#search", "")
    page.select_option("#filter", "failed")
    assert set(ids(page)) == {"noisy", "wrong-class", ATTACK}
    page.locator("#cases a", has_text="onerror").click()
    assert page.locator("details.case", has_text="onerror").get_attribute("open") is not None


def test_light_and_dark(browser, run):
    pages = [visit(browser, run.folder / "summary.html", color_scheme=scheme) for scheme in ("light", "dark")]
    light, dark = (
        page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))") for page in pages
    )
    assert dark < 50 < 200 < light


def test_ten_thousand_failures_stay_small(browser, run, tmp_path):
    results = Results.model_validate(run.load())
    results.cases = [
        results.cases[i % 3].model_copy(update={"id": f"a/rather/long/name[number={i}]"}) for i in range(10_000)
    ]
    verdict.conclude(results)
    (tmp_path / "big.html").write_text("".join(summary_html.render(results)))
    assert (tmp_path / "big.html").stat().st_size < 10e6
    page = visit(browser, tmp_path / "big.html")
    page.fill("#search", "number=9999]")
    assert ids(page) == ["a/rather/long/name[number=9999]"]
