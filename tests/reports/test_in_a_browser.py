"""Finding a case in `summary.html`, and getting from it to its files and commands."""

import json
import shlex
import subprocess
import urllib.parse
import urllib.request

import pytest
from playwright.sync_api import expect

from models import SAMPLE, nudge, save_chain
from pages import ATTACK, cells_of, hosted, link_to, open_case, visit, visit_case, what_overflows
from project import Project, echoing, erring, failing, passing

CODE = """
import os, pathlib
def raises(x):
    print("the last words")
    raise ValueError
def same(x): return x
def off(x): return x + 1
def crashes(x): os.abort()
def second_time(x):
    mark = pathlib.Path(__file__).with_name("tried")
    if mark.exists(): return x
    mark.touch()
    raise ValueError
"""
ODD_ID = "a b+c&d=é/#%25[x]"
PHONE = {"viewport": {"width": 390, "height": 800}}


@pytest.fixture(scope="module", params=[8, pytest.param(100, marks=pytest.mark.heavy)], ids=["few", "crowded"])
def fillers(request):
    """Give the number of further failures. A hundred push the last ones out of those that are shown in full."""
    return request.param


@pytest.fixture(scope="module")
def module_project(tmp_path_factory, fillers):
    return Project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="module")
def run(module_project, fillers):
    module_project.write("code.py", CODE)
    for folder in ("new", "old"):
        save_chain(module_project / folder / "model.onnx", edit=nudge("w1") if folder == "new" else None)
    noise = {"random": "normal", "shape": [20, 30]}
    two_files = {"model": "new/model.onnx", "reference": {"model": "old/model.onnx"}, "inputs": SAMPLE}
    cases = [
        passing("noisy", actual={"y": noise}, expected={"y": {**noise, "seed": 1}}),
        echoing("raises"),
        failing(ATTACK),
        *(failing(f"filler-{i}") for i in range(fillers)),
        echoing("raises", "the-last-failure"),
        echoing("raises", "known", xfail={"reason": "no kernel yet", "when": "run"}),
        {"name": "close", "description": "One weight moved.", **two_files, "compare": {"mode": "cosine", "min": 0.5}},
        {"name": "apart", **two_files},
        {
            "name": "options",
            "model": "old/model.onnx",
            "reference": {"options": {"graph_optimization_level": "disable"}},
            "inputs": SAMPLE,
        },
        echoing("same", "secret", inputs={"x": [3.0, 4.0], "key": ["${env:SOME_KEY}"], "pin": ["${env:SOME_PIN}"]}),
        passing("grid", matrix={"n": [1, 2], "kind": ["a", "b"]}, description="${n} ${kind}"),
        passing("sizes", matrix={"size": list(range(25))}, description="${size}"),
        passing("test_reduce_sum"),
        passing(ODD_ID),
        failing("a*b"),
        passing("a-and-b"),
        passing("uncovered", actual={"y": [3, 4], "z": [1]}),
        echoing("second_time", retries=1),
    ]
    return module_project.run(cases, env={"SOME_KEY": "not-for-sharing", "SOME_PIN": "4815162342"})


@pytest.fixture
def page(browser, run):
    page = visit(browser, run.folder / "summary.html")
    yield page
    assert not page.trouble


def ids(page):
    return page.locator("#cases tbody td:first-child").all_inner_texts()


def test_the_verdict_and_the_failures_need_no_javascript(browser, run):
    page = visit(browser, run.folder / "summary.html", java_script_enabled=False)
    text = page.inner_text("body")
    assert text.startswith("Failed") and "3 errors" in text and "Copy" not in text
    for words in ("The worst elements", "the last words", ATTACK, "-k noisy", "the-last-failure"):
        assert words in text
    assert page.get_by_label("Histogram of errors").first.is_visible()
    assert page.get_by_label("Map of mismatches").first.is_visible()


def test_a_passing_case_shows_both_sides_its_data_its_limits_and_its_margin(page, run):
    page.locator("#cases").get_by_text("close", exact=True).click()
    case = open_case(page, "close")
    digests = [run["close"][side]["model_sha256"][:12] for side in ("used", "reference_used")]
    assert cells_of(case.locator(".sides"))[:2] == [["model", "new/model.onnx", "old/model.onnx"], ["sha256", *digests]]
    for words in ("One weight moved.", "{x: {random: normal, shape: [4, 16]}}", "mode: cosine, min: 0.5", "to spare"):
        assert words in case.inner_text()
    page.locator("#cases").get_by_text("options", exact=True).click()
    assert ["options", "–", "{graph_optimization_level: disable}"] in cells_of(
        open_case(page, "options").locator(".sides")
    )


