"""A real `dask scheduler` and real `dask worker`s, on loopback."""

import contextlib
import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from models import SAMPLE, nudge, save_chain
from needs import require_mounts
from project import ROOT, echoing, eventually, failing, is_alive
from sweeping import rerun, sweep
from translators import save_export, talk

CODE = """
    import os, pathlib, time
    import neighbour
    def same(x): return x * float(pathlib.Path(__file__).with_name("factor.txt").read_text()) * neighbour.ONE
    def aborts(x): os.abort()
    def waits(x):
        marker = pathlib.Path(os.environ["MEETING"])
        if not marker.exists():
            marker.with_suffix(".new").write_text(str(os.getpid()))
            marker.with_suffix(".new").rename(marker)
            time.sleep(300)
        return x
"""
OWN_RUNTIME = """
    import orchestrator
    class Scaling(orchestrator.Runtime):
        def infer(self, inputs): return {"y": inputs["x"] * float(open(self.request.model).read())}
"""


@pytest.fixture
def project(project):
    return project.cold()


def documented(program, address):
    """The docs' own command, with loopback for each machine's address."""
    line = re.findall(rf"^{program} .*", (ROOT / "docs/reference/cluster.md").read_text(), re.MULTILINE)[-1]
    line = re.sub(r"tcp://\S+", address, line).replace("8786", address.rpartition(":")[2])
    return shlex.split(re.sub(r"--host \S+", "--host 127.0.0.1", line))


@pytest.fixture
def cluster(project, tmp_path_factory):
    """Two workers that can't see the project's folder."""
    require_mounts()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    home = tmp_path_factory.mktemp("workers")
    env = {**os.environ, "ORCHESTRATOR_CACHE": str(home / "cache"), "MEETING": str(home / "meeting")}
    hide = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(project.root)]
    worker = [*hide, *documented("dask worker", address), "--nthreads", "1", "--no-nanny"]
    with contextlib.ExitStack() as stack:
        processes = []
        for i, argv in enumerate([documented("dask scheduler", address), worker, worker]):
            log = stack.enter_context((home / f"{i}.log").open("w"))
            processes.append(stack.enter_context(subprocess.Popen(argv, cwd=home, env=env, stdout=log, stderr=log)))
            stack.callback(processes[-1].kill)
        eventually(lambda: all("Registered to" in (home / f"{i}.log").read_text() for i in (1, 2)))
        yield address, home, processes[1:]


@pytest.mark.heavy
def test_files_travel_artefacts_return_and_a_lost_worker_costs_a_rerun(project, cluster):
    address, home, workers = cluster
    for name, text in {"code.py": CODE, "neighbour.py": "ONE = 1", "factor.txt": "1"}.items():
        project.write(name, text)
    external = {"save_as_external_data": True, "location": "weights.data", "size_threshold": 0}
    onnx_case = {"model": save_chain(project / "models/m.onnx", **external), "inputs": SAMPLE}
    on_device = {
        "runtime": "command",
        "options": {"argv": [sys.executable, "board.py", "{inputs}", "{outputs}"]},
        "model": None,
    }
    project.write("board.py", "import shutil, sys; shutil.copytree(*sys.argv[1:], dirs_exist_ok=True)")
    parts = save_export(project / "export", config={"decoder_start_token_id": 3})
    save_export(project / "source", merged=True)
    cases = [
        echoing("same", files=["factor.txt"]),
        {"name": "right", **onnx_case, "reference": {"runtime": "onnx"}},
        {"name": "wrong", **onnx_case, "reference": {"model": save_chain(project / "bad.onnx", edit=nudge("w1"))}},
        echoing("aborts"),
        echoing("", "has-device", **on_device, device="cuda"),
        echoing("", "no-device", **on_device, device="npu"),
        {"name": "misspelt", **onnx_case, "compare": "range", "device": "cdua", "if_unavailable": "skip"},
        echoing("", "own-runtime", model="factor.txt", runtime="runtimes/own.py:Scaling"),
        sweep("", "code.py:same", name="swept", case={"model": "code.py:aborts", "files": ["factor.txt"]}),
        {"name": "parts", **talk(project, model=parts, reference={"model": "source"}, generate={"max_new_tokens": 3})},
    ]
    project.write("runtimes/own.py", OWN_RUNTIME)
    project.write("suite.yaml", cases)
    run = project.cli(*documented("orchestrator run", address)[1:], out="out")
    ends = ["passed", "passed", "failed", "crash", "passed", "unavailable", "load", "passed", "crash", "passed"]
    assert list(run.ends.values()) == ends, run.stderr
    assert (run.files("wrong") / "y_error_report.csv").exists()
    assert rerun(project, run, "swept").ends == {"swept": "crash"}
    assert str(home) not in json.dumps(run.load())
    assert run["right"]["used"]["model"] == onnx_case["model"]
    stored = list((home / "cache/files").iterdir())
    assert (project / "models/weights.data").read_bytes() in [file.read_bytes() for file in stored]

    with project.running([echoing("waits")], "--cluster", address) as process:
        eventually((home / "meeting").exists)
        pid = int((home / "meeting").read_text())
        ancestors = [each.pid for each in psutil.Process(pid).parents()]
        next(worker for worker in workers if worker.pid in ancestors).send_signal(signal.SIGKILL)
        assert project.finished(process).ends == {"waits": "passed"}
    assert not is_alive(pid)
    assert list((home / "cache/files").iterdir()) == stored


@pytest.mark.heavy
def test_a_devices_tasks_stay_on_its_worker_and_the_nannys_settings_stay_out(project, tmp_path_factory):
    import distributed

    project.write(
        "board.sh", 'test -z "$MALLOC_TRIM_THRESHOLD_" && test "$HAS_DEVICE" = yes && sleep 0.3 && cp "$1"/* "$2"'
    )
    case = echoing("", "a", model=None, runtime="command", device="cuda", matrix={"n": list(range(12))})
    case |= {"options": {"argv": ["sh", "board.sh", "{inputs}", "{outputs}", "{device}"]}, "description": "${n}"}
    hidden = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    worker = {**hidden, "nthreads": 4, "local_directory": str(tmp_path_factory.mktemp("dask"))}
    with_device = {**worker, "resources": {"cuda:0": 1}, "env": {"HAS_DEVICE": "yes"}}
    with distributed.SpecCluster(
        scheduler={"cls": distributed.Scheduler, "options": {**hidden, "dashboard": False}},
        workers={i: {"cls": distributed.Nanny, "options": each} for i, each in enumerate([with_device, worker])},
    ) as cluster:
        run = project.run([case], "--cluster", cluster.scheduler_address)
        assert list(run.ends.values()) == ["passed"] * 12, run.stderr
        assert not cluster.scheduler.get_events("worker-fail-hard")


@pytest.mark.heavy
def test_a_local_cluster_listens_on_loopback_only(project):
    project.write("code.py", """
        import psutil
        def f():
            sockets = psutil.Process().parents()[1].net_connections()
            return sorted({each.laddr.ip for each in sockets if each.status == "LISTEN"})
    """)  # fmt: skip
    run = project.run(
        [{"name": "a", "model": "code.py:f", "expected": {"y": ["127.0.0.1"]}}, failing("b")], "--cluster", "local"
    )
    assert run.ends == {"a": "passed", "b": "failed"}
