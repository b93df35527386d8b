"""A float16 model on a CPU, and `locate` on it."""

import numpy as np
import pytest

from models import save_onnx

NORM = "s = Mul({0}, {0}) m = ReduceMean(s) r = Sqrt(m) {1} = Div({0}, r)"
HALF = NORM.format("h", "q")
BRANCH = f"branch () => (float16[1,4] q) {{ {HALF} }}"
BODIES = {
    "single": NORM.format("x", "y"),
    "half": f"h = Cast<to=10>(x) {HALF} y = Cast<to=1>(q)",
    "in-a-branch": f"h = Cast<to=10>(x) o = If<then_branch={BRANCH}, else_branch={BRANCH}>(yes) y = Cast<to=1>(o)",
    # Its mask overflows first, which does no harm.
    "masked": "h = Cast<to=10>(x) low = Mul(h, bias) p = Softmax(low) none = Sub(p, p) g = Add(h, none) "
    + NORM.format("g", "q")
    + " y = Cast<to=1>(q)",
    "beside-a-large-value": "h = Cast<to=10>(x) s = Mul(h, h) r = Sqrt(s) q = Div(h, r) "
    "w = Cast<to=1>(q) y = Mul(w, scales)",
    "infinite": "h = Cast<to=10>(x) s = Mul(h, h) y = Cast<to=1>(s)",
    "stored-only": "w = Cast<to=1>(ones) c = Mul(x, w) " + NORM.format("c", "y"),
}
WEIGHTS = {"yes": np.array(True), "bias": np.array([-6e4, 0, 0, 0], "f2"), "ones": np.ones(4, "f2")}
WEIGHTS["scales"] = np.float32([1, 1, 1000, 1000])
IN_RANGE = {"inputs": {"x": [[3, 4, 1, 2]]}}
LATE = {"format": "arrays", "inputs": {"x": [[3, 4, 1, 2], [1, 2, 9, 4], [300, 400, 1, 2]]}}
ROUNDED = {"options": {"round_float16": True}}


@pytest.fixture(scope="module")
def run(module_project):
    external = {"save_as_external_data": True, "size_threshold": 0}
    for name, body in BODIES.items():
        weights = {key: value for key, value in WEIGHTS.items() if key in body}
        how = {**external, "location": "masked.data"} if name == "masked" else {}
        save_onnx(module_project / f"{name}.onnx", f"g (float[1,4] x) => (float[1,4] y) {{ {body} }}", weights, **how)
    cases = [
        *({"name": name, "model": f"{name}.onnx"} for name in BODIES),
        *({"name": f"{name} rounded", "model": f"{name}.onnx", **ROUNDED} for name in BODIES),
        {"name": "in range", "model": "half.onnx", **ROUNDED, "inputs": {"x": [[3, 4, 1, 2]]}},
        {"name": "both overflow", "model": "infinite.onnx", **ROUNDED, "reference": {}, "compare": "exact"},
        {"name": "openvino", "model": "half.onnx", "runtime": "openvino"},
        {"name": "stated", "model": "half.onnx", "options": {"round_float16": False}},
        {"name": "as the reference", "model": "single.onnx", "reference": {"model": "half.onnx"}},
        *(
            {"name": f"{name} in range", "model": f"{name}.onnx", **IN_RANGE}
            for name in ("half", "in-a-branch", "masked")
        ),
        {"name": "openvino in range", "model": "half.onnx", "runtime": "openvino", **IN_RANGE},
        {"name": "small values", "model": "beside-a-large-value.onnx", "reference": {}},
        {"name": "late", "model": "half.onnx", "inputs": None, "dataset": LATE},
    ]
    defaults = {"reference": {"model": "single.onnx"}, "inputs": {"x": [[300, 400, 1, 2]]}}
    return module_project.run(
        {"defaults": {**defaults, "compare": {"mode": "snr", "min_db": 40}}, "cases": cases}, "-j", 1
    )


@pytest.mark.parametrize("name", ["half", "in-a-branch", "masked"])
def test_an_overflow_is_red_with_or_without_rounding(run, name):
    widened, rounded = run[name], run[f"{name} rounded"]
    assert (widened["status"], widened["used"]["precision"]) == ("failed", "float32")
    assert "round_float16" in widened["warnings"][0]
    assert (rounded["status"], rounded["used"]["precision"], rounded["warnings"]) == ("failed", "float16", [])


def test_the_doubt_names_the_tensor_in_any_batch_and_on_any_runtime(run):
    for name in ("half", "late", "openvino", "small values"):
        assert (run[name]["status"], "it overflows in s," in run[name]["message"]) == ("failed", True)


def test_an_overflow_that_matches_itself_is_red(run):
    assert run["both overflow"]["status"] == "failed"
    assert "holds infinity" in run["both overflow"]["warnings"][0]


def test_nothing_else_is_failed_or_warned_of(run):
    in_range = [f"{name} in range" for name in ("half", "in-a-branch", "masked", "openvino")]
    for name in ("single", "stored-only", "in range", "stated", "as the reference", *in_range):
        assert (run[name]["status"], run[name]["warnings"]) == ("passed", [])
    assert "[unused-option]" in run["stored-only rounded"]["warnings"][0]


def test_locate_names_the_first_overflow_that_does_harm(run, module_project):
    found = module_project.cli("locate", "suite.yaml", "-k", "masked rounded", out="located").load("locate.json")
    assert (found["overflow"], found["culprit"]["tensor"]) == ("s", "s")
    assert list(module_project.cli("run", "located/repro/suite.yaml", out="repro").ends.values()) == ["failed"]
