"""However a suite's keys are combined, a wrong model is never green, and its right twin is."""

import json
import random

import numpy as np
import pytest

from orchestrator.common.notices import Code

from models import save_onnx

CASES_A_SEED = 150
X = np.array([[5, 1, 2], [2, 7, 1], [1, 3, 9], [8, 2, 4], [3, 6, 1]], "f4")
CODE = f"""
import numpy as np
X = np.array({X.tolist()}, "f4")

def right(x): return {{"y": 2 * x, "aux": x}}
def on_last_row(x, change):
    y = 2 * x
    last = (x == X[-1]).all(axis=1)
    y[last] = change(y[last])
    return {{"y": y, "aux": x}}
def rotated(x): return on_last_row(x, lambda y: np.roll(y, 1, axis=1))
def nan(x): return on_last_row(x, lambda y: y * [1, 1, np.nan])
def zeros(x): return on_last_row(x, np.zeros_like)
def aux_nan(x): return {{"y": 2 * x, "aux": x * np.nan}}
def nested_nan(x): return {{**right(x), "parts": [x, {{"deep": x * np.nan}}]}}
def empty(x): return {{"y": x[:0], "aux": x}}
def narrower(x): return {{"y": 2 * x[:, 1:], "aux": x}}
def missing(x): return {{"aux": x, "other": x}}

def same_inputs(inputs): return inputs
def same_outputs(outputs, inputs): return outputs
def entries():
    for rows in (X[:2], X[2:]):
        yield {{"inputs": {{"x": rows}}, "expected": {{"y": 2 * rows}}}}
"""
FAULTS = ["rotated", "nan", "zeros", "aux_nan", "nested_nan", "empty", "narrower", "missing"]
AS_GRAPHS = {"right": (np.eye(3), 1), "rotated": (np.eye(3)[[1, 2, 0]], 1), "aux_nan": (np.eye(3), np.nan)}
CHECKS = [
    {"mode": "exact"},
    {"mode": "tolerance", "atol": 0.1, "max_mismatch": "5%"},
    {"mode": "tolerance", "per": "row", "nonfinite": "match_all", "output": "y"},
    {"mode": "relative"},
    {"mode": "dual_threshold"},
    {"mode": "ulp", "max_ulp": 4},
    {"mode": "cosine", "min": 0.999, "per": "row"},
    {"mode": "snr", "min_db": 40},
    {"mode": "kl", "max": 0.01},
    {"mode": "top_k"},
    {"mode": "ranking"},
]


@pytest.fixture(scope="module")
def folder(module_project):
    module_project.write("code.py", CODE)
    np.save(module_project / "x.npy", X)
    np.save(module_project / "y.npy", 2 * X)
    np.savetxt(module_project / "y.txt", 2 * X)
    functions = {}
    exec(CODE, functions)
    for name in ["right", *FAULTS]:
        if name != "nested_nan":
            np.savez(module_project / f"{name}.npz", **functions[name](X))
    for name, (matrix, factor) in AS_GRAPHS.items():
        graph = "g (float[n, 3] x) => (float[n, 3] y, float[n, 3] aux) { y = MatMul(x, w) aux = Mul(x, c) }"
        save_onnx(module_project / f"{name}.onnx", graph, {"w": 2 * matrix.astype("f4"), "c": np.float32(factor)})
    return module_project


def any_way_to_run(rng, fault):
    """A function from a model's name to the keys that run it."""
    ways = [lambda name: {"model": f"code.py:{name}"}]
    if fault != "nested_nan":
        ways.append(lambda name: {"actual": f"{name}.npz"})
    if fault in AS_GRAPHS:
        runtime = rng.choice(["onnxruntime", "onnx"])
        ways.append(lambda name: {"model": f"{name}.onnx", "runtime": runtime})
    return rng.choice(ways)


def any_data_and_truth(rng, runs_a_model):
    arrays = {"format": "arrays", "inputs": {"x": "x.npy"}, "batch": rng.randint(1, 6)}
    entries = {"format": "python", "source": "code.py:entries", "batch": rng.randint(1, 2)}
    data = rng.choice([{"inputs": {"x": "x.npy"}}, {"dataset": arrays}])
    golden = {"y": rng.choice(["y.npy", "y.txt", (2 * X).tolist()])}
    choices = [
        {**data, "expected": golden},
        {**data, "reference": {"model": "code.py:right"}},
        {**data, "reference": {"model": "right.onnx", "runtime": "onnxruntime"}},
        {"dataset": {**arrays, "expected": golden}},
        {"dataset": entries},
    ]
    return rng.choice([*choices, {"dataset": entries, "reference": {}}] if runs_a_model else choices)


def any_checks(rng):
    check = rng.choice(CHECKS) | rng.choice([{}, {"output": "y"}, {"output": "y*"}, {"region": "..., :"}])
    return rng.choice([{}, {"compare": check}, {"compare": ["range", check]}])


def any_other_keys(rng):
    keys = {
        "preprocess": "code.py:same_inputs",
        "postprocess": "code.py:same_outputs",
        "unchecked": ["unrelated*"],
        "if_unavailable": "skip",
        "allow_warnings": [str(code) for code in Code],
        "rename": {"aux": "aux"},
    }
    return {key: value for key, value in keys.items() if rng.random() < 0.3}


@pytest.mark.grid
@pytest.mark.parametrize("seed", range(3))
def test_a_wrong_model_is_never_green(folder, seed):
    rng, cases = random.Random(seed), {}
    for number in range(CASES_A_SEED):
        fault = rng.choice(FAULTS)
        run_keys = any_way_to_run(rng, fault)
        keys = any_data_and_truth(rng, "model" in run_keys(fault)) | any_checks(rng) | any_other_keys(rng)
        known_miss = {"xfail": {"reason": "known", "checks": ["exact on elsewhere"]}} if rng.random() < 0.2 else {}
        if "actual" in run_keys(fault):  # Nothing runs, so the inputs would have no effect.
            keys = (
                keys
                if "reference" in keys
                else {key: x for key, x in keys.items() if key not in ("inputs", "preprocess")}
            )
        cases[f"right-{number}"] = run_keys("right") | keys
        cases[f"wrong-{number}"] = run_keys(fault) | keys | known_miss
    ends = folder.run(json.dumps({"cases": [{"name": name, **keys} for name, keys in cases.items()]})).ends
    assert len(ends) == len(cases)
    assert [cases[name] for name, end in ends.items() if name.startswith("right") and end != "passed"] == []
    assert [
        cases[name] for name, end in ends.items() if name.startswith("wrong") and end not in ("failed", "data")
    ] == []
