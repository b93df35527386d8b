import json
import signal
import subprocess

import numpy as np
import pytest

from orchestrator.tensors.files import tensor_files, tensor_writer

from project import COMMAND, eventually

ARCHIVES = ["all.npz", "all.safetensors", "all.json"]

MODELS = """
    import pathlib, time
    def same(x): return x
    def hangs(x):
        pathlib.Path(__file__).with_name("hanging").touch()
        time.sleep(300)
"""


def into(file, key, value, function="same"):
    expected = {"y": {"file": file, "key": key}}
    return {
        "name": f"{key}-{value}-{file}",
        "model": f"code.py:{function}",
        "inputs": {"x": [value]},
        "expected": expected,
    }


def held(path):
    return {key: source.read().tolist() for key, source in tensor_files.read_file(path).items()}


def test_cases_that_share_a_file_are_recorded_though_one_fails(project):
    project.write("code.py", MODELS)
    project.write("list.json", "[1, 2]")
    for file in ARCHIVES:
        tensor_writer.write_tensors(project / file, {"old": np.array([7]), "b": np.array([0]), "lost": np.array([8])})
    cases = [into(file, key, value) for key, value in (("b", 1), ("a", 2), ("a", 3)) for file in ARCHIVES]
    chained = into("chain.npz", "second", 0) | {"inputs": {"x": {"file": "chain.npz", "key": "first"}}}
    cases += [into("all.npz", "lost", 4, "absent"), into("chain.npz", "first", 5), chained]
    project.write("suite.yaml", [*cases, into("list.json", "a", 1), into("list.json", "b", 1)])
    done = project.cli("record", "suite.yaml", "--force")
    assert (done.code, done.stderr.count("not recorded"), done.stderr.count("not a map of names")) == (3, 3, 2)
    for file in ARCHIVES:
        assert held(project / file) == {"old": [7], "lost": [8], "b": [1], "a": [2]}
        note = json.loads((project / f"{file}.recorded.json").read_text())
        assert (note["case"], note["outputs"]["b"]["case"]) == (f"a-2-{file}", f"b-1-{file}")
    assert held(project / "chain.npz") == {"first": [5], "second": [5]}
    assert (project / "list.json").read_text() == "[1, 2]"


@pytest.mark.heavy
@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_an_interrupted_recording_keeps_the_cases_that_had_finished(project, number, code):
    project.write("code.py", MODELS)
    np.savez(project / "all.npz", old=[7])
    project.write("suite.yaml", [into("all.npz", "a", 1), into("all.npz", "b", 2), into("all.npz", "c", 3, "hangs")])
    with subprocess.Popen([*COMMAND, "record", "suite.yaml"], stderr=subprocess.DEVNULL) as process:
        try:
            eventually((project / "hanging").exists)
        finally:
            process.send_signal(number)
    assert (process.returncode, held(project / "all.npz")) == (code, {"old": [7], "a": [1], "b": [2]})
    assert not list(project.root.glob(".*draft"))


@pytest.mark.parametrize("listed", ["kept/all.npz", "kept"])
def test_code_that_lists_a_shared_file_reads_what_an_earlier_case_records(project, listed):
    project.write(
        "code.py",
        """
        import numpy as np

        def same(x): return x
        def on_top(x): return x + np.load("kept/all.npz")["a"]
        """,
    )
    (project / "kept").mkdir()
    np.savez(project / "kept/all.npz", a=[100])
    later = into("kept/all.npz", "b", 1, "on_top") | {"name": "b", "files": [listed]}
    project.write("suite.yaml", [into("kept/all.npz", "a", 2, "same") | {"name": "a"}, later])
    assert project.cli("record", "suite.yaml", "--force").code == 0
    assert held(project / "kept/all.npz") == {"a": [2], "b": [3]}
