"""`record --force` stores nothing that came of an entry which it then replaced."""

import numpy as np
import pytest

from orchestrator.tensors.files import tensor_files, tensor_writer

MODELS = """
    import numpy as np
    from safetensors.numpy import load_file
    def read(file, key):
        stored = load_file(file) if file.endswith("tensors") else np.load(file)
        return stored if file.endswith("npy") else stored[key]
    KEPT = {}
    def first(x):
        with open("calls", "a") as calls:
            calls.write(".")
        return x * 10
    def adds_one(x, file, key): return read(file, key) + 1
    def adds_one_to_kept(x, file, key): return KEPT.setdefault(key, read(file, key)) + 1
    def same(x): return x
"""


def write_stale(project, file, keys):
    project.write("code.py", MODELS)
    for key in keys:
        held = {key: np.zeros(1)} if "{}" in file else dict.fromkeys(keys, np.zeros(1))
        tensor_writer.write_tensors(project / file.format(key), held)


def recording(file, key, function="first", reads=None):
    place = {"file": file.format(key)} | ({} if file.endswith("npy") else {"key": key})
    options = {"args": {"file": f"./{file.format(reads)}", "key": reads}} if reads else {}
    case = {"name": key, "model": f"code.py:{function}", "options": options, "inputs": {"x": [1.0]}}
    return case | {"expected": {"y": place}}


def read_back(project, file, key):
    held = tensor_files.read_file(project / file.format(key))
    return held.get(key, held.get("")).read().item()


@pytest.mark.parametrize(
    ("file", "function"),
    [
        ("all.safetensors", "adds_one"),
        pytest.param("all.npz", "adds_one_to_kept", marks=pytest.mark.heavy),
        pytest.param("{}.npy", "adds_one", marks=pytest.mark.heavy),
        pytest.param("{}.npz", "adds_one_to_kept", marks=pytest.mark.heavy),
    ],
)
def test_a_chain_settles_whatever_its_order(project, file, function):
    write_stale(project, file, "abc")
    cases = [recording(file, "c", function, "b"), recording(file, "b", function, "a"), recording(file, "a")]
    project.write("suite.yaml", cases)
    assert project.cli("record", "suite.yaml", "--force").code == 0
    assert [read_back(project, file, key) for key in "abc"] == [10, 11, 12]


def test_an_input_that_a_later_case_records_is_read_anew(project):
    write_stale(project, "{}.npy", "ab")
    reader = recording("{}.npy", "b", "same") | {"inputs": {"x": "a.npy"}}
    project.write("suite.yaml", [reader, recording("{}.npy", "a")])
    assert project.cli("record", "suite.yaml", "--force").code == 0
    assert read_back(project, "{}.npy", "b") == 10


def test_cases_that_feed_each_other_are_an_error(project):
    write_stale(project, "all.npz", "ab")
    project.write("suite.yaml", [recording("all.npz", key, "adds_one", other) for key, other in ("ab", "ba")])
    done = project.cli("record", "suite.yaml", "--force")
    assert done.code == 3 and "change each time" in done.stderr


@pytest.mark.parametrize("file", ["all.npz", pytest.param("{}.npz", marks=pytest.mark.heavy)])
def test_cases_that_read_no_golden_run_once(project, file):
    write_stale(project, file, "ab")
    project.write("suite.yaml", [recording(file, key) for key in "ab"])
    assert (project.cli("record", "suite.yaml", "--force").code, (project / "calls").read_text()) == (0, "..")


def test_a_case_that_failed_for_want_of_anothers_golden_is_tried_again(project):
    project.write("code.py", MODELS)
    project.write("suite.yaml", [recording("{}.npy", "b", "adds_one", reads="a"), recording("{}.npy", "a")])
    assert project.cli("record", "suite.yaml").code == 0
    assert read_back(project, "{}.npy", "b") == 11
