"""The strides in which a model gets its inputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.common.layouts import LAYOUTS
from orchestrator.execution.on_host.placed_call import lay_out

from models import save_onnx

CODE = """
    import numpy as np
    def strides(x): return {"y": x.copy(), "steps": np.array([*x.strides, x.ctypes.data % 16]) // x.itemsize}
    def contiguous(x):
        assert x.flags.c_contiguous
        return x
    def same(x): return x
    def timed(x):
        assert x.flags.f_contiguous
        return x
    def fortran(inputs): return {"x": np.asfortranarray(inputs["x"])}
    def cropped(inputs): return {"x": np.pad(inputs["x"], 1)[1:-1, 1:-1]}
    def mirrored(inputs): return {"x": inputs["x"][:, ::-1].copy()[:, ::-1]}
    def broadcast(inputs): return {"x": np.broadcast_to(inputs["x"][0], (3, 3))}
"""
X = {"values": [[1, 2, 3], [4, 5, 6]], "dtype": "float32"}


def case(name, steps, x=X, **keys):
    return {"name": name, "model": "code.py:strides", "inputs": {"x": x}, "expected": {"y": X, "steps": steps}, **keys}


def test_a_model_gets_stated_strides_and_a_hooks(project):
    project.write("code.py", CODE)
    fortran, rows = {**X, "layout": "fortran"}, {**X, "values": [[1] * 3, [2] * 3, [3] * 3]}
    stated = {"c": [3, 1, 0], "fortran": [1, 2, 0], "strided": [6, 2, 0], "offset": [3, 1, 1], "reversed": [-3, -1, 1]}
    hooked = {"fortran": [1, 2, 0], "cropped": [5, 1, 2], "mirrored": [3, -1, 2]}
    cases = [
        *(case(name, steps, {**X, "layout": name}) for name, steps in stated.items()),
        *(case(f"hook-{name}", steps, preprocess=f"code.py:{name}") for name, steps in hooked.items()),
        case("batches", None, inputs=None, dataset={"format": "arrays", "batch": 2, "inputs": {"x": fortran}})
        | {"model": "code.py:timed", "expected": {"y": X}},
        case("timed", None, fortran, model="code.py:timed", expected={"y": X}, benchmark={"iterations": 3}),
        case(
            "reference", None, fortran, model="code.py:same", expected=None, reference={"model": "code.py:contiguous"}
        ),
        # Transposed, these values no longer fit the hook's strides.
        case("shared", None, preprocess="code.py:broadcast", feed={"x": {"transpose": [1, 0]}}, model="code.py:same")
        | {"expected": {"y": rows}},
    ]
    run = project.run(cases)
    assert run.code == 0, run.stderr


def test_a_layout_that_the_runtime_cant_give_is_a_doubt(project):
    model = save_onnx(project / "a.onnx", "g (float[2, 3] x) => (float[2, 3] y) { y = Identity(x) }")
    run = project.run([case("a", None, {**X, "layout": "strided"}, model=model, expected={"y": X})])
    assert run.code == 1 and "gives its model no 'strided' strides [unused-key]" in run["a"]["message"]


@pytest.mark.heavy
def test_pytorch_gets_a_hooks_strides_unless_they_are_negative(project):
    project.write("code.py", CODE)
    module = "class Spy(torch.nn.Module):\n    def forward(self, x): return {'y': x, 'steps': torch.tensor(x.stride())}"
    project.write("spy.py", f"import torch\n{module}")
    steps = {"fortran": [1, 2], "mirrored": [3, 1]}
    on_torch = {"model": "spy.py:Spy", "runtime": "torch"}
    assert project.run([case(x, steps[x], preprocess=f"code.py:{x}", **on_torch) for x in steps]).code == 0


@given(st.lists(st.integers(0, 4), max_size=4), st.sampled_from(LAYOUTS), st.sampled_from(["?", "i2", "f4", "c16"]))
def test_any_layout_keeps_the_values(shape, layout, dtype):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    np.testing.assert_array_equal(lay_out({"x": values}, {"x": layout})["x"], values, strict=True)


@pytest.mark.heavy
@pytest.mark.parametrize("layout", ["c", "fortran", "strided", "offset"])
def test_a_copy_for_a_device_keeps_its_strides_and_its_guard_zones(layout):
    import torch

    from orchestrator.runtimes.torch.device_copy import DeviceCopy, lies_in_a_buffer

    values = np.arange(6, dtype="f2").reshape(2, 3)
    laid = lay_out({"x": values}, {"x": layout})["x"]
    assert lies_in_a_buffer(laid) and not lies_in_a_buffer(values)
    copy = DeviceCopy(torch, laid, "cpu")
    there = copy.tensor
    assert there.numpy().strides == laid.strides and there.data_ptr() % 64 == laid.ctypes.data % 64
    assert there.tolist() == values.tolist() and there.as_strided((), (), there.storage_offset() - 1).isnan()
    there.mul_(2)
    assert laid.tolist() == values.tolist()
    copy.copy_back()
    assert laid.tolist() == (2 * values).tolist()
