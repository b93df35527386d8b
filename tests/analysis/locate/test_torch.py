import sys

import numpy as np
import onnx
import pytest

from locating import CLOSE, locate
from project import ROOT, bert_file

pytestmark = pytest.mark.heavy
MINILM = "hf://sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
NETS = """
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm, self.act = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
            self.norm.running_var.uniform_(0.1, 3)
            self.gain = 1.0

        def forward(self, x):
            y = self.norm(self.conv(x))
            y[:, :2] *= self.gain
            y += x
            return self.act(y)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.Sequential(Block(), Block(), Block())
            self.encoder = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, layer_norm_eps=1e-12)
            self.head = nn.Linear(16, 5)

        def forward(self, x):
            return self.head(self.encoder(self.blocks(x).flatten(2)))

    @torch.no_grad()
    def net(fault=""):
        torch.manual_seed(0)
        exec(fault, {"net": (net := Net().eval()), "nn": nn})
        return net
"""
IMAGES = {"x": {"random": "normal", "shape": [2, 4, 4, 4], "dtype": "float32"}}
SOURCE = {"model": "nets.py:net", "runtime": "torch", "options": {}}
FAULTS = {
    "net.blocks[1].conv.weight[0, 1, 2, 2] += 0.1": "blocks.1.conv",
    "net.blocks[0].act = nn.Identity()": "blocks.0.act",
    "net.blocks[2].gain = 1.5": "blocks.2",
    "net.encoder.linear1.weight.neg_()": "encoder.linear1",
    "net.encoder.norm1.eps = 1e-4": "encoder.norm1",
    "net.head.bias.add_(5)": "head",
    "": None,
}


@pytest.fixture
def build(project):
    project.write("nets.py", NETS)
    exec((project / "nets.py").read_text(), found := {})
    return found["net"]


def example():
    import torch

    return (torch.ones(IMAGES["x"]["shape"]),)


def assert_named(culprit, module):
    if module is None:
        assert culprit is None
    else:
        assert culprit["certain"]
        assert culprit["module"] in (module, module.rpartition(".")[0] or module)


@pytest.mark.parametrize("fault", FAULTS)
def test_two_modules(project, build, fault):
    port = {**SOURCE, "options": {"args": {"fault": fault}}}
    assert_named(locate(project, **port, reference=SOURCE, inputs=IMAGES)["culprit"], FAULTS[fault])


@pytest.mark.parametrize("fault", FAULTS)
def test_an_export_with_its_norms_folded(project, build, fault):
    import torch

    torch.onnx.export(build(fault), example(), project / "m.onnx", input_names=["x"], verbose=False)
    found = locate(project, model="m.onnx", reference=SOURCE, inputs=IMAGES, compare={**CLOSE, "atol": 1e-3})
    assert_named(found["culprit"], FAULTS[fault])
    assert found["passed"] == (not fault or "eps" in fault)


def test_a_module_against_an_export_names_the_modules_weight(project, build):
    import torch

    torch.onnx.export(build(), example(), project / "m.onnx", input_names=["x"], verbose=False)
    port = {**SOURCE, "options": {"args": {"fault": "net.encoder.linear2.weight[3, 7] += 1"}}}
    reference = {"model": "m.onnx", "runtime": "onnxruntime", "options": {}}
    culprit = locate(project, **port, reference=reference, inputs=IMAGES)["culprit"]
    assert culprit["module"] == "encoder.linear2"
    assert culprit["weights"] == [{"name": "encoder.linear2.weight", "differing": 1, "of": 512, "first": [3, 7]}]


@pytest.mark.parametrize("suffix", [".pt2", ".pt"])
def test_a_saved_program_is_named_by_its_weights(project, build, suffix):
    import torch

    if suffix == ".pt2":
        torch.export.save(torch.export.export(build(), example()), project / "m.pt2")
    else:
        torch.jit.trace(build(), example(), check_trace=False).save(project / "m.pt")
    port = {**SOURCE, "options": {"args": {"fault": next(iter(FAULTS))}}}
    culprit = locate(project, **port, reference={"model": f"m{suffix}", "options": {}}, inputs=IMAGES)["culprit"]
    assert (culprit["module"], culprit["certain"]) == ("blocks.1.conv", True)


def test_a_module_at_a_far_end(project, build):
    port = {**SOURCE, "options": {"args": {"fault": next(iter(FAULTS))}}, "environment": {"python": sys.executable}}
    culprit = locate(project, **port, reference={**SOURCE, "environment": None}, inputs=IMAGES)["culprit"]
    assert (culprit["module"], culprit["weights"][0]["first"]) == ("blocks.1.conv", [0, 1, 2, 2])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_another_precision_is_not_blamed(project, build, dtype):
    port, check = {**SOURCE, "options": {"dtype": dtype}}, {"mode": "snr", "min_db": 20}
    assert locate(project, **port, reference=SOURCE, inputs=IMAGES, compare=check)["culprit"] is None


@pytest.mark.parametrize("module", [None, "encoder.layer.2.output.LayerNorm"])
def test_an_epsilon_in_minilm_shows_against_its_checkpoint_on_a_padded_batch(project, module):
    model = onnx.load(bert_file("onnx/model.onnx"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1e-5), "epsilon"))
    for node in (each for each in model.graph.node if module and each.name == "/encoder/layer.2/output/LayerNorm/Add"):
        node.input[1] = "epsilon"
    onnx.save(model, project / "m.onnx")
    data = {"format": "text", "file": str(ROOT / "suites/bert/sentences.tsv"), "column": "sentence", "limit": 4}
    data |= {"tokenizer": str(bert_file("tokenizer.json")), "batch": 4}
    case = {"dataset": data, "unchecked": ["pooler_output"], "compare": {**CLOSE, "atol": 1e-3}}
    found = locate(project, model="m.onnx", reference={"model": MINILM, "runtime": "transformers"}, **case)
    assert (found["passed"], found["culprit"] and found["culprit"]["module"]) == (True, module)
