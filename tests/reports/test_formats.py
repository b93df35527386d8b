import csv
import shlex
from xml.etree import ElementTree

import numpy as np
import pandas
import pytest
from markdown_it import MarkdownIt

from project import echoing, erring, failing, passing

HOSTILE = [
    "=cmd()",
    "<b>bold</b>",
    "a|b`c*",
    "[x](http://127.0.0.1) @all",
    "\x1b]0;t\x07",
    "it's $HOME; ..",
    "../up",
    "-k",
]


@pytest.fixture(scope="module")
def run(module_project):
    module_project.write(
        "code.py", "def f(x):\n    print('\\0\\x1b[2J]]>\\ufffe')\n    raise ValueError('\\x08<i>\\ud800')"
    )
    texts = passing("texts", actual={"=y/..": ['=1,"2"']}, expected={"=y/..": ["+3"]})
    two = passing("two", compare=["exact", {"mode": "snr", "min_db": 1}])
    step_summary = module_project.write("step.md", "before\n")
    cases = [*map(failing, HOSTILE), echoing("f"), texts, two, erring("lost"), passing("later", skip="why")]
    return module_project.run(cases, env={"GITHUB_STEP_SUMMARY": str(step_summary)})


def test_csv_has_a_row_per_check_and_no_formula(run):
    table = pandas.read_csv(run.folder / "summary.csv")
    assert list(table.columns[:5]) == ["id", "status", "mode", "output", "message"]
    assert table[table.id == "two"]["mode"].tolist() == ["exact", "snr"]
    assert (table.db.dropna().tolist(), table.mismatches.dtype) == ([np.inf], float)
    for file in (run.folder / "summary.csv", *run.files("texts").glob("*.csv")):
        with file.open(encoding="utf-8-sig", newline="") as stream:
            assert not [cell for row in csv.reader(stream) for cell in row if cell.startswith(tuple("=+-@"))]


def test_junit_is_valid_whatever_was_printed(run):
    suite = ElementTree.parse(run.folder / "junit.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["13", "9", "2", "1"]
    assert "skipped" not in ElementTree.parse(run.folder / "junit.xml").getroot().attrib
    assert "]]>" in suite.find("testcase[@name='f']/system-out").text


def test_markdown_stays_text_and_reaches_the_step_summary(run):
    text = (run.folder / "summary.md").read_text()
    html = MarkdownIt("commonmark").enable("table").render(text)
    assert "<td>a|b`c*</td>" in html
    assert not any(part in html for part in ("<b>", "<i>", "<a ", "@all", "\x1b"))
    assert (run.folder.parent / "step.md").read_text() == f"before\n{text}\n"


def test_the_terminal_gets_no_control_characters_and_ends_with_a_command_that_reruns(run, module_project):
    assert not set(run.stderr) & set("\x00\x07\x08\x1b")
    assert run.stderr.splitlines()[-1].startswith("  rerun: ")
    commands = [shlex.split(line.partition("rerun: ")[2]) for line in run.stderr.splitlines() if "rerun: " in line]
    for wanted in HOSTILE[-3:]:
        (command,) = [each for each in commands if each[-1] == wanted]
        assert list(module_project.cli(*command[1:], out="again").ends) == [wanted]


def test_files_stay_inside_their_cases_folder(run):
    assert {file.parent.parent for file in run.folder.rglob("*_error_report.csv")} == {run.folder / "cases"}


def test_error_reports(project):
    np.save(project / "a.npy", np.full((2, 25_001), 4, "f4"))
    wrong = {"actual": "a.npy", "expected": {"a": {"fill": 1}}}
    cases = [
        passing("all", **wrong, compare=["exact", {"mode": "exact", "region": "1, 2:3"}]),
        passing("within-budget", **wrong, compare={"mode": "exact", "max_mismatch": 1}),
    ]

    def sizes(run):
        return {file.name: len(file.read_text().splitlines()) - 1 for file in run.folder.glob("cases/*/*.csv")}

    run = project.run(cases)
    assert sizes(run) == {"a_error_report.csv": 50_000, "a_2_error_report.csv": 1}
    assert (
        (run.files("all") / "a_2_error_report.csv")
        .read_text()
        .endswith("\n00025004,1.0000000,4.0000000,3.0000000,0.7500000\n")
    )
    assert sizes(project.run(cases, "--all-mismatches")) == {
        "a_error_report0.csv": 50_000,
        "a_error_report1.csv": 2,
        "a_2_error_report.csv": 1,
    }


def test_a_broken_template_is_an_error_and_loses_no_result(project):
    project.write("mine/summary.html", "{{ no_such_thing }}")
    run = project.run([passing("a")], "--templates", "mine")
    assert (run.code, "no_such_thing" in run.stderr) == (3, True)
    assert project.cli("report", "out", out="again").ends == {"a": "passed"}


def test_the_terminal_names_every_failed_check(project):
    outputs = {"actual": {f"y{i}": [1] for i in range(6)}, "expected": {f"y{i}": [2] for i in range(6)}}
    run = project.run([passing(f"case-{i}", **outputs) for i in range(22)])
    assert [run.stderr.count(f"tolerance on y{i}: ") for i in range(6)] == [22] * 6
    assert "case-21: tolerance on y5" in run.stderr and "more failed checks" not in run.stderr
