"""Runs the script of ci.md as CI would: in fresh clones of a repository, which is a folder here."""

import base64
import contextlib
import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from needs import require
from project import ROOT, Project, echoing, passing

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
        cases = [passing("accuracy", actual={"y": [3, 4 + error]}, compare={"mode": "tolerance", "atol": 1})]
        work.write("suite.yaml", {"name": "models", "cases": cases})
        work.git("add", ".")
        commit = work.commit()
        work.git("push", origin, f"HEAD:refs/heads/{branch}")
        return commit

    def start(name, branch, keep, cache=None):
        work.git("clone", "--branch", branch, origin, tmp_path / name)
        if cache:
            shutil.copytree(tmp_path / cache / ".cache", tmp_path / name / ".cache")
        variables = os.environ | {"ORCHESTRATOR_CACHE": str(tmp_path / name / ".cache/orchestrator")}
        return subprocess.Popen(["sh", "ci/models.sh", keep], cwd=tmp_path / name, env=variables)

    def report(name, file):
        return json.loads((tmp_path / name / "report" / file).read_text())

    def kept():
        return work.git("--git-dir", origin, "ls-tree", "--name-only", "model-history").split()

    fork = push(0)
    assert [job.wait() for job in [start(f"first-{i}", "main", "keep") for i in range(2)]] == [0, 0]
    assert len(kept()) == 2
    assert start("again", "main", "", cache="first-0").wait() == 0
    assert report("again", "results.json")["cases"][0]["reused"]

    push(0.5)
    assert start("drifts", "main", "keep").wait() == 1
    assert report("drifts", "results.json")["exit_code"] == 0
    assert report("drifts", "history.json")["changes"][0]["previous_commit"] == fork

    work.git("checkout", "--detach", fork)
    broke, _ = push(2, "mine"), push(3, "mine")
    assert start("pull-request", "mine", "", cache="first-0").wait() == 1
    command = re.search(r"(?m)^orchestrator bisect .*", PAGE)[0]
    assert f"first bad: {broke[:10]}" in subprocess.check_output(
        command, shell=True, cwd=tmp_path / "pull-request", text=True
    )
    run = report("pull-request", "results.json")
    assert fork in run["baseline"]["source"] and run["cases"][0]["change"] == "regressed"
    assert len(kept()) == 3 and (tmp_path / "pull-request/report/history.html").exists()


@contextlib.contextmanager
def serving(folder, token):
    """Serve the repositories in `folder` to whoever has the token, and yield the host and port."""
    wanted = "Basic " + base64.b64encode(f"x-access-token:{token}".encode()).decode()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.headers.get("Authorization") != wanted:
                self.wfile.write(b'HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic realm="git"\r\n\r\n')
                return
            path, _, query = self.path.partition("?")
            variables = {"GIT_PROJECT_ROOT": str(folder), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "ci"}
            variables |= {"REQUEST_METHOD": self.command, "PATH_INFO": path, "QUERY_STRING": query}
            variables |= {"CONTENT_TYPE": self.headers.get("Content-Type", "")}
            done = subprocess.run(["git", "http-backend"], input=body, env=os.environ | variables, capture_output=True)
            self.wfile.write(b"HTTP/1.0 200 OK\r\n" + done.stdout)

        def do_POST(self):
            self.do_GET()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize("service", ["GitHub", "GitLab"])
def test_the_token_is_stored_nowhere(tmp_path, service):
    token, work = "a-secret-token", Project(tmp_path / "work")
    work.write("ci/models.sh", FILES["ci/models.sh"])
    work.write("code.py", "import os\ndef f(x): return x + ('HISTORY_TOKEN' in os.environ or 'TOKEN' in os.environ)")
    work.write("suite.yaml", {"name": "models", "cases": [echoing("f")]})
    work.git("init", "-b", "main")
    work.git("add", ".")
    work.commit()
    work.git("clone", "--bare", ".", tmp_path / "origin.git")
    settings = work.write("gitconfig", f"[credential]\nhelper = store --file {tmp_path / 'stored'}")
    variables = {**os.environ, "HISTORY_TOKEN": token, "GIT_CONFIG_GLOBAL": str(settings), "no_proxy": "127.0.0.1"}
    with serving(tmp_path, token) as address:
        if service == "GitHub":
            checkout = yaml.safe_load(FILES[WORKFLOW])["jobs"]["suite"]["steps"][0]
            assert checkout["with"]["persist-credentials"] is False
            work.git("remote", "add", "origin", f"http://{address}/origin.git")
        else:
            job = yaml.safe_load(FILES[".gitlab-ci.yml"])["suite"]
            assert "HISTORY_TOKEN" not in FILES[".gitlab-ci.yml"]
            url = job["variables"]["HISTORY_URL"].replace("https:", "http:").replace("$CI_SERVER_FQDN", address)
            variables["HISTORY_URL"] = url.replace("$CI_PROJECT_PATH", "origin")
        for _ in range(2):  # The second one fetches too.
            subprocess.run(["sh", "ci/models.sh", "keep"], cwd=work.root, env=variables, check=True)
    assert len(work.git("--git-dir", tmp_path / "origin.git", "ls-tree", "--name-only", "model-history").split()) == 2
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and token.encode() in path.read_bytes()]


def test_both_services_run_the_script():
    job = yaml.safe_load(FILES[".gitlab-ci.yml"])["suite"]
    steps = yaml.safe_load(FILES[WORKFLOW])["jobs"]["suite"]["steps"]
    assert job["script"] == ['sh ci/models.sh "$KEEP"'] and job["script"][0] in [step.get("run") for step in steps]


def test_the_workflow_passes_actionlint():
    require(shutil.which("actionlint"), "actionlint on PATH")
    done = subprocess.run(["actionlint", "-"], input=FILES[WORKFLOW], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
