"""A file that isn't ours is never replaced, and no fault in a page costs the record."""

import pytest

from models import SAMPLE, nudge, save_chain
from project import ROOT, failing, passing

THEIRS = '<?xml version="1.0" encoding="utf-8"?><testsuites><testsuite name="pytest" failures="1"/></testsuites>'


@pytest.mark.parametrize("name", ["junit.xml", "summary.md", "summary.csv", "summary.html"])
def test_a_run_refuses_even_in_a_folder_of_its_own(project, name):
    assert project.run([passing("a")]).code == 0
    theirs = project.write(f"out/{name}", THEIRS)
    run = project.run([passing("a")])
    assert (run.code, name in run.stderr, theirs.read_text()) == (2, True, THEIRS)
    assert {path.name for path in run.folder.iterdir()} == {name, "results.previous.json"}
    assert (project.cli("report", ROOT / "tests/fixtures/version-1", out="out").code, theirs.read_text()) == (2, THEIRS)


@pytest.mark.parametrize(
    ("words", "names"),
    [
        (["history", ROOT / "tests/fixtures/history-1"], ["history.html", "history.csv", "history.json"]),
        (["audit", "suite.yaml", "-k", "a"], ["audit.json"]),
        (["locate", "suite.yaml"], ["locate.json", "locate.html", "repro/suite.yaml"]),
    ],
)
def test_so_do_the_other_commands(project, words, names):
    wrong, right = save_chain(project / "wrong.onnx", edit=nudge("w1")), save_chain(project / "right.onnx")
    project.write(
        "suite.yaml", [passing("a"), {"name": "b", "model": wrong, "reference": {"model": right}, "inputs": SAMPLE}]
    )
    assert project.cli(*words, out="out").code == project.cli(*words, out="out").code != 2
    for number, name in enumerate(names):
        theirs = project.write(f"out{number}/{name}", THEIRS)
        assert (project.cli(*words, out=f"out{number}").code, theirs.read_text()) == (2, THEIRS)


def test_a_page_from_the_users_own_template_is_ours(project):
    project.write("mine/summary.html", "<p>{{ run.suite }}</p>")
    assert [project.run([passing("a")], "--templates", "mine").code for _ in range(2)] == [0, 0]


def test_a_page_that_fails_leaves_the_record_and_junit(project):
    project.write("mine/summary.html", "{{ 1 / 0 }}")
    run = project.run([passing("a")], "--templates", "mine")
    assert (run.code, run.ends, (run.folder / "junit.xml").exists()) == (3, {"a": "passed"}, True)
    assert (project.cli("report", "out").code, (run.folder / "summary.html").exists()) == (0, True)


def test_a_file_that_someone_put_in_a_cases_folder_stays(project):
    folder = project.run([failing("a")]).files("a")
    (folder / "notes.txt").write_text("mine")
    assert (project.run([passing("a")]).code, [file.name for file in folder.iterdir()]) == (0, ["notes.txt"])
