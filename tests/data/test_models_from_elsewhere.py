"""Builds and discovered test folders."""

import os
from pathlib import Path

import numpy as np
import onnx

import orchestrator

from models import SAMPLE, save_chain, save_onnx
from project import eventually, passing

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


READS = """
    import json, pathlib, shutil, library, neighbour
    def copy(folder, checkpoint):
        with open("calls", "a") as calls:
            calls.write(".")
        pathlib.Path("config.json").read_text()
        return shutil.copy("m.onnx", folder)
    def aborts(folder): import os; os.abort()
    def hangs(folder): import time; time.sleep(300)
"""


def test_a_build_follows_all_that_went_into_it(project, monkeypatch):
    save_chain(project / "m.onnx")
    inputs = {
        "weights/part.bin": "1",
        "named.txt": "1",
        "config.json": "1",
        "neighbour.py": "N = 1",
        "site/library-1.dist-info/METADATA": "Name: library\nVersion: 1",
    }
    others = {"code.py": READS, "site/library.py": "", "site/library-1.dist-info/top_level.txt": "library"}
    for name, text in (inputs | others).items():
        project.write(name, text)
    monkeypatch.setenv("PYTHONPATH", str(project / "site"))
    model = {"build": "code.py:copy", "args": {"checkpoint": {"folder": "weights"}}, "files": ["named.txt"]}
    project.write("suite.yaml", [{**built("a"), "model": model, "runtime": "onnx"}])

    def builds_after_a_run():
        assert orchestrator.run("suite.yaml")
        return len((project / "calls").read_text())

    assert builds_after_a_run() == builds_after_a_run() == 1
    for count, (name, text) in enumerate(inputs.items(), 2):
        project.write(name, text.replace("1", "2"))
        assert builds_after_a_run() == count, name


def test_a_build_that_hangs_or_crashes_costs_its_case(project):
    project.write("code.py", READS.replace(", library, neighbour", ""))
    cases = [{**built(name), "model": {"build": f"code.py:{name}"}} for name in ("hangs", "aborts")]
    run = project.run([*cases, passing("next")], "--setup-timeout", 4)
    assert list(run.ends.values()) == ["timeout", "crash", "passed"]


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
