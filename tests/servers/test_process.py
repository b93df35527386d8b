import signal
import sys
from pathlib import Path

import pytest

import stand_in
from project import eventually, is_alive
from serving import asking

PROGRAM = [sys.executable, stand_in.__file__, "{port}", "{model}"]
# It has a daemon in a session of its own, and notes SIGTERM as a container's client would pass it on.
SCRIPT = """
setsid sleep 600 &
echo $! >> starts.txt
trap 'echo bye; echo ended > gently.txt; exit' TERM
"$@" &
wait
"""


def starting(name, start=PROGRAM, model="right.txt", **keys):
    return asking(name, None, options={"start": start, "url": "http://127.0.0.1:{port}/v1"}, model=model, **keys)


def list_started(project):
    return list(map(int, (project / "starts.txt").read_text().split())) if (project / "starts.txt").exists() else []


@pytest.fixture(autouse=True)
def _models(project, serve):
    for name, content in {"right.txt": "0", "wrong.txt": "1", "serve.sh": SCRIPT}.items():
        project.write(name, content)


@pytest.mark.grid("2")
@pytest.mark.parametrize("jobs", [1, 2])
def test_cases_share_a_server_in_any_order_and_with_benchmarks(project, jobs):
    local = asking("local", None, runtime=None, model="reference.onnx", reference={"kv_cache": False})
    cases = [starting("a"), starting("wrong", model="wrong.txt"), local, starting("b", benchmark={"iterations": 4})]
    run = project.run([*cases, starting("c")], "-j", jobs)
    assert run.ends == dict.fromkeys(["a", "local", "b", "c"], "passed") | {"wrong": "failed"}
    assert len(list_started(project)) == 2 and not any(map(is_alive, list_started(project)))
    assert "the stand-in is up" in run.log("a") and run["b"]["benchmark"]["load_ms"] > 0
    assert run["a"]["used"]["model_sha256"] != run["wrong"]["used"]["model_sha256"]


def test_a_server_that_ends_is_an_error_with_its_last_words(project):
    project.write("dies.py", "import os, sys, stand_in\n"
                  "def die(*_):\n    print('out of memory', flush=True)\n    os._exit(9)\n"
                  "stand_in.StandIn(int(sys.argv[1]), post=die).server.serve_forever()")  # fmt: skip
    dies = ["env", f"PYTHONPATH={Path(stand_in.__file__).parent}", sys.executable, "dies.py", "{port}"]
    run = project.run(
        [
            starting("at-once", ["sh", "-c", "echo no weights; exit 3", "{port}"], None),
            starting("in-the-background", ["true", "{port}"], None),
            starting("under-load", dies, None, benchmark={"requests": 2}),
            starting("absent", ["no-such-server", "{port}"], None),
        ]
    )
    assert run.ends == {"at-once": "load", "in-the-background": "load", "under-load": "run", "absent": "unavailable"}
    assert run["at-once"]["message"].endswith("exited with code 3 before it was ready. Its last words:\n  no weights")
    assert "foreground" in run["in-the-background"]["message"] and "out of memory" in run["under-load"]["message"]


LATE = """
import sys, time, stand_in
def get(path, ready=time.monotonic() + 1.5):
    is_late = "/late" in path and time.monotonic() < ready
    return stand_in.Reply(b"not ready", 400) if is_late else {"name": "a"}
output = {"name": "y", "datatype": "INT64", "shape": [1], "data": [3]}
stand_in.StandIn(int(sys.argv[1]), get=get, post=lambda *_: {"outputs": [output]}).server.serve_forever()
"""


def test_each_case_waits_for_its_own_model(project):
    project.write("late.py", LATE)
    start = ["env", f"PYTHONPATH={Path(stand_in.__file__).parent}", sys.executable, "late.py", "{port}"]
    options = {"start": start, "url": "http://127.0.0.1:{port}", "name": "${served}"}
    case = {"name": "a", "runtime": "kserve", "options": options, "inputs": {"x": [1]}, "expected": {"y": [3]}}
    run = project.run([case | {"matrix": {"served": ["early", "late"]}}])
    assert run.code == 0, run.stderr


def test_another_server_at_the_url_is_not_taken_for_ours(project, serve):
    run = project.run([asking("a", serve(), options={"start": ["sleep", "60"]})])
    assert run.ends == {"a": "load"} and "answers at" in run["a"]["message"]


@pytest.mark.grid("SIGKILL")
@pytest.mark.parametrize("ending", ["SIGKILL", "SIGINT", "timeout", "crash", "the next server"])
def test_no_process_is_left_and_the_server_is_asked_first(project, ending):
    hook = {"crash": "os.abort()", "the next server": "return outputs"}.get(ending, "time.sleep(600)")
    project.write("hook.py", f"import os, time\ndef hook(outputs, inputs):\n    open('reached', 'w')\n    {hook}")
    first = starting(
        "a", ["sh", "serve.sh", *PROGRAM], postprocess="hook.py:hook", timeout=10 if ending == "timeout" else 99
    )
    with project.running([first, *[starting("b")] * (ending == "the next server")]) as process:
        eventually((project / "reached").exists)
        if ending.startswith("SIG"):
            process.send_signal(getattr(signal, ending))
        process.wait(120)
    eventually(lambda: not any(map(is_alive, list_started(project))), patience=10)
    assert len(list_started(project)) >= 2 and (project / "gently.txt").exists()
