"""Runs the script of ci.md as CI would: in fresh clones of a repository, which is a folder here."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from needs import require
from project import ROOT, Project, passing

PAGE = (ROOT / "docs/guides/ci.md").read_text()
FILES = dict(re.findall(r'^```\w+ title="(.+?)"\n(.*?)^```$', PAGE, re.MULTILINE | re.DOTALL))
WORKFLOW = ".github/workflows/models.yml"
pytestmark = pytest.mark.heavy


def test_the_script(tmp_path):
    origin, work = tmp_path / "origin.git", Project(tmp_path / "work")
    work.write("ci/models.sh", FILES["ci/models.sh"])
    work.git("init", "-b", "main")
    work.git("init", "--bare", origin)

    def push(error, branch="main"):
        cases = [passing("a", actual={"y": [3, 4 + error]}, compare={"mode": "tolerance", "atol": 1})]
        work.write("suite.yaml", {"name": "models", "allow_warnings": ["no-baseline"], "cases": cases})
        work.git("add", ".")
        commit = work.commit()
        work.git("push", origin, f"HEAD:refs/heads/{branch}")
        return commit

    def start(name, branch, keep):
        work.git("clone", "--branch", branch, origin, tmp_path / name)
        return subprocess.Popen(["sh", "ci/models.sh", keep], cwd=tmp_path / name)

    def report(name, file):
        return json.loads((tmp_path / name / "report" / file).read_text())

    def kept():
        return work.git("--git-dir", origin, "ls-tree", "--name-only", "model-history").split()

    fork = push(0)
    assert [job.wait() for job in [start(f"first-{i}", "main", "keep") for i in range(2)]] == [0, 0]
    assert len(kept()) == 2

    push(0.5)
    assert start("drifts", "main", "keep").wait() == 1
    assert report("drifts", "results.json")["exit_code"] == 0
    assert report("drifts", "history.json")["changes"][0]["previous_commit"] == fork

    work.git("checkout", "--detach", fork)
    push(2, "mine")
    assert start("pull-request", "mine", "").wait() == 1
    run = report("pull-request", "results.json")
    assert fork in run["baseline"]["source"] and run["cases"][0]["change"] == "regressed"
    assert len(kept()) == 3 and (tmp_path / "pull-request/report/history.html").exists()


def test_both_services_run_the_script():
    job = yaml.safe_load(FILES[".gitlab-ci.yml"])["suite"]
    steps = yaml.safe_load(FILES[WORKFLOW])["jobs"]["suite"]["steps"]
    assert job["script"] == ['sh ci/models.sh "$KEEP"'] and job["script"][0] in [step.get("run") for step in steps]


def test_the_workflow_passes_actionlint():
    require(shutil.which("actionlint"), "actionlint on PATH")
    done = subprocess.run(["actionlint", "-"], input=FILES[WORKFLOW], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
