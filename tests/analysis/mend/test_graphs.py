"""What `mend` makes of each form of graph."""

import re

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import QuantFormat

from decoders import save_decoder, save_tokenizer, spell
from lossy import PLANTED, SAMPLES, WIDTH, lossy_case, mend, save_source, shrink
from models import save_onnx

SIDES = {"name": "a", "model": "small.onnx", "reference": {"model": "source.onnx"}}


def list_operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


@pytest.mark.parametrize("form", PLANTED)
def test_only_the_planted_layers_go_back_to_float_and_the_list_does_as_much(project, form):
    case = lossy_case(project, form)
    before = [(project / name).read_bytes() for name in ("small.onnx", "source.onnx")]
    done, found = mend(project, case)
    assert (found["mended"], found["confirmed"]) == (True, True)
    assert sorted({int(unit["tensor"][1]) for unit in found["kept"]}) == PLANTED[form][0]
    assert len(found["kept"]) == (3 if form == "float16" else len(PLANTED[form][0]))
    assert found["low_precision"]["model"] == {"arithmetic": 1, "products": 6, "of": 6}
    left = {"static": 6, "dynamic": 4, "four_bits": 5, "float16": 6}[form]
    assert found["low_precision"]["mended"] == {"arithmetic": pytest.approx(left / 6), "products": left, "of": 6}
    assert min(found["latency"].values()) > 0
    assert before == [(project / name).read_bytes() for name in ("small.onnx", "source.onnx")]

    graph = onnx.load(done.folder / "mended.onnx").graph
    read = {name for node in graph.node for name in node.input} | {"y"}
    assert all(read.intersection(node.output) for node in graph.node) and read >= {x.name for x in graph.initializer}
    assert list_operators(done.folder / "mended.onnx").count("Cast") == 4 * (form in ("float16", "dynamic"))

    assert all(name in done.stdout for name in found["exclude"])
    settings = {"extra_options": found["extra_options"]} if found["extra_options"] else {}
    shrink(form, project / "source.onnx", project / "again.onnx", found["exclude"], **settings)
    assert (project / "again.onnx").stat().st_size < 1.1 * found["bytes"]["mended"]
    assert project.run([{**case, "model": "again.onnx"}]).ends == {"a": "passed"}


def test_a_relu_that_the_quantiser_dropped_comes_back_with_its_reader(project):
    weights = np.random.default_rng(0).normal(0, 0.15, (3, 8, 8, 3, 3)).astype("f4")
    weights[1, 0] *= 100
    weights[2, :, 0] = 0
    body = " ".join(
        f"c{i} = Conv<pads = [1, 1, 1, 1]>({x}, w{i}) r{i} = Relu(c{i})" for i, x in enumerate(["x", "r0", "r1"])
    )
    graph = f"g (float[n, 8, 6, 6] x) => (float[n, 8, 6, 6] y) {{ {body} y = Neg(r2) }}"
    source = save_onnx(project / "source.onnx", graph, {f"w{i}": each for i, each in enumerate(weights)})
    assert "Relu" not in list_operators(shrink("static", source, project / "small.onnx", shape=(64, 8, 6, 6)))
    data = {**SAMPLES, "inputs": {"x": {"random": "normal", "shape": [32, 8, 6, 6]}}}
    done, found = mend(project, {**SIDES, "dataset": data, "compare": {"mode": "snr", "min_db": 22}})
    assert [(x["node"], x["scope"], x["bytes"]) for x in found["kept"]] == [("/block/c2/Conv", "activations", 0)]
    assert list_operators(done.folder / "mended.onnx").count("Relu") == 1


def test_a_gemm_is_listed_under_the_name_that_the_quantiser_gives_it_too(project):
    model = onnx.load(save_source(project / "source.onnx", "dynamic"))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(WIDTH, "f4"), "bias"))
    for node in (each for each in model.graph.node if each.op_type == "MatMul"):
        node.op_type, node.name = "Gemm", f"dense{node.output[0][1]}"
        node.input.append("bias")
    onnx.save(model, project / "source.onnx")
    shrink("dynamic", project / "source.onnx", project / "small.onnx")
    case = {**SIDES, "dataset": SAMPLES, "compare": {"mode": "snr", "min_db": 22}}
    found = mend(project, case)[1]
    assert sorted(unit["node"] for unit in found["kept"]) == ["dense1", "dense4"]
    shrink("dynamic", project / "source.onnx", project / "small.onnx", found["exclude"])
    assert project.run([case]).ends == {"a": "passed"}


def test_the_source_may_have_an_older_opset_and_both_their_weights_beside_them(project):
    case = lossy_case(project, "dynamic")
    save_source(project / "source.onnx", "dynamic", opsets='"": 11')
    for name in ("source.onnx", "small.onnx"):
        onnx.save(onnx.load(project / name), project / name, save_as_external_data=True, location=f"{name}.weights")
    for _ in range(2):  # The second run replaces both files.
        done, found = mend(project, case)
        assert (len(found["kept"]), (done.folder / "mended.onnx.data").exists()) == (2, True)


