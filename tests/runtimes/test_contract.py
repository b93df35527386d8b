"""Every runtime, on a real model of y = x @ WEIGHTS.T. Registering a runtime enrols it.

Those that run only language models are in test_language_checkpoints.py, and servers in tests/servers.
"""

import subprocess
import sys

import numpy as np
import pytest

from orchestrator.runtimes.registry import RUNTIMES

from far_ends import hiding, old
from models import save_ir_sum, save_onnx
from tflite_models import save_declared_sum, save_fused_sum, save_tflite

WEIGHTS = np.array([[1, 2, -1], [0.5, 0, 3]], "f4")
X = np.array([[1, 2, 3], [-2, 0.5, 1], [0, 1, 0], [4, -1, 2]], "f4")
CODE = f"""
import collections, sys
import numpy as np
WEIGHTS = np.array({WEIGHTS.tolist()}, "f4")
buffer = np.zeros((8, 2), "f4")

def reuses_its_buffer(x):
    buffer[: len(x)] = x @ WEIGHTS.T
    x[:] = 0
    return buffer[: len(x)]

def from_inputs(outputs, inputs):
    return inputs["x"] @ WEIGHTS.T

def module():
    import torch
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weights, self.drop = torch.nn.Parameter(torch.tensor(WEIGHTS)), torch.nn.Dropout(0.5)
        def forward(self, x):
            return self.drop(x) @ self.weights.T
    return Net()

def sums(in_place=False):
    import torch
    class Sum(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(1, 1))
            self.in_place = in_place
        def forward(self, x):
            if self.in_place:
                self.total.add_(x)
            else:
                self.total = self.total + x
            return self.total + 0
    return Sum()

class Cache:
    def __init__(self):
        self.layers = [collections.deque()]

def counts():
    import torch
    class Count(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.cache = Cache()
        def forward(self, x):
            self.cache.layers[0].append(x)
            return sum(self.cache.layers[0])
    return Count()

def export_torch():
    import torch
    torch.jit.script(sums()).save("sum.pt")
    torch.export.save(torch.export.export(sums(True), (torch.ones(1, 1),)), "sum.pt2")
    net, x = module().eval(), torch.ones(2, 3)
    torch.jit.trace(net, x).save("m.pt")
    torch.export.save(torch.export.export(net, (x,), dynamic_shapes=[{{0: torch.export.Dim.DYNAMIC}}]), "m.pt2")

def export_paddle():
    import paddle
    class Net(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.linear = paddle.nn.Linear(3, 2, bias_attr=False)
            self.linear.weight.set_value(WEIGHTS.T.copy())
        def forward(self, x):
            return self.linear(x)
    paddle.jit.save(Net(), "paddle/m", input_spec=[paddle.static.InputSpec([None, 3], "float32", "x")])

def export_ir():
    sys.modules["openvino_telemetry"] = None
    import openvino
    openvino.save_model(openvino.Core().read_model("m.onnx"), "m.xml", compress_to_fp16=False)

def board(inputs, outputs):
    np.save(outputs + "/y.npy", np.load(inputs + "/x.npy") @ WEIGHTS.T)

if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
"""
MODELS = {
    "onnxruntime": [{"model": "m.onnx"}],
    "onnx": [{"model": "m.onnx"}],
    "openvino": [{"model": "m.onnx"}, {"model": "m.xml"}],
    "torch": [{"model": "nets.py:module"}, {"model": "m.pt"}, {"model": "m.pt2"}],
    "litert": [{"model": "m.tflite"}],
    "paddle": [{"model": "paddle/m.json"}, {"model": "paddle"}],
    "python": [{"model": "nets.py:reuses_its_buffer"}],
    "command": [{"options": {"argv": [sys.executable, "nets.py", "board", "{inputs}", "{outputs}"]}}],
}
# Models whose y is the sum of every x so far, and whether they declare that.
WITH_STATE = {
    "openvino": {"sum.xml": True},
    "torch": {"nets.py:sums": True, "sum.pt": True, "sum.pt2": True, "nets.py:counts": None},
    "litert": {"declared.tflite": True, "fused.tflite": False},
}
WITH_COUNTERS = ("onnxruntime", "openvino", "torch")


