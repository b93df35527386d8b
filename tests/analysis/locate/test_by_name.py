import sys

import numpy as np
import pytest
import yaml

from locating import CLOSE, locate
from models import nudge, save_chain, save_onnx


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_wrong_weight_is_told_from_the_error_that_others_inherit(project, runtime):
    bad, good = save_chain(project / "bad.onnx", 6, nudge("w2")), save_chain(project / "good.onnx", 6)
    found = locate(project, model=bad, runtime=runtime, reference={"model": good, "runtime": "onnx"})
    culprit = found["culprit"]
    assert (culprit["node"], culprit["op_type"], culprit["tensor"], culprit["module"]) == (
        "/block/p2/MatMul",
        "MatMul",
        "p2",
        "block.p2",
    )
    assert culprit["weights"] == [{"name": "w2", "differing": 1, "of": 256, "first": [3, 5]}]
    assert found["repro"]["nodes"] == 1
    assert all(layer["own_error"] < 1e-5 < layer["error"] for layer in found["layers"][culprit["depth"] + 1 :])


def test_one_graph_on_two_runtimes(project):
    """OpenVINO wraps int64 at 32 bits."""
    graph = "g (int64[2, 2] x) => (float[2, 2] y) { a = Abs(x) square = Mul(a, a) f = Cast<to=1>(square) y = Sqrt(f) }"
    model = save_onnx(project / "m.onnx", graph)
    found = locate(
        project, model=model, runtime="openvino", reference={"runtime": "onnxruntime"}, inputs={"x": {"fill": 70_000}}
    )
    assert found["culprit"]["tensor"] in ("square", "f")


def test_a_failure_that_only_a_fusion_causes(project):
    """ONNX Runtime may swap the fused Gelu for an approximation, which it can't once the parts are outputs."""
    graph = """g (float[4, 16] x) => (float[4, 16] y) {
        m = MatMul(x, w) d = Div(m, root) e = Erf(d)
        s = Add(e, one) p = Mul(m, s) gelu = Mul(p, half) y = Neg(gelu) }"""
    weights = {"w": np.eye(16, dtype="f4"), "root": np.float32(2**0.5), "one": np.float32(1), "half": np.float32(0.5)}
    model = save_onnx(project / "m.onnx", graph, weights, opsets='"": 17')
    options = {"config": {"optimization.enable_gelu_approximation": 1}}
    found = locate(project, model=model, options=options, reference={"options": {}})
    assert "vanishes" in found["notes"][0]
    assert found["culprit"]["tensor"] == "gelu"
    assert found["repro"]["nodes"] > 1


NOTING = """
    import pathlib
    from orchestrator.runtimes.onnxruntime.runtime import OnnxRuntime
    class Noting(OnnxRuntime):
        def infer(self, inputs):
            outputs = super().infer(inputs)
            with pathlib.Path(__file__).with_name("bytes").open("a") as file:
                print(sum(each.nbytes for each in outputs.values()), file=file)
            return outputs
"""


@pytest.mark.heavy
def test_no_more_than_a_window_of_tensors_is_asked_for_at_once(project):
    """Each of the six weighs 51 MB, so a window holds two."""
    project.write("site/noting.py", NOTING)
    project.write("site/noting-1.dist-info/METADATA", "Name: noting\nVersion: 1\n")
    project.write("site/noting-1.dist-info/entry_points.txt", "[orchestrator.runtimes]\nnoting = noting:Noting\n")
    bad, good = save_chain(project / "bad.onnx", 3, nudge("w1")), save_chain(project / "good.onnx", 3)
    case = {"name": "a", "model": bad, "runtime": "noting", "reference": {"model": good, "runtime": "noting"}}
    project.write("suite.yaml", [{**case, "inputs": {"x": {"fill": 1, "shape": [800_000, 16]}}}])
    done = project.cli("locate", "suite.yaml", out="out", env={"PYTHONPATH": str(project / "site")})
    layers = done.load("locate.json")["layers"]
    assert (len(layers), [layer["tensor"] for layer in layers if layer["own_error"]]) == (6, ["p1"])
    assert 2**26 < max(map(int, (project / "site/bytes").read_text().split())) <= 2**27


def test_errors_that_cancel_or_lead_elsewhere_are_not_blamed(project):
    def graph(name, output, scale, last, aside):
        text = f"""g (float[4, 16] x) => (float[4, 16] {output}, float[4, 16] aux) {{
            up = Mul(x, scale) down = Div(up, scale) parts = SequenceConstruct(down) same = Identity(parts)
            joined = ConcatFromSequence<axis=0>(same) {output} = Mul(joined, last) aux = Mul(x, aside) }}"""
        values = {"scale": scale, "last": last, "aside": aside}
        return save_onnx(project / name, text, {key: np.float32(value) for key, value in values.items()})

    sides = {"model": graph("a.onnx", "logits", 4, 1.01, 9), "reference": {"model": graph("b.onnx", "y", 1, 1, 1)}}
    found = locate(project, **sides, rename={"logits": "y"}, compare={**CLOSE, "output": "y"})
    assert found["culprit"]["tensor"] == "logits"