def test_a_layer_is_mended_in_both_branches_of_an_if(project):
    model = onnx.load(save_source(project / "source.onnx", "dynamic"))
    graph, made = model.graph, onnx.helper.make_tensor_value_info("inner", onnx.TensorProto.FLOAT, None)
    graph.node[-1].output[0] = "inner"
    branches = {key: onnx.helper.make_graph(graph.node, key, [], [made]) for key in ("then_branch", "else_branch")}
    del graph.node[:]
    graph.node.append(onnx.helper.make_node("If", ["flag"], ["y"], **branches))
    graph.input.append(onnx.helper.make_tensor_value_info("flag", onnx.TensorProto.BOOL, []))
    onnx.save(model, project / "source.onnx")
    shrink("dynamic", project / "source.onnx", project / "small.onnx", extra_options={"EnableSubgraph": True})
    inputs = {"x": SAMPLES["inputs"]["x"], "flag": True}
    case = {**SIDES, "inputs": inputs, "compare": {"mode": "snr", "min_db": 22}}
    assert sorted(unit["tensor"] for unit in mend(project, case)[1]["kept"]) == ["p1", "p4"]
    other_branch = {**case, "model": "cure/mended.onnx", "inputs": inputs | {"flag": False}}
    assert project.run([other_branch]).ends == {"a": "passed"}


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_float16_model_that_only_a_doubt_fails_is_mended_for_its_device(project, runtime):
    case = lossy_case(project, "float16", options={}, runtime=runtime)
    assert "float16-widened" in project.run([case])["a"]["message"]
    assert sorted(unit["tensor"] for unit in mend(project, case)[1]["kept"]) == ["m3", "r3", "s3"]


def test_a_float16_model_keeps_its_float16_inputs_and_outputs(project):
    case = lossy_case(project, "float16", feed={"x": {"dtype": "float16"}})
    shrink("float16", project / "source.onnx", project / "small.onnx", keep_io_types=False)
    done, found = mend(project, {**case, "reference": {**case["reference"], "feed": {}}})
    mended, small = (onnx.load(each).graph for each in (done.folder / "mended.onnx", project / "small.onnx"))
    assert (len(found["kept"]), mended.input, mended.output) == (3, small.input, small.output)


def test_a_decoder_is_mended_by_its_answers(project):
    save_decoder(project / "source.onnx")
    shrink("dynamic", project / "source.onnx", project / "small.onnx")
    model = onnx.load(project / "small.onnx")
    next(each for each in model.graph.initializer if each.name == "head_scale").float_data[0] *= 1.5
    onnx.save(model, project / "small.onnx")
    project.write("prompts.tsv", "\n".join(["prompt", *(spell([i, 23 - i, 7][: 1 + i % 3]) for i in range(20))]))
    data = {"format": "text", "file": "prompts.tsv", "column": "prompt", "batch": 2}
    data["tokenizer"] = save_tokenizer(project / "tokenizer.json", end=0)
    case = {**SIDES, "dataset": data, "generate": {"max_new_tokens": 4}, "compare": {"mode": "kl", "max_mean": 0.005}}
    found = mend(project, case)[1]
    assert ([unit["tensor"] for unit in found["kept"]], found["confirmed"]) == (["logits"], True)


def test_both_branches_are_mended_when_the_batches_take_both(project):
    def branch(p):
        nodes = f"{p}0 = MatMul(x, {p}_bad) {p}1 = Tanh({p}0) {p}2 = MatMul({p}1, {p}_good)"
        return f"{p} () => (float[n, 16] {p}2) {{ {nodes} }}"

    graph = f"""g (float[n, 16] x) => (float[n, 16] y) {{ sum = ReduceSum<keepdims = 0>(x) flag = Less(sum, zero)
        y = If(flag) <then_branch = {branch("t")}, else_branch = {branch("e")}> }}"""
    weights = np.random.default_rng(0).normal(0, 0.25, (4, 16, 16)).astype("f4")
    weights[:2, 0, 0] = 60
    named = dict(zip(["t_bad", "e_bad", "t_good", "e_good"], weights, strict=True))
    save_onnx(project / "source.onnx", graph, named | {"zero": np.float32(0)})
    shrink("dynamic", project / "source.onnx", project / "small.onnx", extra_options={"EnableSubgraph": True})
    data = {**SAMPLES, "inputs": {"x": {"random": "normal", "shape": [96, 16]}}}
    found = mend(project, {**SIDES, "dataset": data, "compare": {"mode": "snr", "min_db": 28}})[1]
    assert sorted(unit["tensor"] for unit in found["kept"]) == ["e0", "t0"]


def test_a_node_with_several_outputs_is_one_unit(project):
    graph = """g (float[5, n, 16] x) => (float[5, 1, n, 16] y, float[1, n, 16] last) {
        a = MatMul(x, w) y, last = LSTM<hidden_size = 16>(a, inner, state) }"""
    inner, state = np.random.default_rng(0).normal(0, 0.25, (2, 1, 64, 16)).astype("f4")
    weight = inner[0, :16].copy()
    weight[0, 0] = 200
    save_onnx(project / "source.onnx", graph, {"w": weight, "inner": inner, "state": state})
    shrink("dynamic", project / "source.onnx", project / "small.onnx")
    case = {
        **SIDES,
        "inputs": {"x": {"random": "normal", "shape": [5, 8, 16]}},
        "compare": {"mode": "snr", "min_db": 14},
    }
    found = mend(project, case)[1]
    assert (found["units"], found["low_precision"]["mended"]) == (2, {"arithmetic": 8 / 9, "products": 1, "of": 2})


def test_a_graph_that_kept_few_names_is_not_called_spread(project):
    case = lossy_case(project, "static")
    shrink("static", project / "source.onnx", project / "small.onnx", quant_format=QuantFormat.QOperator)
    model = onnx.load(project / "small.onnx")
    for node in model.graph.node:
        node.input[:], node.output[:] = (
            [re.sub(r"^([ap]\d)$", r"\1_", x) for x in each] for each in (node.input, node.output)
        )
    onnx.save(model, project / "small.onnx")
    done, _ = mend(project, case)
    assert (done.code, "so few tensors' names" in done.stdout) == (1, True)
