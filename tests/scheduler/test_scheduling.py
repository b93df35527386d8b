import json
import threading

import pytest

from orchestrator.execution.task import Task
from orchestrator.scheduler.pool import build_slot_counter
from orchestrator.scheduler.queue import TaskQueue

from models import save_onnx
from project import echoing, failing, passing

CODE = """
    import os, pathlib, time
    HERE = pathlib.Path(__file__).parent
    def note(text):
        with (HERE / "notes").open("a") as file: file.write(text + " ")
    def same(x): return x
    def other(x): return x
    def counted(x): note("reference"); return x
    def first(x): note("first"); return x
    def second(x): note("second"); return x
    def meets(x):
        note(str(os.getpid()))
        while len(set((HERE / "notes").read_text().split())) < 2: time.sleep(0.02)
        return x
    def enters(x): note("in"); time.sleep(0.8); note("out"); return x
"""


@pytest.fixture
def notes(project):
    project.write("code.py", CODE)
    return lambda: (project / "notes").read_text().split()


def test_one_job_keeps_suite_order(project, notes):
    order = ["first", "second", "first", "second"]
    project.run([echoing(name, f"c{i}") for i, name in enumerate(order)], "-j", 1)
    assert notes() == order


def test_two_jobs_run_at_once_even_on_one_model(project, notes):
    assert project.run([echoing("meets", name, timeout=60) for name in "ab"], "-j", 2).code == 0


def test_slots_bound_a_device(project, notes):
    project.run({"devices": {"cpu": {"slots": 1}}, "cases": [echoing("enters", name) for name in "ab"]}, "-j", 2)
    assert notes() == ["in", "out"] * 2


def test_a_matrix_runs_its_reference_once_only_if_that_keeps_no_state(project, notes):
    graph = "g (double[2] x) => (double[2] y) { y = RandomNormalLike(x) }"
    case = echoing("same", expected=None, matrix={"model": ["code.py:same", "code.py:other"]})
    cases = [
        {**case, "name": "function", "reference": {"model": "code.py:counted"}},
        {**case, "name": "graph", "reference": {"model": save_onnx(project / "noise.onnx", graph)}},
    ]
    first, second = (case["message"] for case in project.run(cases, "-j", 1).load()["cases"][2:])
    assert (notes(), "mismatch" in first, first) == (["reference"] * 2, True, second)


def task(model, device="cpu", alone=False):
    return Task("", {}, "", model_key=model, devices=[device], alone=alone)


def test_lanes_keep_to_their_model_and_an_accelerator_has_one_slot():
    queue = TaskQueue(
        [task("a"), task("b"), task("a"), task("b"), task("c", "cuda:0"), task("d", "cuda:0"), task("e")],
        5,
        build_slot_counter({}),
    )
    assert [queue.take(lane) for lane in (0, 1, 1, 0, 2, 3)] == [0, 1, 3, 2, 4, 6]
    queue.finish(4)
    assert queue.take(4) == 5


def test_a_benchmark_waits_until_nothing_else_runs():
    queue, taken = TaskQueue([task("a", alone=True), task("b")], 2, build_slot_counter({})), []
    assert queue.take(0) == 1
    waiter = threading.Thread(target=lambda: taken.append(queue.take(1)))
    waiter.start()
    waiter.join(0.3)
    assert taken == []
    queue.finish(1)
    waiter.join()
    assert taken == [0]


def test_fail_fast(project):
    run = project.run([passing("a"), failing("b"), passing("c")], "--fail-fast", "-j", 1)
    assert (run.code, list(run.ends.values())) == (1, ["passed", "failed", "not_run"])


def test_shards_merge_only_into_the_whole(project):
    cases = [passing("a"), failing("b", xfail="known"), passing("c")]
    codes = [project.run(cases, "--shard", f"{i}/4", out=f"s{i}").code for i in (1, 2, 3, 4)]
    assert codes == [0, 0, 0, 4]
    whole = project.cli("report", "s4", "s2", "s3", "s1", out="all")
    assert (whole.code, list(whole.ends)) == (0, ["a", "b", "c"])
    assert (whole.files("b") / "y_error_report.csv").exists()
    some = project.cli("report", "s1", "s3", out="some")
    assert (some.code, "lacks: 2, 4" in some.stderr, 'errors="1"' in (some.folder / "junit.xml").read_text()) == (
        3,
        True,
        True,
    )
    assert list(project.run(cases, "--failed", "some").ends) == ["b"]
    assert project.cli("report", "s1", "s1", out="twice").code == 2
    project.run(cases[:2], "--shard", "2/4", out="s2")
    assert "not shards of one run" in project.cli("report", "s1", "s2", out="mixed").stderr


def test_a_shard_that_names_no_files_opens_but_does_not_merge(project):
    for i in (1, 2):
        record = project.run([passing("a"), passing("b")], "--shard", f"{i}/2", out=f"s{i}").load()
    del record["shards"]["contents"]
    project.write("s2/results.json", json.dumps(record))
    refused = project.cli("report", "s1", "s2", out="whole")
    assert (refused.code, "which files it ran on" in refused.stderr) == (2, True)
    assert project.cli("report", "s2", out="alone").ends == {"b": "passed"}