def test_what_came_from_the_environment_is_only_named(run):
    assert "${env:SOME_KEY}" in run["secret"]["stated"]["data"]["inputs"]
    assert not any(secret in json.dumps(run.load()) for secret in ("not-for-sharing", "4815162342"))


@pytest.mark.parametrize("case_id", ["known", "the-last-failure"])
def test_an_expected_failure_and_a_late_one_open_with_their_logs(page, case_id):
    page.locator("#cases").get_by_text(case_id, exact=True).click()
    text = open_case(page, case_id).inner_text()
    assert "ValueError" in text and "the last words" in text and f"run suite.yaml -k {case_id}" in text


@pytest.mark.grid("few-a b+c&d=\\xe9/#%25[x]", "few-</script><img src=x onerror=alert(1)>")
@pytest.mark.parametrize("case_id", [ODD_ID, ATTACK, "filler-{middle}", "filler-{last}"])
def test_a_link_opens_its_case(browser, run, fillers, case_id):
    case = visit_case(browser, run, case_id.format(middle=fillers // 2, last=fillers - 1))
    assert "Rerun this case" in case.inner_text()
    assert not case.page.trouble


def test_a_link_to_a_case_that_is_gone_says_so(browser, run):
    page = visit(browser, run.folder / "summary.html", link_to("<b>gone"))
    assert page.get_by_role("alert").inner_text() == "This run has no case called <b>gone"


@pytest.mark.heavy
def test_a_view_survives_reloading_sharing_and_going_back(browser, run, page):
    def view(page):
        opened = page.locator("details.case[open]:visible > summary > b").all_inner_texts()
        sorted_by = page.locator("th[aria-sort]").all_inner_texts()
        return page.input_value("#search"), page.input_value("#filter"), sorted_by, ids(page), opened

    views = [view(page)]
    steps = [
        lambda: page.locator("#search").press_sequentially("GRID n=2"),
        lambda: page.select_option("#filter", "passed"),
        lambda: page.get_by_role("button", name="case").click(),
        lambda: page.get_by_role("button", name="case").click(),
        lambda: page.locator("#cases a").first.click(),
    ]
    for step in steps:
        step()
        page.wait_for_function("!location.hash.includes('case=') || document.querySelector('#case-panel details')")
        views.append(view(page))
    assert views[-1][3:] == (["grid[n=2,kind=b]", "grid[n=2,kind=a]"], ["grid[n=2,kind=b]"])
    shared = visit(browser, run.folder / "summary.html", "#" + page.url.partition("#")[2])
    page.reload()
    for each in (shared, page):
        open_case(each, "grid[n=2,kind=b]")
        assert view(each) == views[-1]
    for earlier in reversed(views[:-1]):
        page.evaluate("new Promise((done) => { addEventListener('hashchange', done, {once: true}); history.back(); })")
        assert view(page) == earlier


def test_opening_a_failures_card_makes_its_link(page):
    page.locator("summary").get_by_text("filler-7", exact=True).click()
    page.wait_for_url("**#case=filler-7")
    page.go_back()
    expect(page.locator("details[id='case=filler-7']")).not_to_have_attribute("open", "")


@pytest.mark.heavy
def test_each_file_has_a_link_that_needs_no_folder_listing(browser, run):
    with hosted(run.folder) as address:
        for case_id, name, start in (("noisy", "y_error_report.csv", b"Index"), ("known", "log.txt", b"the last")):
            case = open_case(visit(browser, f"{address}/summary.html", link_to(case_id)), case_id)
            assert case.get_by_role("link").all_inner_texts() == [name]
            with urllib.request.urlopen(case.get_by_role("link").evaluate("link => link.href")) as file:
                assert file.read().startswith(start)


@pytest.mark.grid
@pytest.mark.parametrize("case_id", ["noisy", "close"])
def test_tables_are_readable_on_a_phone(browser, run, case_id):
    page = visit_case(browser, run, case_id, **PHONE).page
    assert not what_overflows(page)
    assert page.locator("#cases tbody td:nth-child(4)").first.bounding_box()["width"] > 300


@pytest.mark.grid
@pytest.mark.parametrize(
    ("mark", "count", "wanted"),
    [("warning", "2 with warnings", ["uncovered", "second_time"]), ("flaky", "1 flaky", ["second_time"])],
)
def test_warnings_and_flaky_passes_are_counted_marked_and_filtered(page, mark, count, wanted):
    page.locator("header").get_by_text(count).click()
    assert (page.input_value("#filter"), ids(page)) == (mark, wanted)
    assert all(mark in row[1] for row in cells_of(page.locator("#cases")))


def test_search_is_one_tab_away_and_forgives_spelling(page):
    page.keyboard.press("Tab")
    page.keyboard.type("ReduceSum")
    assert ids(page) == ["test_reduce_sum"]
    expect(page.locator("#cases tbody tr")).to_be_in_viewport()


def test_a_copied_command_reruns_that_case_alone(browser, run, module_project):
    case = visit_case(browser, run, "a*b", permissions=["clipboard-read", "clipboard-write"])
    case.locator(".command-box", has_text="Rerun this case").get_by_role("button", name="Copy").click()
    expect(case.get_by_text("Copied")).to_be_visible()
    words = shlex.split(case.page.evaluate("navigator.clipboard.readText()"))
    assert module_project.cli(*words[1:], out="again", env={"SOME_KEY": "x", "SOME_PIN": "1"}).ends == {"a*b": "failed"}


def test_every_matrix_gets_a_grid_whose_cells_open(page):
    small, wide = page.locator(".grid").all()
    assert [cell.strip() for cell in cells_of(small)[0]] == ["grid[n=1]", "passed", "passed"]
    assert wide.get_by_role("link").count() == 25
    wide.get_by_role("link").last.click()
    open_case(page, "sizes[size=24]")


def test_light_and_dark(browser, run):
    pages = [visit(browser, run.folder / "summary.html", color_scheme=scheme) for scheme in ("light", "dark")]
    light, dark = (
        page.evaluate("parseInt(getComputedStyle(document.body).backgroundColor.slice(4))") for page in pages
    )
    assert dark < 50 < 200 < light


def test_blocks_can_be_extended_and_left_out(browser, run, module_project):
    blocks = "header", "failures", "grids", "changes", "notable", "environment"
    extended = "".join(f"{{% block {x} %}}{{{{ super() }}}}<p>our {x}</p>{{% endblock %}}" for x in blocks)
    own = "{% block cases %}{{ run.suite }}{{ case_details(failures[0], true) }}{% endblock %}"
    start = '{% extends "default/summary.html" %}{% from "case.html" import case_details with context %}'
    module_project.write("ours/summary.html", start + extended + own)
    again = module_project.cli("report", "out", "--templates", "ours", out="branded")
    page = visit_case(browser, again, "close").page
    assert all(f"our {name}" in page.inner_text("body") for name in blocks)
    assert page.locator("#search").is_hidden() and not page.trouble


def test_a_baseline_tells_a_new_kind_of_failure_from_the_old_one(browser, project):
    project.write("code.py", CODE)
    checks = {"compare": ["exact", {"mode": "range", "max": 5}]}
    before = [echoing("off", "crash"), failing("alike"), failing("other", **checks), erring("lost"), passing("late")]
    project.run(before, out="old")
    now = [echoing("crashes", "crash"), failing("alike"), failing("other", actual={"y": [3, 6]}, **checks)]
    run = project.run([*now, failing("lost"), passing("late")], "--baseline", "old")
    assert [case["change"] for case in run.load()["cases"]] == ["changed", "same", "changed", "changed", "same"]
    rows = cells_of(visit(browser, run.folder / "summary.html").locator("#cases"))
    assert [row[1].strip() for row in rows[:2]] == ["error (crash) changed: was failed", "failed as before"]
    assert "its status was failed, for tolerance on y" in visit_case(browser, run, "crash").inner_text()
    assert "crash (changed: was failed)" in run.stderr

    run = project.run([failing("alike"), passing("late")], "--baseline", "old", "--fail-fast", "--jobs", "1")
    page = visit(browser, run.folder / "summary.html")
    assert cells_of(page.locator("#cases"))[1][1].strip() == "not run not compared: was passed"
    assert "regressed" not in page.inner_text("body") + run.stderr


def test_locate_is_linked_its_command_runs_and_its_page_goes_with_the_run(browser, project, tmp_path_factory):
    models = save_chain(project / "bad.onnx", edit=nudge("w1")), save_chain(project / "good.onnx")
    case = {"name": "a", "model": models[0], "reference": {"model": models[1]}, "inputs": SAMPLE}
    run = project.run([case], out="my reports")
    command = visit_case(browser, run, "a").locator(".command-box", has_text="Find the node").locator("pre")
    assert subprocess.run(command.inner_text(), shell=True, capture_output=True).returncode == 1

    opened = visit_case(browser, run, "a")
    opened.get_by_role("link", name="the culprit is the node /block/p1/MatMul").click()
    command, elsewhere = opened.page.locator("pre.command").inner_text(), tmp_path_factory.mktemp("elsewhere")
    assert subprocess.run(command, shell=True, cwd=elsewhere, capture_output=True).returncode == 1
    project.cli("report", "my reports")
    assert 'href="locate.html"' in (run.folder / "summary.html").read_text()

    assert project.run([{**case, "model": models[1]}], out="my reports").code == 0
    assert not list(run.folder.glob("locate.*"))
    assert 'href="locate.html"' not in (run.folder / "summary.html").read_text()
