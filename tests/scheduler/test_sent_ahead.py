"""Quick cases are sent to a worker several at a time. Each still has its own log, limits and fate."""

import collections

import pytest

from orchestrator.execution.task import Task
from orchestrator.scheduler.pool import build_slot_counter
from orchestrator.scheduler.queue import TaskQueue

CODE = """
import os, signal, sys, time

def f(x):
    i = int(x[0])
    with open("calls.txt", "a") as file:
        print(i, file=file)
    if i % 7 == 0:
        sys.stdout.write(f"case {i}")
    if i == 150:
        sys.stdout.write("x" * 200_000)
    if i == 300:
        os.kill(os.getpid(), signal.SIGSEGV)
    if i == 500:
        time.sleep(600)
    if i == 1000:
        raise MemoryError
    return x + (i == 700)
"""
COUNT = 1200


def cases():
    listed = [{"name": f"c{i}", "inputs": {"x": [i]}, "expected": {"y": [i]}} for i in range(COUNT)]
    listed[500]["timeout"] = 1
    return {"defaults": {"model": "code.py:f"}, "cases": listed}


@pytest.fixture(scope="module")
def run(module_project):
    module_project.write("code.py", CODE)
    return module_project.run(cases(), "-j", 2)


def test_a_fault_is_put_down_to_its_own_case(run):
    red = {case: end for case, end in run.ends.items() if end != "passed"}
    assert red == {"c300": "crash", "c500": "timeout", "c700": "failed", "c1000": "memory"}
    assert "running the model" in run["c500"]["message"]


def test_each_case_runs_once_but_for_those_that_spoil_a_worker(run, module_project):
    calls = collections.Counter(map(int, (module_project / "calls.txt").read_text().split()))
    assert calls == dict.fromkeys(range(COUNT), 1) | {300: 2, 1000: 2}


def test_each_log_holds_what_its_own_case_printed(run):
    logs = {
        case["id"]: (run.folder / case["folder"] / "log.txt").read_text()
        for case in run.load()["cases"]
        if case["folder"]
    }
    assert logs.pop("c150") == "x" * 200_000
    for case in ("c300", "c500", "c1000"):
        assert "code.py" in logs.pop(case)
    assert logs == {f"c{i}": f"case {i}" for i in range(0, COUNT, 7)}


def test_fail_fast_reports_nothing_after_the_failure(project):
    project.write("code.py", "def f(x): return x + (x[0] >= 250)")
    run = project.run(cases(), "-j", 1, "--fail-fast")
    assert list(run.ends.values()) == ["passed"] * 250 + ["failed"] + ["not_run"] * (COUNT - 251)
    assert list((run.folder / "cases").iterdir()) == [run.folder / run["c250"]["folder"]]


@pytest.mark.parametrize(
    ("keys", "slots", "followers"),
    [
        ({}, {}, [1, 2, 3, 4]),
        ({"retries": 1}, {}, [1, 2]),
        ({"memory": 2**30}, {}, [1, 2]),
        ({"model_key": "another"}, {}, [1, 2, 4, 5]),
        ({}, {"cpu": 2}, []),
    ],
)
def test_only_a_share_of_plain_tasks_is_sent_ahead(keys, slots, followers):
    tasks = [Task(str(i), {}, ".", devices=["cpu"], **(keys if i == 3 else {})) for i in range(40)]
    queue = TaskQueue(tasks, 2, build_slot_counter(slots))
    assert queue.take_followers(0, queue.take(0), 100) == followers
