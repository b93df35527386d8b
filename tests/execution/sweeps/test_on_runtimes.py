"""Sweeps of graphs, programs and PyTorch modules, and the commands that take a sweep."""

import sys

import numpy as np
import pytest

from models import save_onnx
from sweeping import TABLE, rerun, run_kernels, smallest, sweep

POOL = "g (float[batch, steps, 4] x) => (float[batch, 4] y) { seen = Slice(x, start, end, axis) y = ReduceSum<keepdims=0>(seen, axis) }"  # noqa: E501
AXES = {"inputs": {"x": {"random": "normal"}}, "sweep": {"sizes": {"batch": [1, 4], "steps": [1, 40]}, "trials": 40}}


def save_pool(path, end=2**31):
    return save_onnx(path, POOL, {"start": [0], "end": [end], "axis": [1]})


@pytest.mark.grid("onnxruntime")
@pytest.mark.parametrize("runtime", ["onnxruntime", "onnx", "openvino"])
def test_a_length_that_an_export_froze(project, runtime):
    named = {"inputs": {"x": {"random": "normal", "shape": ["batch", "steps", -1]}}} if runtime == "openvino" else {}
    common = {**AXES, **named, "runtime": runtime, "reference": {"model": "ours.py:pool"}}
    cases = [
        {"name": "right", "model": save_pool(project / "right.onnx"), **common},
        {"name": "frozen", "model": save_pool(project / "frozen.onnx", 12), **common},
    ]
    run = run_kernels(project, "def pool(x): return x.sum(1)", cases)
    assert run.ends == {"right": "passed", "frozen": "failed"}, run.stderr
    assert smallest(run, "frozen")["sizes"] == {"batch": 1, "steps": 13}
    assert rerun(project, run, "frozen").code == 1


def test_what_only_a_worker_can_see_of_a_sweep(project):
    fixed = save_onnx(project / "fixed.onnx", "g (float[n, 3] x) => (float[n, 3] y) { y = Add(x, x) }")
    base = {"model": save_pool(project / "a.onnx"), "reference": {}, **AXES}
    cases = [
        base | {"name": "misspelt", "sweep": {"sizes": {"batch": [1, 2], "steps": [1, 2], "step": [1, 2]}}},
        base | {"name": "lacking", "sweep": {"sizes": {"batch": [1, 2]}}},
        base | {"name": "no-strides", "sweep": {**AXES["sweep"], "layouts": ["c", "fortran"]}},
        sweep("", name="fixed", over=TABLE, case={"model": fixed}, sizes={"rows": [1, 4], "columns": [3, 9]}),
    ]
    run = run_kernels(project, "", cases)
    assert list(run.ends.values()) == ["data", "data", "failed", "data"]
    words = "did you mean 'steps'?", "dimension 'steps' of", "[unused-key]", "the smallest has rows = 1, columns = 4"
    assert all(each in run[case["name"]]["message"] for each, case in zip(words, cases, strict=True))


@pytest.mark.heavy
def test_a_program(project):
    code = """
        import sys, numpy as np
        x = np.load(sys.argv[1] + "/x.npy")
        np.save(sys.argv[2] + "/y.npy", x * 2) if len(x) < 4 else sys.exit("too long")
    """
    program = {"argv": [sys.executable, "ours.py", "{inputs}", "{outputs}"]}
    case = {"model": None, "runtime": "command", "options": program}
    run = run_kernels(project, code, [sweep("a", case=case, sizes={"n": [1, 5]}, trials=8)])
    assert run.ends == rerun(project, run, "a").ends == {"a": "run"} and smallest(run, "a")["sizes"] == {"n": 4}


@pytest.mark.heavy
def test_a_resident_program_starts_again_after_it_has_died(project):
    code = """
        import sys, numpy as np
        for _ in sys.stdin:
            x = np.load(sys.argv[1] + "/x.npy")
            np.save(sys.argv[2] + "/y.npy", x * 2) if len(x) % 4 != 3 or len(x) < 20 else sys.exit(1)
            print("ok", flush=True)
    """
    program = {"argv": [sys.executable, "ours.py", "{inputs}", "{outputs}"], "resident": True}
    case = {"model": None, "runtime": "command", "options": program}
    run = run_kernels(project, code, [sweep("a", case=case, trials=30)])
    assert smallest(run, "a")["sizes"] == {"n": 23} and rerun(project, run, "a").code == 3, run.stderr


