from unittest.mock import Mock

import numpy as np
import onnx
import onnxruntime
from onnx import parser

from orchestrator.analysis.locate.onnx_probe import OWN, OnnxProbe

HEADER = '<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3, "local": 1]>'
BRANCHES = """
g (float[2] x, bool flag) => (float[2] y) <float[2] w = {1, 2}> {
    a = Add(x, w)
    b = local.Twice(a)
    unused = Neg(x)
    y = If(flag) <then_branch = t () => (float[2] p) { p = Mul(a, b) },
                  else_branch = e () => (float[2] q) { q = Neg(w) }>
}
<domain: "local", opset_import: ["": 18]> Twice (i) => (o) { o = Add(i, i) }
"""
MAPS = """
g (map(int64, float) x) => (seq(map(int64, float)) y) {
    dense = ai.onnx.ml.DictVectorizer<int64_vocabulary = [3, 5]>(x)
    scores = Neg(dense)
    y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(scores)
}
"""
X = {"x": np.float32([1, 1]), "flag": np.array(True)}


def make_side(tmp_path, text):
    onnx.save(parser.parse_model(HEADER + text), tmp_path / "whole.onnx")
    return Mock(**{"runtime.request.model": str(tmp_path / "whole.onnx")})


def run(path, inputs):
    session = onnxruntime.InferenceSession(path)
    return {each.name: x.tolist() for each, x in zip(session.get_outputs(), session.run(None, inputs), strict=True)}


def test_a_branch_reads_the_given_tensor_and_not_the_one_that_is_made(tmp_path):
    graph = OnnxProbe(make_side(tmp_path, BRANCHES), X, {})
    assert list(graph.points) == ["a", "b", "y"]
    assert set(graph.points["y"].reads) == {"flag", "a", "b", "w"}
    given = {"a": np.float32([10, 20])}
    graph.save(graph.build_part(["a", "y"], given), tmp_path / "part.onnx")
    assert run(tmp_path / "part.onnx", X | given) == {f"a{OWN}": [2, 3], "y": [200, 800]}


def test_a_renamed_tensor_is_renamed_within_branches_too(tmp_path):
    graph = OnnxProbe(make_side(tmp_path, BRANCHES), X | {"w": np.float32([0, 1])}, {"y": "a"})
    graph.save(graph.build_part(["a"], {}), tmp_path / "part.onnx")
    assert run(tmp_path / "part.onnx", X) == {"a": [2, 8]}


def test_an_exported_part_takes_an_input_under_another_name(tmp_path):
    a, path = np.float32([1, 2]), tmp_path / "part.onnx"
    exported = OnnxProbe(make_side(tmp_path, BRANCHES), X, {}).export(path, "y", a, X | {"a": a}, {"a": "a.reference"})
    assert sorted(exported.inputs) == ["a", "flag"]
    onnx.checker.check_model(path, full_check=True)
    assert run(path, {"a.reference": a, "flag": X["flag"]}) == {"y": [2, 8]}


def test_maps_may_go_in_and_come_out(tmp_path):
    graph = OnnxProbe(make_side(tmp_path, MAPS), {}, {})
    assert list(graph.points) == ["dense", "scores"]
    graph.save(graph.build_part(["scores"], {}), tmp_path / "part.onnx")
    assert run(tmp_path / "part.onnx", {"x": {5: 2.0}}) == {"scores": [[0, -2]]}


def test_a_constant_may_be_sparse(tmp_path):
    side = make_side(tmp_path, "g (float[2] x) => (float[2] y) { c = Constant<value_float=0.0>() y = Add(x, c) }")
    model = onnx.load(tmp_path / "whole.onnx")
    values, places = map(onnx.numpy_helper.from_array, (np.float32([5]), np.array([1])))
    sparse = onnx.helper.make_attribute("sparse_value", onnx.helper.make_sparse_tensor(values, places, [2]))
    model.graph.node[0].attribute[0].CopyFrom(sparse)
    onnx.save(model, tmp_path / "whole.onnx")
    graph = OnnxProbe(side, {"x": X["x"]}, {})
    graph.save(graph.build_part(["y"], {}), tmp_path / "part.onnx")
    assert run(tmp_path / "part.onnx", {"x": X["x"]}) == {"y": [1, 6]}
