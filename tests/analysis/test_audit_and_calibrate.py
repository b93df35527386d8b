import pytest
import yaml

from models import SAMPLE, nudge, save_chain
from project import failing, passing


def entries(done, name):
    return {case["id"]: case for case in done.load(name)["cases"]}


def test_audit_sorts_faults_into_caught_missed_and_moot(project):
    noise = {"y": {"random": "normal", "shape": [8, 8], "dtype": "float32"}}
    stored = {"actual": noise, "expected": noise}
    cases = [
        passing("tight", **stored),
        passing("direction", **stored, compare={"mode": "cosine", "min": 0.999}),
        passing("bounds", **stored, compare="range"),
        passing("zeros", actual={"y": [0, 0]}, expected={"y": [0, 0]}),
    ]
    project.write("suite.yaml", [*cases, failing("red")])
    done = project.cli("audit", "suite.yaml", out="out")
    found = entries(done, "audit.json")
    assert done.code == 1
    assert (len(found["tight"]["caught"]), found["tight"]["missed"]) == (8, [])
    assert found["direction"]["missed"] == ["scaled_1_percent", "half_precision"]
    assert found["bounds"]["caught"] == ["nan"]
    assert found["zeros"]["caught"] == found["zeros"]["missed"] == []
    assert [project.cli("audit", "suite.yaml", "-k", glob, out="out").code for glob in ("direction", "red")] == [0, 3]


def test_calibrate_blesses_an_honest_model_and_not_a_wrong_one(project):
    shared = {"inputs": SAMPLE, "reference": {"model": save_chain(project / "good.onnx", 5), "runtime": "onnx"}}
    cases = [
        {"name": "good", "model": "good.onnx"},
        {"name": "bad", "model": save_chain(project / "bad.onnx", 5, nudge("w4"))},
    ]
    before = project.write("suite.yaml", {"defaults": shared, "cases": cases}).read_bytes()
    done = project.cli("calibrate", "suite.yaml", out="out")
    found = entries(done, "calibrate.json")
    assert (done.code, found["good"]["verdict"], found["bad"]["verdict"]) == (1, "ok", "wrong_or_lossy")
    assert {"openvino", "onnxruntime"} <= set(found["good"]["variants"])
    assert found["good"]["missed"] == []
    assert "wrong or lossy" in done.stdout
    assert (project / "suite.yaml").read_bytes() == before
    pasted = [case | printed for case, printed in zip(cases, yaml.safe_load(done.stdout), strict=True)]
    fresh = {**shared, "inputs": {"x": {**SAMPLE["x"], "seed": "${seed}"}}, "matrix": {"seed": list(range(100, 120))}}
    assert list(project.run({"defaults": fresh, "cases": pasted}).ends.values()) == ["passed"] * 20 + ["failed"] * 20


def test_a_large_mask_does_not_widen_the_proposal(project):
    project.write("code.py", "def f(x, by=1): return (x * by + [-1e9, 0, 0, 0]).astype('f4')\ndef g(x): return f(x, 2)")
    inputs = {"x": {"random": "normal", "shape": [8, 4]}}
    project.write(
        "suite.yaml", [{"name": "a", "model": "code.py:g", "reference": {"model": "code.py:f"}, "inputs": inputs}]
    )
    found = entries(project.cli("calibrate", "suite.yaml", out="out"), "calibrate.json")["a"]
    assert (found["verdict"], found["compare"][0]["atol"] < 1e-4) == ("wrong_or_lossy", True)


def test_calibrate_with_labels_alone_proposes_an_accuracy(project):
    project.write("code.py", "def f(x): return x")
    project.write(
        "suite.yaml", [{"name": "a", "model": "code.py:f", "inputs": {"x": [[0, 1]] * 4}, "labels": [1, 1, 1, 0]}]
    )
    found = entries(project.cli("calibrate", "suite.yaml", out="out"), "calibrate.json")
    assert found["a"]["compare"] == [{"mode": "top_k", "min_accuracy": 0.74}]


def test_calibrate_proposes_gates_and_blesses_no_real_loss(project):
    def case(name, right, **gates):
        answers = {
            key: {"y": [int(i < count) for i in range(200)]} for key, count in (("actual", right), ("expected", 180))
        }
        return {"name": name, **answers, "labels": [1] * 200, "compare": {"mode": "accuracy", **gates}}

    cases = [
        case("close", 178, min=1, max_drop=0),
        case("far", 120, min_relative=0.1),
        case("bound", 180, min=0.1, confidence=0.95),
    ]
    rounding = {"actual": {"y": [1.000001, 1]}, "expected": {"y": [1.0, 1.0]}, "compare": {"mode": "mae", "max": 9}}
    cases.append({"name": "rounding", **rounding})
    project.write("suite.yaml", cases)
    done = project.cli("calibrate", "suite.yaml", out="out")
    close, far, bound, _ = found = done.load("calibrate.json")["cases"]
    assert (done.code, [each["verdict"] for each in found]) == (1, ["ok", "wrong_or_lossy", "ok", "ok"])
    assert close["compare"] == [{"mode": "accuracy", "min": 0.88, "max_drop": 0.02}] and "zeros" in close["caught"]
    assert (far["compare"][0]["min_relative"], far["if_lossy_on_purpose"][0]["min_relative"]) == (0.99, 0.656)
    assert bound["compare"][0]["min"] == pytest.approx(0.848, abs=0.003)
    pasted = [{**each, "compare": proposal["compare"]} for each, proposal in zip(cases, found, strict=True)]
    assert project.run(pasted).ends == {"close": "passed", "far": "failed", "bound": "passed", "rounding": "passed"}


NORMS = """
    import ml_dtypes, numpy as np
    def plain(input): return (input - input.mean(1, keepdims=True)) / input.std(1, keepdims=True)
    def precise(input): return plain(input.astype("f8"))
    def module():
        import torch
        return torch.nn.LayerNorm(32, eps=0)
    def right(input, lost=0):
        centred = input - input.cumsum(1)[:, -1:] / 32
        return centred / np.sqrt((centred * centred).cumsum(1)[:, -1:] / (32 - lost))
    def wrong(input): return right(input, lost=1)
    def right_narrow(input): return right(input).astype(ml_dtypes.bfloat16)
    def wrong_narrow(input): return right(input, lost=3).astype(ml_dtypes.bfloat16)
"""


@pytest.mark.grid("plain-", "precise-", "plain-_narrow")
@pytest.mark.parametrize(
    ("reference", "ending"), [("plain", ""), ("precise", ""), ("module", ""), ("plain", "_narrow")]
)
def test_calibrate_tells_rounding_from_a_bug_against_code(project, reference, ending):
    project.write("code.py", NORMS)
    noise = {"random": "normal", "shape": [4, 32], "dtype": "float32", "mean": 300 * (reference != "precise")}
    side = {"model": f"code.py:{reference}", "runtime": "torch" if reference == "module" else "python"}
    shared = {"reference": side, "inputs": {"input": noise}}
    cases = [{"name": name, "model": f"code.py:{name}{ending}", **shared} for name in ("right", "wrong")]
    project.write("suite.yaml", cases)
    found = entries(project.cli("calibrate", "suite.yaml", out="out"), "calibrate.json")
    assert (found["right"]["verdict"], found["wrong"]["verdict"]) == ("ok", "wrong_or_lossy")
    assert found["right"]["compare"][0]["atol"] > 1e-7
    pasted = [case | {"compare": found[case["name"]]["compare"]} for case in cases]
    assert project.run(pasted).ends == {"right": "passed", "wrong": "failed"}
