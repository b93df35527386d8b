import numpy as np
import pytest

from models import SAMPLE, nudge, save_chain, save_onnx

CLOSE = {"mode": "tolerance", "atol": 1e-5}


def locate(project, **case):
    project.write("suite.yaml", [{"name": "a", "inputs": SAMPLE, "compare": CLOSE, **case}])
    done = project.cli("locate", "suite.yaml", out="out")
    found = done.load("locate.json")
    assert done.code == (0 if found["passed"] else 1)
    if found["culprit"]:
        assert found["culprit"]["node"] in done.stdout
        assert found["culprit"]["node"] in (project / "out/locate.html").read_text()
        (project / "out/repro").rename(project / "moved")
        assert project.cli("run", "moved", out="again").code == 1
    return found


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


def test_a_quantised_models_layers_are_ranked(project):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    def outlier(weights):
        weights["w3"][0, 0] = 40  # It coarsens the whole layer's scale.

    full = save_chain(project / "full.onnx", 6, outlier)
    # Signed weights saturate on x86 without VNNI, which adds a larger error of its own to another layer.
    quantize_dynamic(full, project / "int8.onnx", weight_type=QuantType.QUInt8)
    found = locate(project, model="int8.onnx", reference={"model": full})
    assert found["culprit"]["tensor"] == "p3"
    assert sum(layer["own_error"] > 1e-4 for layer in found["layers"]) == 6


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