def cases_on_state(model, is_declared):
    """Each follows another that left a sum behind."""
    kept, fresh = {"y": [[1], [2], [3]]}, {"y": [[1], [1], [1]]}
    cases = {
        "keep": {"state": "keep", "expected": kept},
        "reset": {"state": "reset", "expected": fresh},
        "unstated": {"expected": fresh if is_declared is False else kept},
        "itself": {"state": "keep", "reference": {}},
        "timed": {"state": "keep", "expected": kept, "benchmark": {"iterations": 2}},
    }
    if model.endswith((".xml", ".tflite")):  # These reset a benchmark's call in a way of their own.
        cases["reset"]["benchmark"] = {"iterations": 2}
    if model.startswith(("sum.pt", "nets.py:counts")):  # A benchmark costs a fresh worker, and one shows it.
        del cases["timed"]
    ones = {"format": "arrays", "inputs": {"x": {"fill": 1, "dtype": "float32", "shape": [3, 1]}}}
    return [{"name": f"{model} {name}", "model": model, "dataset": ones, **keys} for name, keys in cases.items()]


# For Python 3.9. PyTorch's builds for it bring gigabytes of CUDA, so that runtime stays on our own Python.
OLD_PACKAGES = {
    "onnxruntime": "onnxruntime==1.19.2",
    "onnx": "onnx==1.16.2",
    "openvino": "openvino==2025.3.0",
    "litert": "ai-edge-litert==1.2.0",
    "paddle": "paddlepaddle==3.2.2 setuptools",
    "python": "",
    "command": "",
}


def far_end_for(runtime, project):
    there = old("numpy<2", *OLD_PACKAGES[runtime].split()) if runtime in OLD_PACKAGES else {"python": sys.executable}
    return there | {"launch": hiding(project.root)}