def test_no_culprit_is_invented(project):
    assert locate(project, model=save_chain(project / "m.onnx"), reference={"runtime": "onnx"})["culprit"] is None


@pytest.mark.parametrize("padding", [-3.4e38, -1e4, "-inf"])
def test_a_mask_hides_no_fault_in_front_of_it(project, padding):
    graph = """g (float[4, 16] x, float[16] mask) => (float[4, 16] y) {
        scaled = Div(x, d) masked = Add(scaled, mask) p = Softmax(masked) y = Mul(p, x) }"""
    good, bad = (save_onnx(project / f"{d}.onnx", graph, {"d": np.float32(d)}) for d in (5.657, 5.7))
    np.save(project / "mask.npy", np.float32([0] * 12 + [padding] * 4))
    found = locate(
        project, model=bad, reference={"model": good}, inputs={"x": {"random": "normal"}, "mask": "mask.npy"}
    )
    assert (found["culprit"]["tensor"], found["culprit"]["certain"], found["notes"]) == ("scaled", True, [])


def test_a_fault_inside_a_branch_is_named(project):
    graph = """g (float[4, 16] x, bool flag) => (float[4, 16] y) {
        y = If(flag) <then_branch = t () => (float[4, 16] c) { a = Tanh(x) b = Mul(a, k) c = Neg(b) },
                      else_branch = e () => (float[4, 16] d) { d = Mul(x, k) }> }"""
    good, bad = (save_onnx(project / f"{k}.onnx", graph, {"k": np.float32(k)}) for k in (2, 3))
    found = locate(project, model=bad, reference={"model": good}, inputs={"x": {"random": "normal"}, "flag": True})
    assert (found["culprit"]["tensor"], found["culprit"]["op_type"], found["repro"]["nodes"]) == ("b", "Mul", 1)


def test_an_epsilon_that_no_check_sees_is_shown(project):
    graph = """g (float[4, 16] x) => (float[4, 16] y) {{
        a = Tanh(x) n = LayerNormalization<epsilon = {}>(a, ones) y = Add(n, x) }}"""
    good, bad = (save_onnx(project / f"{x}.onnx", graph.format(x), {"ones": np.ones(16, "f4")}) for x in (1e-12, 1e-5))
    found = locate(project, model=bad, reference={"model": good}, compare={**CLOSE, "atol": 1e-3})
    assert (found["passed"], found["culprit"]["tensor"]) == (True, "n")


def test_rounding_is_never_blamed_even_where_an_operator_magnifies_it(project):
    graph = "g (float[4, 16] x) => (float[4, 16] y) { a = Add(x, far) y = LayerNormalization(a, ones) }"
    model = save_onnx(project / "m.onnx", graph, {"ones": np.ones(16, "f4"), "far": np.float32(300)})
    found = locate(project, model=model, reference={"runtime": "onnx"}, compare="exact")
    assert (found["passed"], found["culprit"]) == (False, None)
    assert "calibrate" in found["notes"][0]


def test_a_side_that_cannot_be_probed_is_refused_before_any_data_runs(project):
    project.write("code.py", "def f(x): open('ran', 'w'); return x")
    case = {"name": "a", "model": save_chain(project / "m.onnx"), "reference": {"model": "code.py:f"}}
    project.write("suite.yaml", [{**case, "inputs": {"x": {"fill": 1, "shape": [1, 16]}}}])
    done = project.cli("locate", "suite.yaml")
    assert (done.code, (project / "ran").exists()) == (3, False)
    assert "the reference is neither" in done.stderr


def test_the_reproducer_keeps_threads_and_paths_from_the_suites_folder(project):
    project.write("tools/start", '#!/bin/sh\nexec "$@"').chmod(0o755)
    bad, good = save_chain(project / "bad.onnx", edit=nudge("w1")), save_chain(project / "good.onnx")
    far = {"environment": {"launch": ["tools/start"], "python": sys.executable}, "threads": 2}
    locate(project, model=bad, **far, reference={"model": good, "environment": None, "threads": None})
    (case,) = yaml.safe_load((project / "moved/suite.yaml").read_text())["cases"]
    assert (case["threads"], case["reference"]["threads"], case["reference"]["environment"]) == (2, None, None)
