"""The real hub for what it says is missing, and one on loopback for what can't be asked of the real one."""

import hashlib
import http.server
import json
import re
import socket
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

from orchestrator.model_files import hub_retries

from models import SAMPLE, nudge, save_chain
from project import BERT

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def hub(project, monkeypatch):
    """It serves the files under hub/COMMIT. Its `main` is the first of `commits`, which moves on once it is asked.

    A request that matches a key of `busy` is refused once, with that key's status.
    """

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if "me/net" in self.path:
                server.asked.append(f"{self.command} {self.path}")
            if busy := next((x for x in server.busy if re.match(x, f"{self.command} {self.path}")), None):
                return self.send_error(server.busy.pop(busy))
            if api := re.match(r"/api/models/me/net/(tree|revision)/(\w+)", self.path):
                return self.describe(api[1], server.commits[0] if api[2] == "main" else api[2])
            match = re.fullmatch(r"/(datasets/)?me/net/resolve/(\w+)/(.+)", self.path)
            if match and match[3] == "hangs.onnx":
                time.sleep(20)
            if match and match[3] == "cut.onnx":
                return None
            commit = match and (server.commits[0] if match[2] == "main" else match[2])
            if match and match[2] == "main":
                server.commits = server.commits[1:] or server.commits
            file = match and project / f"hub/{match[1] or ''}{commit}/{match[3]}"
            body = file.read_bytes() if file and file.exists() else b""
            return self.answer(body, commit)

        def describe(self, what, commit):
            files = [
                {"type": "file", "path": x.name, "size": 1, "oid": ""} for x in project.root.glob(f"hub/{commit}/*")
            ]
            self.answer(json.dumps(files if what == "tree" else {"id": "me/net", "sha": commit}).encode(), commit)

        def answer(self, body, commit):
            self.send_response(server.refusal or (200 if body else 404))
            if not body:
                self.send_header("X-Error-Code", "EntryNotFound")
            headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(body).hexdigest(), "Content-Length": len(body)}
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.commits, server.refusal, server.busy, server.asked = [OLD], None, {}, []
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


@pytest.fixture
def reading(project):
    """Return a case on a repository with no config.json, whose runtime gives the length of each optional file."""
    project.write(f"hub/{OLD}/there.json", "12345")
    project.write(
        "reader.py",
        """
        import numpy as np
        import orchestrator

        class Reader(orchestrator.Runtime):
            @classmethod
            def fetch_repository(cls, fetch):
                cls.files = [fetch("absent.json"), fetch("there.json")]
                return cls.files[1].parent
            def infer(self, inputs):
                return {"y": np.array([len(file.read_text()) if file else -1 for file in self.files])}
        """,
    )
    case = {"name": "a", "runtime": "reader.py:Reader", "inputs": {"x": [1]}, "expected": {"y": [-1, 5]}}
    return lambda revision: [case | {"model": f"hf://me/net@{revision}"}]


def test_every_kind_of_request_is_made_again_when_the_hub_is_busy(project, hub, reading):
    save_chain(project / f"hub/{OLD}/m.onnx")
    hub.busy = {"GET .*/revision/": 429, "GET .*/tree/": 502, "GET .*/there.json": 500}
    assert (project.run(reading("main")).ends, hub.busy) == ({"a": "passed"}, {})
    hub.busy = {"HEAD .*/main/m.onnx": 429}
    assert (project.run([from_hub("a")]).ends, hub.busy) == ({"a": "passed"}, {})


def test_a_checkpoint_that_was_used_once_needs_no_network_for_its_absent_files(project, hub, reading):
    assert project.run(reading("main")).code == 0
    hub.asked.clear()
    assert (project.run(reading(OLD)).code, hub.asked) == (0, [])
    assert project.run(reading("main"), env={"HF_HUB_OFFLINE": "1"}).code == 0


def test_offline_a_file_is_absent_only_if_the_cache_says_so(project, hub, reading):
    cache = "hub-cache/models--me--net"
    project.write(f"{cache}/snapshots/{OLD}/there.json", "12345")
    run = project.run(reading(OLD), env={"HF_HUB_OFFLINE": "1"})
    assert run.ends == {"a": "load"}
    assert re.search("absent.json: the cache doesn't say .* once without HF_HUB_OFFLINE", run["a"]["message"])
    project.write(f"{cache}/.no_exist/{OLD}/absent.json", "")  # As transformers leaves it.
    assert project.run(reading(OLD), env={"HF_HUB_OFFLINE": "1"}).code == 0


@pytest.mark.parametrize(
    ("status", "headers", "pauses"),
    [
        (503, {}, [1, 2, 4, 8, 8, 1]),
        (429, {"Retry-After": "3"}, [3, 3, 4, 8, 8, 3]),
        (429, {"RateLimit": '"api";r=0;t=55'}, [55] * 6),
        (404, {}, []),
    ],
)
def test_the_pauses_grow_and_an_outage_is_waited_out_only_once(monkeypatch, status, headers, pauses):
    slept, refusal = [], OSError()
    refusal.response = SimpleNamespace(status_code=status, headers=headers)
    monkeypatch.setattr(hub_retries, "time", SimpleNamespace(sleep=slept.append, monotonic=time.monotonic))
    monkeypatch.setattr(hub_retries, "_last_request_gave_up", False)

    def refuse():
        raise refusal

    for _ in range(2):
        with pytest.raises(OSError):
            hub_retries.retry_while_busy(refuse)
    assert slept == pauses


def test_the_parts_of_a_split_gguf_are_downloaded_and_not_copied(project, hub):
    names = [f"m-0000{i}-of-00002.gguf" for i in (1, 2)]
    for name in names:
        project.write(f"hub/{OLD}/q4/{name}", name)
    project.write(
        "parts.py",
        """
        import pathlib
        import numpy as np
        import orchestrator
        from orchestrator.runtimes.llama_cpp import LlamaCpp

        class Parts(orchestrator.Runtime):
            follows_links, list_weight_files = LlamaCpp.follows_links, LlamaCpp.list_weight_files
            def infer(self, inputs):
                return {"y": np.array([x.is_symlink() for x in pathlib.Path(self.request.model).parent.iterdir()])}
        """,
    )
    case = from_hub("a", f"q4/{names[0]}", runtime="parts.py:Parts", expected={"y": [True, True]}, compare="exact")
    assert project.run([case]).ends == {"a": "passed"}
