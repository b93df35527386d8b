"""`history` prints the `bisect` command for untested commits, and that command finds the one."""

import shlex

import pytest

from bisecting import commit_each, name_first_bad
from project import echoing


@pytest.mark.grid("worse")
@pytest.mark.parametrize("kind", ["worse", "failed", "error"])
def test_the_printed_command_names_the_commit(project, kept, kind):
    cases = [echoing("f", compare={"mode": "tolerance", "atol": 1})]
    commits = commit_each(project, ["def f(x): return x"], cases=cases)
    project.write(".git/info/exclude", "out\nkept\ntrend\n")
    project.cli("run", "suite.yaml", "--history", kept, out="out")
    ending = {"worse": "+ 0.5", "failed": "+ 2", "error": "+ absent"}[kind]
    commits += commit_each(project, [f"def f(x): return x {each}" for each in ("", ending, ending)], cases=cases)
    project.cli("run", "suite.yaml", "--history", kept, out="out")
    review = project.cli("history", kept, out="trend")
    (line,) = [line for line in review.stderr.splitlines() if "bisect" in line]
    said, command = line.strip().split(": ", 1)
    assert said == f"2 untested commits lie between {commits[0][:10]} and {commits[3][:10]}"
    assert ("--figure" in command) == (kind == "worse") and said in (project / "trend/history.html").read_text()
    assert name_first_bad(project.cli(*shlex.split(command)[1:], out="out")) == commits[2]


@pytest.mark.heavy
def test_neighbouring_commits_need_no_search(project, kept):
    for ending in ("", "+ 2"):
        commit_each(project, [f"def f(x): return x {ending}"])
        project.write(".git/info/exclude", "out\nkept\ntrend\n")
        project.cli("run", "suite.yaml", "--history", kept, out="out")
    review = project.cli("history", kept, out="trend")
    assert "WORSE" in review.stderr and "bisect" not in review.stderr
