"""The real hub for what it says is missing, and one on loopback for what can't be asked of the real one."""

import hashlib
import http.server
import re
import socket
import threading
import time

import numpy as np
import pytest

from models import SAMPLE, nudge, save_chain
from project import BERT

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def hub(project, monkeypatch):
    """It serves the files under hub/COMMIT. Its `main` is the first of `commits`, which moves on once it is asked."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            match = re.fullmatch(r"/(datasets/)?me/net/resolve/(\w+)/(.+)", self.path)
            if match and match[3] == "hangs.onnx":
                time.sleep(20)
            if match and match[3] == "cut.onnx":
                return
            commit = match and (server.commits[0] if match[2] == "main" else match[2])
            if match and match[2] == "main":
                server.commits = server.commits[1:] or server.commits
            file = match and project / f"hub/{match[1] or ''}{commit}/{match[3]}"
            body = file.read_bytes() if file and file.exists() else b""
            self.send_response(server.refusal or (200 if body else 404))
            headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest(), "Content-Length": len(body)}
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commits, server.refusal = [OLD], None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(project / "hub-cache"))
        yield server
        server.shutdown()


def from_hub(name, file="m.onnx", repo="me/net@main", **keys):
    return {"name": name, "model": f"hf://{repo}/{file}", "inputs": SAMPLE, "compare": "range", **keys}


def test_the_hub_says_what_is_missing(project):
    cases = [
        from_hub("file", "onnx/modl.onnx", "@".join(BERT)),
        from_hub("revision", "onnx/model.onnx", f"{BERT[0]}@{'0' * 40}"),
    ]
    run = project.run(cases)
    assert "has no file 'onnx/modl.onnx'; did you mean 'onnx/model.onnx'" in run["file"]["message"]
    assert "has no revision" in run["revision"]["message"]


@pytest.mark.heavy
def test_no_network_is_told_from_a_missing_file(project):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{unanswered.getsockname()[1]}"}
        run = project.run([from_hub(name, f"{name}.onnx", "@".join(BERT)) for name in "ab"], "-j", 1, env=env)
    assert [("no network" in case["message"], case["status"]) for case in run.load()["cases"]] == [(True, "error")] * 2


def test_a_branch_is_one_commit_for_a_run_and_is_never_served_stale(project, hub):
    save_chain(project / f"hub/{OLD}/m.onnx")
    save_chain(project / f"hub/{NEW}/m.onnx", edit=nudge("w0"))
    hub.commits = [OLD, NEW]
    cases = [from_hub("a", matrix={"runtime": ["onnxruntime", "onnx"], "threads": [1, 2]})]
    run = project.run(cases, "-j", 2)
    assert (run.code, {case["used"]["revision"] for case in run.load()["cases"]}) == (0, {OLD})
    assert run.load()["environment"]["hf://me/net@main"] == OLD
    hub.refusal = 401
    assert set(project.run(cases).ends.values()) == {"load"}
    offline = project.run([from_hub("a"), from_hub("b")], "-j", 1, env={"HF_HUB_OFFLINE": "1"})
    assert [case["warnings"][0].endswith("[cached-revision]") for case in offline.load()["cases"]] == [True, True]
    assert (offline.code, offline["a"]["used"]["revision"]) == (0, OLD)


def test_what_goes_wrong_with_one_file_costs_one_case(project, hub):
    save_chain(project / f"hub/{OLD}/onnx/m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    (project / f"hub/datasets/{OLD}").mkdir(parents=True)
    np.save(project / f"hub/datasets/{OLD}/x.npy", np.ones((1, 16), "f4"))
    project.write("board.sh", 'test -s "$3" && cp "$1/x.npy" "$2/y.npy"')
    board = {"runtime": "command", "options": {"argv": ["sh", "board.sh", "{inputs}", "{outputs}", "{model}"]}}
    cases = [
        from_hub("hangs", "hangs.onnx", f"me/net@{OLD}"),
        from_hub("cut", "cut.onnx"),
        from_hub("absent", "absent.onnx"),
        from_hub("invalid", repo=f"me/net.git@{OLD}"),
        from_hub("weights-come-along", "onnx/m.onnx", matrix={"runtime": ["onnxruntime", "openvino", "onnx"]}),
        from_hub("board", "onnx/m.onnx", **board, inputs="hf://datasets/me/net@main/x.npy"),
    ]
    cases[-1]["inputs"] = {"x": cases[-1]["inputs"]}
    run = project.run(cases, "-j", 1, "--setup-timeout", 5)
    assert list(run.ends.values()) == ["timeout", "load", "load", "load", *["passed"] * 4], run.stderr
    assert "while downloading; see --setup-timeout" in run["hangs"]["message"]