MODULES = """
    import torch
    class Kernel(torch.nn.Module):
        def __init__(self, function):
            super().__init__()
            self.function = function
        def forward(self, x): return self.function(x)

    def _overrun(x):
        y = torch.empty_like(x, memory_format=torch.contiguous_format).copy_(x * 2)
        __import__("ctypes").memset(y.data_ptr() + y.nbytes, 0, 4)
        return y
    double, views = Kernel(lambda x: x * 2), Kernel(lambda x: x.view(-1).view(x.shape) * 2)
    in_place, overruns = Kernel(lambda x: x.mul_(2)), Kernel(_overrun)
    norm = Kernel(lambda x: torch.nn.functional.layer_norm(x, x.shape[-1:]))
    def _by_hand(x):
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        return ((wide - wide.mean(-1, True)) / (wide.var(-1, False, True) + 1e-5).sqrt()).to(x.dtype)
    by_hand = Kernel(_by_hand)
    class Layer(torch.nn.Linear):
        def forward(self, x): return super().forward(x)
    class Ramp(torch.nn.Module):
        table = torch.zeros(0)
        def forward(self, x):
            if len(self.table) < x.shape[1]: self.table = torch.linspace(0, 1, x.shape[1])
            return x + self.table[: x.shape[1]]
    stale, ramp = Ramp(), Kernel(lambda x: x + torch.linspace(0, 1, x.shape[1]))
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))
        def forward(self, x): return x * self.calls.add_(1)
    grows = Kernel(lambda x: torch.empty(1, dtype=x.dtype).resize_(x.shape).copy_(x * 2))
    def random_weights(): return Layer(8, 3)
"""


@pytest.mark.heavy
def test_pytorch_modules(project):
    def on_torch(kernel, reference="double", **keys):
        case = sweep(kernel, f"ours.py:{reference}", **{"over": TABLE, **keys})
        return case | {"runtime": "torch"}

    cases = [
        *(on_torch("by_hand", "norm", dtype=dtype, name=dtype) for dtype in ("float32", "float16", "bfloat16")),
        on_torch("random_weights", over=({"x": ["n", 8]}, {"n": [1, 9]})) | {"reference": {}},
        on_torch("Counter", "Counter"),
        on_torch("grows"),
        on_torch("stale", "ramp", name="reset", case={"state": "reset"}),
        *map(on_torch, ("views", "in_place", "overruns")),
        on_torch("stale", "ramp"),
    ]
    run = run_kernels(project, MODULES, cases)
    assert list(run.ends.values()) == ["passed"] * 7 + ["run"] + ["failed"] * 3, run.stderr
    assert smallest(run, "views") | {"draw": 0} == {
        "sizes": {"rows": 2, "columns": 2},
        "layouts": {"x": "fortran"},
        "values": {"x": "stated"},
        "draw": 0,
    }
    assert rerun(project, run, "views").ends == {"views": "run"}


def test_the_analyses_take_one_trial_of_a_sweep(project):
    source = {"reference": {"model": save_pool(project / "right.onnx")}, **AXES}
    source["sweep"] = {**source["sweep"], "values": "stated"}
    project.write("suite.yaml", [{"name": "frozen", "model": save_pool(project / "frozen.onnx", 12), **source}])
    found = project.cli("locate", "suite.yaml", out="out")
    assert found.code == 1 and "trial with batch = 1, steps = 13" in found.stdout
    assert project.cli("calibrate", "suite.yaml", out="out").code == 4
    assert project.cli("mend", "suite.yaml", out="out").code == 2
    run_kernels(project, "def right(x): return x + x", [sweep("right")])
    assert "scaled_1_percent" in project.cli("audit", "suite.yaml", out="out").load("audit.json")["cases"][0]["caught"]


def test_init_sweeps_the_axes_that_the_source_runs_on(project):
    right, frozen = save_pool(project / "right.onnx"), save_pool(project / "frozen.onnx", 20)
    for model, ends in ((right, ["passed", "passed"]), (frozen, ["passed", "failed"])):
        run = project.run(project.cli("init", model, "--reference", right).stdout)
        assert list(run.ends.values()) == ends
    assert smallest(run, "matches-in-other-shapes")["sizes"] == {"batch": 1, "steps": 21}

    graph = "g (float[first, n] a, float[second, n] b) => (float[?, 2] y) { c = Concat<axis=1>(a, b) d = Reshape(c, s) y = Neg(d) }"  # noqa: E501
    suite = project.cli("init", save_onnx(project / "fours.onnx", graph, {"s": np.array([0, -1, 8])})).stdout
    assert "{first: [1, 4], n: {values: [4, 8, 16, 32, 44, 64, 128]}}" in suite and project.run(suite).code == 0


def test_init_keeps_axes_together_that_only_broadcasting_lets_differ(project):
    graph = "g (float[rows, n] a, float[batch, length] b, float[n, n] square) => (float[?, ?] y) { c = Add(a, b) y = MatMul(c, square) }"  # noqa: E501
    suite = project.cli("init", save_onnx(project / "a.onnx", graph)).stdout
    assert suite.count("shape: [rows, n]") == 2 and project.run(suite).code == 0, suite
