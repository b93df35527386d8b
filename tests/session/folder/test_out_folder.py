import json

import jsonschema
import pytest

import orchestrator

from project import ROOT, erring, failing, passing


def test_a_run_replaces_its_own_files_and_no_others(project):
    project.run([failing("old")])
    mine = [project.write(name, "mine") for name in ("out/notes.txt", "out/cases/mine/a.txt")]
    run = project.run([passing("new")])
    assert [each.name for each in (project / "out/cases").iterdir()] == ["mine"]
    assert all(file.read_text() == "mine" for file in mine)
    assert run.load("results.previous.json")["cases"][0]["id"] == "old"
    jsonschema.validate(
        run.load("results.previous.json"), json.loads((ROOT / "schemas/results.schema.json").read_text())
    )


@pytest.mark.parametrize("words", [[], ["--var", "nonsense"], ["--shard", "0/2"]])
def test_a_run_that_cannot_start_leaves_no_green_report_in_the_default_folder(project, words):
    project.run({"name": "mine", "cases": [passing("a")]}, out=None)
    assert project.run("name: mine\ncases: [", *words, out=None).code == 2
    assert [each.name for each in (project / "reports/mine").iterdir()] == ["results.previous.json"]


def test_a_run_that_cannot_start_leaves_other_tools_reports_alone(project):
    theirs = [project.write(name, "{}") for name in ("out/junit.xml", "out/results.json")]
    with pytest.raises(orchestrator.UsageError):
        orchestrator.run("absent.yaml", out="out")
    assert all(file.exists() for file in theirs)


def test_runs_that_judge_nothing_push_out_no_record(project):
    project.write("suite.yaml", [failing("a"), erring("b")])
    assert [project.cli("run", "suite.yaml", "-k", glob, out="out").code for glob in "*zbz"] == [1, 4, 3, 4]
    assert [case["id"] for case in json.loads((project / "out/results.previous.json").read_text())["cases"]] == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("name", ["results.json", "results.previous.json", "journal.jsonl"])
def test_another_programs_file_is_never_replaced(project, name):
    theirs = [
        project.write(f"out/{each}", '{"version": 1, "suite": "theirs", "cases": []}') for each in (name, "junit.xml")
    ]
    with pytest.raises(orchestrator.UsageError, match="not written by orchestrator"):
        orchestrator.run(project.write("suite.yaml", [passing("a")]), out="out")
    assert all("theirs" in file.read_text() for file in theirs)


@pytest.mark.parametrize(
    "words",
    [["--strict", "run", "suite.yaml"], ["run", "--tagg", "quick", "suite.yaml", "-k"], ["run", "./suite.yaml"]],
    ids=" ".join,
)
def test_no_green_report_outlives_a_command_that_is_refused(project, words):
    project.write("suite.yaml", {"name": "mine", "cases": [passing("a")]})
    assert project.cli("run", "suite.yaml").code == 0
    if "./suite.yaml" in words:
        (project / "suite.yaml").rename("renamed.yaml")
    assert project.cli(*words).code == 2
    assert [each.name for each in (project / "reports/mine").iterdir()] == ["results.previous.json"]
