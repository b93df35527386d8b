"""Builds, the hub and discovered test folders."""

import hashlib
import http.server
import os
import socket
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest

from models import SAMPLE, save_chain, save_onnx
from project import BERT, eventually

RECIPE = """
    import pathlib, shutil, time
    HERE = pathlib.Path(__file__).parent

    def copy(folder, source=HERE / "m.onnx", note=""):
        with (HERE / "calls").open("a") as calls:
            calls.write(note)
        (folder / "m.onnx").write_bytes(b"half")
        while (HERE / "stall").exists():
            time.sleep(0.05)
        time.sleep(1.2 if note == "slow" else 0)
        return shutil.copy(source, folder / "m.onnx")
"""


def built(name, **args):
    return {"name": name, "model": {"build": "code.py:copy", "args": args}, "inputs": SAMPLE, "compare": "range"}


def test_builds_nest_are_cached_and_do_not_count_against_the_timeout(project):
    save_chain(project / "m.onnx")
    project.write("code.py", RECIPE)
    inner = {"build": "code.py:copy", "args": {"note": "slow"}}
    cases = [{**built(name, source=inner, note=f"-{name}"), "timeout": 1} for name in "ab"]
    for _ in range(2):
        assert project.run(cases, "-j", 2).code == 0
        assert sorted((project / "calls").read_text().split("-")) == ["a", "b", "slow"]
    project.write("code.py", RECIPE + "    # edited\n")
    project.run(cases[:1])
    assert (project / "calls").read_text().count("slow") == 2


def test_a_killed_build_leaves_no_half_model(project):
    save_chain(project / "m.onnx")
    project.write("code.py", RECIPE)
    project.write("stall", "")
    with project.running([built("a", note="x")]):
        eventually(lambda: list(Path(os.environ["ORCHESTRATOR_CACHE"]).glob("builds/*.partial/m.onnx")))
    (project / "stall").unlink()
    assert project.run([built("a", note="x")]).code == 0


def from_hub(name, revision, file):
    return {"name": name, "model": f"hf://{BERT[0]}@{revision}/{file}", "inputs": SAMPLE, "compare": "range"}


def test_the_hub_says_what_is_missing(project):
    run = project.run([from_hub("file", BERT[1], "onnx/modl.onnx"), from_hub("revision", "0" * 40, "onnx/model.onnx")])
    assert "has no file 'onnx/modl.onnx'; did you mean 'onnx/model.onnx'" in run["file"]["message"]
    assert "has no revision" in run["revision"]["message"]


@pytest.mark.heavy
def test_no_network_is_told_from_a_missing_file(project):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{unanswered.getsockname()[1]}"}
        run = project.run([from_hub(name, BERT[1], f"{name}.onnx") for name in "ab"], "-j", 1, env=env)
    assert [("no network" in case["message"], case["status"]) for case in run.load()["cases"]] == [(True, "error")] * 2


def test_a_hub_models_weights_come_with_it(project):
    class Hub(http.server.SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256((project / self.path[1:]).read_bytes()).hexdigest())
            super().end_headers()

    external = {"save_as_external_data": True, "location": "m.onnx_data", "size_threshold": 0}
    save_chain(project / "me/net/resolve/main/onnx/m.onnx", **external)
    case = {"name": "a", "model": "hf://me/net@main/onnx/m.onnx", "inputs": SAMPLE, "compare": "range"}
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(project / "home")}
        run = project.run([{**case, "matrix": {"runtime": ["onnxruntime", "openvino", "onnx"]}}], "-j", 1, env=env)
        server.shutdown()
    assert run.code == 0, run.stderr


def test_discovered_folders_bring_their_own_tolerance(project):
    extras = {
        "plain": {},
        "json": {"data.json": '{"atol": 0.5}'},
        "deep/config": {"config.txt": "per_sample_tolerance:0.5\n"},
    }
    for name, files in extras.items():
        save_onnx(project / f"found/{name}/model.onnx", "g (float[2] x) => (float[2] y) { y = Abs(x) }")
        for file, values in {"input_0": [-1, np.nan], "output_0": [1.25, np.nan]}.items():
            tensor = onnx.numpy_helper.from_array(np.array(values, "f4"))
            project.write(f"found/{name}/test_data_set_0/{file}.pb", tensor.SerializeToString())
        for file, text in files.items():
            project.write(f"found/{name}/{file}", text)
    project.write("found/hollow/model.onnx", (project / "found/plain/model.onnx").read_bytes())
    run = project.run(
        [{"name": "t", "discover": "found", "matrix": {"runtime": ["onnx"]}}, {"name": "u", "discover": "absent"}]
    )
    assert run.ends == {
        "t/deep/config[runtime=onnx]": "passed",
        "t/hollow[runtime=onnx]": "data",
        "t/json[runtime=onnx]": "passed",
        "t/plain[runtime=onnx]": "failed",
        "u": "load",
    }
