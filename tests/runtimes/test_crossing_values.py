import numpy as np
import pytest

from orchestrator.runtimes.base import Request
from orchestrator.runtimes.registry import RUNTIMES

from models import save_onnx


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino", "onnx"])
def test_outputs_survive_the_next_inference(tmp_path, runtime):
    model = save_onnx(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { y = Neg(x) }")
    loaded = RUNTIMES[runtime](Request(model, "cpu", 1, RUNTIMES[runtime].Options(), tmp_path))
    first = loaded.infer({"x": np.array([1, 2], "f4")})
    loaded.infer({"x": np.array([8, 9], "f4")})
    assert first["y"].tolist() == [-1, -2]


def test_awkward_values_cross_in_both_directions(project):
    def case(name, graph, inputs, expected, runtimes=("onnxruntime", "openvino", "onnx")):
        model = save_onnx(project / f"{name}.onnx", f"g {graph}", opsets='"": 21, "ai.onnx.ml": 3')
        return {
            "name": name,
            "model": model,
            "inputs": inputs,
            "expected": expected,
            "matrix": {"runtime": list(runtimes)},
        }

    def narrow(dtype, kind, code):
        graph = f"({kind}[3] a, float[3] b) => (float[3] c, {kind}[3] d) {{ c = Cast<to=1>(a) d = Cast<to={code}>(b) }}"
        return case(
            dtype,
            graph,
            {"a": [1, -2, 6], "b": [2, 4, -1]},
            {"c": [1, -2, 6], "d": {"values": [2, 4, -1], "dtype": dtype}},
        )

    np.save(project / "big.npy", np.array([1, 2], ">f4"))
    np.save(project / "bytes.npy", np.array([b"ab", "é".encode()]))
    negate, no_openvino = "=> (float[?] y) { y = Neg(x) }", ("onnxruntime", "onnx")
    cases = [
        narrow("bfloat16", "bfloat16", 16),
        narrow("float8_e4m3fn", "float8e4m3fn", 17),
        narrow("int4", "int4", 22),
        case("big-endian", f"(float[2] x) {negate}", "big.npy", {"y": [-1, -2]}),
        case("empty", f"(float[n] x) {negate}", {"x": []}, {"y": []}),
        case("scalar", "(float x) => (float y) { y = Neg(x) }", {"x": {"fill": 2}}, {"y": -2}),
        case("bytes", "(string[2] x) => (string[2] y) { y = Identity(x) }", "bytes.npy", {"y": ["ab", "é"]}),
        case(
            "sequence",
            "(seq(float[n]) s, float[1] x) => (seq(float[n]) y) { y = SequenceInsert(s, x) }",
            {"s": [[1, 2]], "x": [3]},
            {"y": [[1, 2], [3]]},
            no_openvino,
        ),
        case(
            "optional",
            "(optional(float[1]) x) => (bool y) { y = OptionalHasElement(x) }",
            {"x": None},
            {"y": False},
            no_openvino,
        ),
        case(
            "map-in",
            "(map(string, float) x) => (float[1, 2] y) "
            '{ y = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(x) }',
            {"x": {"values": {"b": 2}}},
            {"y": [[0, 2]]},
            ["onnxruntime"],
        ),
        case(
            "map-out",
            "(float[1, 2] x) => (seq(map(int64, float)) y) { y = ai.onnx.ml.ZipMap<classlabels_int64s=[4, 10]>(x) }",
            {"x": [[1, 2]]},
            {"y": [{"10": 2, "4": 1}]},
            ["onnxruntime"],
        ),
    ]
    run = project.run({"defaults": {"compare": "exact"}, "cases": cases})
    assert set(run.ends.values()) == {"passed"}, run.stderr
