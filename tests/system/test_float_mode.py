"""A model that flushes denormals changes its own arithmetic, and nobody else's."""

import numpy as np
import pytest

import orchestrator

from models import save_onnx

TINY = np.float32([2.0**-130, 2.0**-129])
CODE = """
    import numpy as np
    def halves(x): return x * np.float32(0.5)
    def flushes(x):
        import torch
        torch.set_flush_denormal(True)
        return halves(x)
"""


def test_it_reaches_no_check_no_reference_and_no_later_case(project):
    save_onnx(project / "m.onnx", "g (float[2] x) => (float[2] y) { y = Mul(x, w) }", {"w": np.float32([0.5, 0.5])})
    np.save(project / "x.npy", TINY)
    np.save(project / "y.npy", TINY / 2)
    project.write("code.py", CODE)
    flushing = {"model": "m.onnx", "options": {"config": {"session.set_denormal_as_zero": "1"}}}
    cases = [
        {"name": "plain", "model": "m.onnx"},
        {"name": "flushes", **flushing},
        {"name": "plain again", "model": "m.onnx"},
        {"name": "flushes again", **flushing, "expected": None, "reference": {"options": {}}},
        {"name": "as the reference", "model": "m.onnx", "expected": None, "reference": flushing},
        {"name": "torch", "model": "code.py:flushes", "expected": None, "reference": {"model": "code.py:halves"}},
        {"name": "numpy", "model": "code.py:halves"},
    ]
    defaults = {"inputs": {"x": "x.npy"}, "expected": {"y": "y.npy"}, "compare": "exact"}
    run = project.run({"defaults": defaults, "cases": cases}, "-j", 1)
    assert [name for name, end in run.ends.items() if end == "passed"] == ["plain", "plain again", "numpy"]
    assert all("2 of 2 values mismatch" in case["message"] for case in run.load()["cases"] if case["message"])


@pytest.mark.heavy
def test_compare_keeps_its_callers_mode_out_of_the_check():
    torch = pytest.importorskip("torch")
    torch.set_flush_denormal(True)
    try:
        assert not orchestrator.compare(np.zeros(2, "f4"), TINY, "exact")
        assert not (TINY * np.float32(1)).any()
    finally:
        torch.set_flush_denormal(False)
