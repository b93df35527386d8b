"""Gives a test a user's folder, and runs the real command in it."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil
import yaml

import in_process

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-P", "-m", "orchestrator"]
PATIENCE_SECONDS = 1800
BERT = "Xenova/all-MiniLM-L6-v2", "751bff37182d3f1213fa05d7196b954e230abad9"


def passing(name, **keys):
    return {"name": name, "actual": {"y": [3, 4]}, "expected": {"y": [3, 4]}, **keys}


def failing(name, **keys):
    return passing(name, **{"actual": {"y": [3, 5]}, **keys})


def erring(name, **keys):
    return passing(name, **{"actual": "absent.npy", **keys})


def echoing(function, name=None, **keys):
    """Return a case on a function of code.py that should hand back its input."""
    case = {"name": name or function, "model": f"code.py:{function}", "inputs": {"x": [3.0, 4.0]}}
    return {**case, "expected": {"y": [3.0, 4.0]}, **keys}


def environment_with(variables):
    """Return our environment with these variables. PYTHONPATH is added to, as it may lead to this checkout."""
    path = os.pathsep.join(filter(None, (each.get("PYTHONPATH") for each in (variables, os.environ))))
    return {**os.environ, **variables, **({"PYTHONPATH": path} if path else {})}


class Finished:
    def __init__(self, process, folder):
        self.code, self.stdout, self.stderr, self.folder = process.returncode, process.stdout, process.stderr, folder
        assert "this is a bug" not in self.stderr, self.stderr

    def load(self, name="results.json"):
        assert (self.folder / name).exists(), self.stderr
        return json.loads((self.folder / name).read_bytes())

    def __getitem__(self, case_id):
        return next(case for case in self.load()["cases"] if case["id"] == case_id)

    @property
    def ends(self):
        """Map each case's id to how it ended: its status or, for an error, the reason."""
        return {c["id"]: c["reason"] if c["status"] == "error" else c["status"] for c in self.load()["cases"]}

    def metrics(self, case_id, check=0):
        return self[case_id]["checks"][check]["metrics"]

    def files(self, case_id):
        return self.folder / self[case_id]["folder"]

    def log(self, case_id):
        return (self.files(case_id) / "log.txt").read_text(errors="replace").strip() if self[case_id]["folder"] else ""


class Project:
    """A user's folder. Its commands run in the test's own process, unless it is `cold()`."""

    def __init__(self, root, is_cold=in_process.IS_OFF):
        self.root, self.is_cold = root, is_cold

    def cold(self):
        """Return the same folder, with every command and worker started as a user starts it.

        Use it where the subject is a process: signals, crashes, imports, or what must hold for any hash seed.
        """
        return Project(self.root, is_cold=True)

    def __truediv__(self, name):
        return self.root / name

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, list | dict):
            content = yaml.safe_dump({"cases": content} if isinstance(content, list) else content, sort_keys=False)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def cli(self, *words, out=None, env=None):
        words = [*map(str, words), *(("--out", str(out)) if out else ())]
        if self.is_cold or any(name.startswith("PYTHON") for name in env or ()):  # Python reads those as it starts.
            how = {"capture_output": True, "text": True, "timeout": PATIENCE_SECONDS}
            process = subprocess.run([*COMMAND, *words], cwd=self.root, env=environment_with(env or {}), **how)
        else:
            process = in_process.run_command(words, self.root, env or {})
        return Finished(process, self.root / (out or "."))

    def run(self, suite, *words, out="out", env=None):
        self.write("suite.yaml", suite)
        return self.cli("run", "suite.yaml", *words, out=out, env=env)

    @contextlib.contextmanager
    def running(self, suite, *words):
        self.write("suite.yaml", suite)
        argv = [*COMMAND, "run", "suite.yaml", "--out", "out", *map(str, words)]
        with subprocess.Popen(argv, cwd=self.root, stderr=subprocess.DEVNULL) as process:
            try:
                yield process
            finally:
                process.kill()

    def git(self, *words):
        return subprocess.run(["git", *words], cwd=self.root, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self):
        """Commit all that git tracks, and return the commit's id."""
        self.git("commit", "--all", "--allow-empty", "--message", str(time.time_ns()))
        return self.git("rev-parse", "HEAD")

    def finished(self, process):
        return Finished(subprocess.CompletedProcess([], process.wait(120), "", ""), self.root / "out")


def eventually(condition, patience=60):
    deadline = time.monotonic() + patience
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def is_alive(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def bert_file(name):
    import huggingface_hub

    return Path(huggingface_hub.hf_hub_download(BERT[0], name, revision=BERT[1]))
