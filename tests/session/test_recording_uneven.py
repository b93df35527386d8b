"""Outputs whose samples differ in size are recorded, and expected again."""

import pytest

DATASET = {"format": "python", "source": "code.py:entries", "batch": 2}
CODE = """
    import os
    import ml_dtypes
    import numpy as np

    def entries():
        for length in (2, 2, 5, 5, 3):
            yield {"inputs": {"x": np.arange(1, length + 1, dtype="f4")[None]}}

    def skew(x): return x + float(os.environ.get("SKEW", 0)) * (x == 5)
    def by_batch(x): return {"y": skew(x)[..., None] * np.float32([1, 2])}
    def narrow(x): return {"y": skew(x).astype(ml_dtypes.bfloat16)}
    def by_sample(x): return {"y": [skew(row)[i:] for i, row in enumerate(x)]}
    def whole(x): return {"y": skew(x)[x > 2]}
    def texts(x): return {"y": skew(x).astype(str)}
    def maps(x): return {"y": [{"scores": skew(row), "labels": np.arange(len(row))} for row in x]}
"""


def build_case(function, file, batch=2):
    dataset = {**DATASET, "batch": 1 if function == "whole" else batch}
    return {"name": function, "model": f"code.py:{function}", "dataset": dataset, "expected": file, "compare": "exact"}


@pytest.mark.grid("y.npz")
@pytest.mark.parametrize("file", ["y.npz", "y.npy", "y.safetensors", "y.json", "y"])
def test_uneven_outputs_are_recorded_and_a_change_in_one_sample_fails(project, file):
    project.write("code.py", CODE)
    functions = ["by_batch", "narrow", "by_sample", "whole", "maps", *["texts"] * (file != "y.safetensors")]
    cases = [build_case(function, f"{function}/{file}") for function in functions]
    project.write("suite.yaml", cases)
    recorded = project.cli("record", "suite.yaml")
    assert recorded.code == 0, recorded.stderr
    assert project.run(cases).ends == dict.fromkeys(functions, "passed")
    assert project.run(cases, env={"SKEW": "1"}).ends == dict.fromkeys(functions, "failed")


@pytest.mark.heavy
@pytest.mark.parametrize("file", ["all.npz", "all.safetensors", "all.json"])
def test_a_shared_file_keeps_its_uneven_entries(project, file):
    project.write("code.py", CODE)
    cases = [build_case(name, {"y": {"file": file, "key": name}}) for name in ("by_batch", "by_sample", "maps")]
    project.write("suite.yaml", cases)
    for words in (["-k", "by_*"], ["-k", "maps"], ["-k", "by_batch", "--force"]):
        assert project.cli("record", "suite.yaml", *words).code == 0
    assert project.run(cases).code == 0


def test_a_format_that_cannot_hold_them_says_which_can(project):
    project.write("code.py", CODE)
    project.write("suite.yaml", [build_case("by_batch", "y.csv")])
    assert "differ in size, which a .csv file can't hold; use .npz" in project.cli("record", "suite.yaml").stderr
