from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import parser

from orchestrator.analysis.graphs.files import load_graph, save_graph
from orchestrator.analysis.locate.probes.onnx_probe import OnnxProbe
from orchestrator.runtimes.base import Request
from orchestrator.runtimes.onnxruntime.runtime import OnnxRuntime

from models import save_chain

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
LOOP = """
g (float[2] x, bool flag) => (float[2] y) <int64 twice = {2}> {
    a = Neg(x)
    y = Loop(twice, flag, x) <body = b (int64 i, bool on, float[2] sum) => (bool still, float[2] more) {
        still = Identity(on) more = Add(sum, a) }>
}
"""
MAPS = """
g (map(int64, float) x) => (seq(map(int64, float)) y) {
    dense = ai.onnx.ml.DictVectorizer<int64_vocabulary = [3, 5]>(x)
    scores = Neg(dense)
    y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(scores)
}
"""
X = {"x": np.float32([1, 1]), "flag": np.array(True)}


def open_probe(tmp_path, text, inputs, edit=lambda model: None):
    def load(path):
        return OnnxRuntime(Request(str(path), "cpu", 1, OnnxRuntime.Options(), tmp_path))

    edit(model := parser.parse_model(HEADER + text))
    onnx.save(model, path := tmp_path / "whole.onnx")
    side = SimpleNamespace(runtime=load(path), loaded=SimpleNamespace(load_another=load), enter=lambda *_: None)
    return OnnxProbe(side, inputs)


def replay(probe, names, **given):
    return {name: value.tolist() for name, value in probe.replay(names, given)}


@pytest.mark.parametrize(("flag", "points", "y"), [(True, ["a", "b", "p", "y"], [8, 18]), (False, [], [-1, -2])])
def test_the_branch_that_is_taken_stands_in_for_its_if(tmp_path, flag, points, y):
    probe = open_probe(tmp_path, BRANCHES, X | {"flag": np.array(flag)})
    assert list(probe.points) == points
    assert probe.parts.run(probe.parts.build_part(["y"], {}), {})["y"].tolist() == y


def test_nodes_read_the_given_tensor_and_not_the_one_that_is_made(tmp_path):
    a = np.float32([10, 20])
    assert replay(open_probe(tmp_path, BRANCHES, X), ["a", "y"], a=a) == {"a": [2, 3], "y": [200, 800]}
    assert replay(open_probe(tmp_path, LOOP, X), ["a", "y"], a=a) == {"a": [-1, -1], "y": [21, 41]}


def test_an_input_overrides_a_weight(tmp_path):
    assert replay(open_probe(tmp_path, BRANCHES, X | {"w": np.float32([0, 1])}), ["y"]) == {"y": [2, 8]}


def test_an_exported_part_takes_an_input_under_another_name(tmp_path):
    a, path = np.float32([1, 2]), tmp_path / "part.onnx"
    exported = open_probe(tmp_path, LOOP, X).export(path, "y", a, X | {"a": a}, {"a": "a.reference"})
    assert sorted(exported.inputs) == ["a", "flag", "x"]
    onnx.checker.check_model(path, full_check=True)
    assert onnxruntime.InferenceSession(path).run(None, X | {"a.reference": a})[0].tolist() == [3, 5]


def test_maps_may_go_in_and_come_out(tmp_path):
    probe = open_probe(tmp_path, MAPS, {"x": {5: np.float32(2)}})
    assert list(probe.points) == ["dense", "scores"]
    assert replay(probe, ["scores"]) == {"scores": [[0, -2]]}


def test_a_constant_may_be_sparse(tmp_path):
    def make_sparse(model):
        values, places = map(onnx.numpy_helper.from_array, (np.float32([5]), np.array([1])))
        sparse = onnx.helper.make_attribute("sparse_value", onnx.helper.make_sparse_tensor(values, places, [2]))
        model.graph.node[0].attribute[0].CopyFrom(sparse)

    text = "g (float[2] x) => (float[2] y) { c = Constant<value_float=0.0>() y = Add(x, c) }"
    assert replay(open_probe(tmp_path, text, {"x": X["x"]}, make_sparse), ["y"]) == {"y": [1, 6]}


@pytest.mark.parametrize("beside", [False, True])
@pytest.mark.parametrize("was_beside", [False, True])
def test_weights_stay_on_disk_and_come_through_whole(tmp_path, was_beside, beside):
    path = save_chain(tmp_path / "in/m.onnx", save_as_external_data=was_beside, location="weights")
    model = load_graph(tmp_path / "in/m.onnx")
    assert {type(x.const_value).__name__ for x in model.graph.initializers.values()} == {"ExternalTensor"}
    assert len(save_graph(model, tmp_path / "copy.onnx", weights_beside=beside)) == 1 + beside
    copy, original = (onnx.load(each).graph.initializer for each in (tmp_path / "copy.onnx", path))
    assert [(x.name, x.raw_data) for x in copy] == [(x.name, x.raw_data) for x in original]