@pytest.mark.grid("onnxruntime-here", "python-here", "litert-here")
@pytest.mark.parametrize(
    "is_far", [pytest.param(False, id="here"), pytest.param(True, id="far", marks=pytest.mark.heavy)]
)
@pytest.mark.parametrize(
    "runtime", [name for name in RUNTIMES.names() if not (RUNTIMES[name].takes_only_tokens or RUNTIMES[name].is_served)]
)
def test_contract(project, runtime, is_far):
    project.write("nets.py", CODE)
    save_onnx(project / "m.onnx", "g (float[n, 3] x) => (float[n, 2] y) { y = MatMul(x, w) }", {"w": WEIGHTS.T})
    if runtime == "litert":
        save_tflite(project / "m.tflite", WEIGHTS)
        save_declared_sum(project / "declared.tflite")
        save_fused_sum(project / "fused.tflite")
    if runtime == "openvino":
        save_ir_sum(project / "sum.xml")
    if export := {"torch": "export_torch", "paddle": "export_paddle", "openvino": "export_ir"}.get(runtime):
        subprocess.run([sys.executable, "nets.py", export], check=True, capture_output=True)
    np.save(project / "x.npy", X)
    np.save(project / "y.npy", X @ WEIGHTS.T)
    first = {**MODELS[runtime][0], "inputs": {"x": "x.npy"}}
    batches = {"format": "arrays", "inputs": {"x": "x.npy"}, "expected": "y.npy", "batch": 2}
    timing = {"warmup": 1, "iterations": 4, "requests": 1 if runtime == "python" else 2, "counters": "detailed"}
    cases = [
        *({"name": f"right{i}", **keys, "dataset": batches} for i, keys in enumerate(MODELS[runtime])),
        {"name": "wrong", **first, "expected": {"y": {"fill": 1}}},
        {"name": "inputs-survive", **first, "reference": {"postprocess": "nets.py:from_inputs"}},
        {"name": "timed", **first, "expected": "y.npy", "benchmark": timing},
    ]
    np.save(project / "twice.npy", X[[0, 0]])
    twice = {"format": "arrays", "inputs": {"x": "twice.npy"}, "expected": {"y": [(X[0] @ WEIGHTS.T).tolist()] * 2}}
    cases.append({"name": "same-after-a-reset", **MODELS[runtime][0], "dataset": twice, "state": "reset"})
    cases[-1]["allow_warnings"] = "unused-key"  # Not every runtime has anything to reset.
    for model, is_declared in WITH_STATE.get(runtime, {}).items():
        cases += cases_on_state(model, is_declared)
    if runtime != "command":
        cases += [
            {"name": "absent", **first, "device": "cuda:63", "expected": "y.npy"},
            {"name": "misnamed", **first, "inputs": {"z": "x.npy"}, "expected": "y.npy"},
        ]
    defaults = {
        "runtime": runtime,
        "compare": "exact",
        "environment": far_end_for(runtime, project) if is_far else None,
    }
    run = project.run({"defaults": defaults, "cases": cases}, "-j", 1)
    absent = "unavailable" if runtime in ("onnxruntime", "torch", "paddle") else "load"  # The others never have CUDA.
    wanted = {"wrong": "failed", "absent": absent, "misnamed": "data"}
    assert run.ends == {case["name"]: wanted.get(case["name"], "passed") for case in cases}, run.stderr
    warned = {case["id"] for case in run.load()["cases"] if "[unstated-state]" in str(case["warnings"])}
    assert warned == {f"{model} unstated" for model, declared in WITH_STATE.get(runtime, {}).items() if declared}
    used, timed = run["right0"]["used"], run["timed"]
    assert (used["runtime"], used["device"], "environment" in used) == (runtime, "cpu", is_far)
    assert bool(used["version"]) == (runtime not in ("python", "command"))
    assert timed["benchmark"]["iterations"] == 4
    assert bool(timed["benchmark"]["slowest_layers"]) == (runtime in WITH_COUNTERS)
    assert any("no per-layer counters" in each for each in timed["warnings"]) == (runtime not in WITH_COUNTERS)


@pytest.fixture(scope="module")
def devices_here(module_project):
    lines = [
        line.partition("(")[0].replace(",", " ").split() for line in module_project.cli("devices").stdout.splitlines()
    ]
    return {runtime: devices for runtime, *devices in lines if runtime != "no"}


@pytest.mark.heavy
def test_devices_lists_every_runtime(devices_here):
    installed = {name for name in RUNTIMES.names() if name != "llama_cpp" or RUNTIMES[name].is_installed()}
    assert {name for name, devices in devices_here.items() if "cpu" in devices} == installed


@pytest.mark.heavy
@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino", "torch", "paddle"])
def test_an_accelerator_agrees_with_the_cpu(project, devices_here, runtime):
    devices = [each for each in devices_here[runtime] if each != "cpu"]
    if not devices:
        pytest.skip(f"{runtime} finds no accelerator here")
    project.write("nets.py", CODE)
    save_onnx(project / "m.onnx", "g (float[n, 3] x) => (float[n, 2] y) { y = MatMul(x, w) }", {"w": WEIGHTS.T})
    if runtime == "paddle":
        subprocess.run([sys.executable, "nets.py", "export_paddle"], check=True, capture_output=True)
    inputs = {"x": {"random": "normal", "dtype": "float32", "shape": [256, 3]}}
    case = {"name": "a", **MODELS[runtime][0], "runtime": runtime, "inputs": inputs, "reference": {"device": "cpu"}}
    run = project.run([{**case, "matrix": {"device": devices}}])
    assert run.code == 0, run.stderr
    assert all(case["used"]["device"] != "cpu" for case in run.load()["cases"])
