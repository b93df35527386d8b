import json

import numpy as np
import onnx
import pytest

from models import save_onnx


def test_init_writes_a_suite_that_passes_with_its_comments_uncommented_too(project):
    graph = """g (int64[batch, n] input_ids, bool[batch, n] mask, string[1] "a: ${b}", float16[n] scale)
        => (int64[batch, n] y, string[1] s, float16[n] z)
        { y = Where(mask, input_ids, input_ids) s = Identity("a: ${b}") z = Neg(scale) }"""
    save_onnx(project / "my models/no.onnx", graph)
    text = project.cli("init", "my models/no.onnx").stdout
    assert "orchestrator run FILE" in text
    assert project.run(text, "--strict").code == 0
    project.write("suite.yaml", text.replace("  # - name", "  - name").replace("  #   ", "    "))
    assert project.cli("record", "suite.yaml").code == 0
    assert list(project.cli("run", "suite.yaml", out="out").ends.values()) == ["passed"] * 5


def run_first_suite(project, *words):
    printed = project.cli("init", *words)
    assert printed.code == 0, printed.stderr
    return printed.stdout, project.run(printed.stdout, "--strict", "-j", 1)


def test_a_suite_that_would_not_run_is_only_shown_as_a_draft(project):
    project.write("code.py", "def f(x): return x.reshape(3, 5)")
    printed = project.cli("init", "code.py:f")
    assert (printed.code, printed.stdout) == (2, "")
    assert "cannot reshape" in printed.stderr and "two-runs-agree" in printed.stderr


def save_network(path, seed=0, gain=1, offset=0):
    graph = """g (float[n, 64] x) => (float[n, 32] y, int64[n, 1] best)
        { a = MatMul(x, first) b = Relu(a) c = MatMul(b, second) y = Add(c, offset) best = ArgMax<axis=1>(y) }"""
    model, random = (
        onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {graph}'),
        np.random.default_rng(seed),
    )
    weights = {"first": random.normal(size=(64, 64)) / 800, "second": gain * random.normal(size=(64, 32)) / 8}
    for name, value in {**weights, "offset": offset}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, "f4"), name))
    onnx.save(model, path)
    return path


def quantise(source, target, how):
    from onnxruntime import quantization
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    class Bytes(quantization.CalibrationDataReader):
        batches = iter([{"x": np.random.default_rng(0).uniform(0, 255, (200, 64)).astype("f4")}])

        def get_next(self):
            return next(self.batches, None)

    if how == "dynamic":
        quantization.quantize_dynamic(source, target)
    elif how == "qdq":
        quantization.quantize_static(source, target, Bytes())
    else:
        quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
        quantiser.process()
        onnx.save(quantiser.model.model, target)


@pytest.mark.grid("qdq")
@pytest.mark.parametrize("how", ["dynamic", "qdq", "nbits"])
def test_a_quantised_graph_passes_and_a_wrong_one_fails(project, how):
    quantise(save_network(project / "float.onnx"), project / "small.onnx", how)
    for words in ((), ("--reference", "float.onnx")):
        suite, run = run_first_suite(project, "small.onnx", *words)
        assert run.code == 0, suite + run.stderr
    quantise(save_network(project / "louder.onnx", gain=1.5), project / "small.onnx", how)
    assert project.run(suite).code == run_first_suite(project, "small.onnx", *words)[1].code == 1


def test_an_offset_that_all_outputs_share_hides_no_wrong_graph(project):
    save_network(project / "float.onnx", offset=10)
    for seed, code in ((0, 0), (1, 1)):
        quantise(save_network(project / "other.onnx", seed, offset=10), project / "small.onnx", "dynamic")
        suite, run = run_first_suite(project, "small.onnx", "--reference", "float.onnx")
        assert run.code == code, suite


def test_a_graph_that_ignores_its_mask_fails(project):
    graph = """g (int64[b, n] input_ids, int64[b, n] attention_mask) => (float[b, 1] y) {{
        kept = {} x = Cast<to=1>(kept) axis = Constant<value_ints=[1]>() y = ReduceSum(x, axis) }}"""
    for name, kept in {"source": "Mul(input_ids, attention_mask)", "deaf": "Identity(input_ids)"}.items():
        save_onnx(project / f"{name}.onnx", graph.format(kept))
    assert run_first_suite(project, "source.onnx")[1].code == 0
    assert run_first_suite(project, "deaf.onnx", "--reference", "source.onnx")[1].code == 1


def test_an_int8_graph_that_sees_its_images_upside_down_fails(project):
    graph = """<ir_version: 10, opset_import: ["": 21]> g (float[n, 3, 8, 8] x) => (float[n, 500] y)
        { flat = Flatten(x) y = MatMul(flat, weights) }"""
    random = np.random.default_rng(0)
    weights = random.normal(size=(3, 1, 8, 500)) + 0.1 * random.normal(size=(3, 8, 8, 500))  # Rows hardly matter.
    for name, values in {"right": weights, "flipped": weights[:, ::-1]}.items():
        model = onnx.parser.parse_model(graph)
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values.reshape(-1, 500)), "weights"))
        onnx.save(model, project / f"{name}.onnx")
        quantise(project / f"{name}.onnx", project / "small.onnx", "dynamic")
        suite, run = run_first_suite(project, "small.onnx", "--reference", "right.onnx")
        assert run.code == (name == "flipped") and "format: made_up" in suite, suite
    assert "against a source that sees images upside down" in suite


def test_weights_that_openvino_saved_in_float16_pass_and_others_fail(project):
    import openvino

    save_network(project / "float.onnx", gain=10_000)
    for gain, code in ((10_000, 0), (11_000, 1)):
        openvino.save_model(openvino.Core().read_model(save_network(project / "a.onnx", gain=gain)), project / "a.xml")
        suite, run = run_first_suite(project, "a.xml", "--reference", "float.onnx")
        assert run.code == code, suite


def save_checkpoint(folder, kind, seed=0):
    import torch
    import transformers

    small = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    convolutions = {"conv_dim": (8, 8), "conv_stride": (50, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 4}
    config, processor = {
        "ViTForImageClassification": ({**small, "image_size": 32, "patch_size": 8}, {"size": 32}),
        "ResNetForImageClassification": ({"hidden_sizes": [8], "depths": [1], "embedding_size": 8}, {"size": 32}),
        "Wav2Vec2ForCTC": ({**small, **convolutions}, {"sampling_rate": 8000}),
        "BertModel": ({**small, "vocab_size": 20}, None),
    }[kind]
    torch.manual_seed(seed)
    kind = getattr(transformers, kind)
    model = kind(kind.config_class(**config)).eval()
    model.save_pretrained(folder)
    if processor:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return model


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("kind", "has_processor"),
    [("ViTForImageClassification", False), ("Wav2Vec2ForCTC", True), ("BertModel", False)],
)
def test_a_checkpoint_passes_alone_and_fails_against_another(project, kind, has_processor):
    for name, seed in (("net", 0), ("other", 1)):
        save_checkpoint(project / name, kind, seed)
        if not has_processor:
            (project / name / "preprocessor_config.json").unlink(missing_ok=True)
    for words, code in ((["net"], 0), (["other", "--reference", "net"], 1)):
        suite, run = run_first_suite(project, *words)
        assert (run.code, "processor: net" in suite) == (code, has_processor), suite + run.stderr


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore")  # The exporter has many.
def test_an_export_gets_the_processor_beside_it_or_its_sources(project):
    import torch

    class ChannelsLast(torch.nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = inner

        def forward(self, image):
            return self.inner(image.permute(0, 3, 1, 2)).logits

    model = ChannelsLast(save_checkpoint(project / "net", "ResNetForImageClassification")).eval()
    (project / "net/onnx").mkdir()
    for file, shape in (("net/onnx/m.onnx", (2, 32, 32, 3)), ("m.onnx", (1, 32, 32, 3)), ("big.onnx", (1, 40, 40, 3))):
        torch.onnx.export(model, (torch.ones(shape),), project / file, input_names=["image"], dynamo=False)
    for words in (["net/onnx/m.onnx"], ["m.onnx", "--reference", "net"], ["big.onnx", "--reference", "net"]):
        suite, run = run_first_suite(project, *words)
        assert (run.code, "processor: net" in suite) == (0, words[0] != "big.onnx"), suite + run.stderr


@pytest.mark.parametrize(("choice", "code"), [("ArgMax", 0), ("ArgMin", 1)])
def test_class_ids_beside_noisy_scores_are_still_checked(project, choice, code):
    from onnxruntime.quantization import quantize_dynamic

    weights = onnx.numpy_helper.from_array(np.random.default_rng(0).normal(size=(64, 10)).astype("f4"), "w")
    for name, operator in (("source", "ArgMax"), ("exported", choice)):
        model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
            g (float[8,64] x) => (float[8,10] scores, int64[8] label) {{
                scores = MatMul(x, w)  label = {operator}<axis = 1, keepdims = 0>(scores) }}""")
        model.graph.initializer.append(weights)
        onnx.save(model, project / f"{name}.onnx")
    quantize_dynamic(project / "exported.onnx", project / "int8.onnx")
    assert project.run(project.cli("init", "int8.onnx", "--reference", "source.onnx").stdout).code == code


def run_quantised_pair(project, outputs, right, exported):
    """Both graphs start with `scores`. Return the first suite's run."""
    from onnxruntime.quantization import quantize_dynamic

    weights = onnx.numpy_helper.from_array(np.random.default_rng(0).normal(size=(64, 10)).astype("f4"), "w")
    for name, steps in (("source", right), ("exported", exported)):
        model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": 17]>
            g (float[n,400,64] x) => (float[n,400,10] scores, {outputs}) {{ scores = MatMul(x, w)  {steps} }}""")
        model.graph.initializer.append(weights)
        onnx.save(model, project / f"{name}.onnx")
    quantize_dynamic(project / "exported.onnx", project / "int8.onnx")
    return project.run(project.cli("init", "int8.onnx", "--reference", "source.onnx").stdout)


@pytest.mark.parametrize(("highest", "code"), [(9, 0), (8, 1)])
def test_only_noise_in_the_scores_excuses_other_class_ids(project, highest, code):
    steps = "best = ArgMax<axis = 2, keepdims = 0>(scores)  top = Constant<value_int = {}>()  label = Min(best, top)"
    run = run_quantised_pair(project, "int64[n,400] label", steps.format(9), steps.format(highest))
    assert run.code == code, run.stderr


def test_the_sweep_checks_whole_numbers_that_follow_no_scores(project):
    right = "sizes = Shape(x)"
    frozen = "sizes = Constant<value_ints = [8, 400, 64]>()"
    assert run_quantised_pair(project, "int64[3] sizes", right, right).code == 0
    ends = run_quantised_pair(project, "int64[3] sizes", right, frozen).ends
    assert ends == {"matches-its-source": "passed", "matches-in-other-shapes": "failed"}


@pytest.mark.parametrize(("end", "status"), [(1000, "passed"), (8, "failed")])
def test_the_sweep_checks_the_shape_of_class_ids(project, end, status):
    steps = """best = ArgMax<axis = 2, keepdims = 0>(scores)  twice = Concat<axis = 0>(best, best)
        start = Constant<value_ints = [0]>()  end = Constant<value_ints = [{}]>()  label = Slice(twice, start, end)"""
    right = steps.format(1000).replace("twice, start", "best, start")
    run = run_quantised_pair(project, "int64[m,400] label", right, right if end > 8 else steps.format(end))
    assert run.ends == {"matches-its-source": "passed", "matches-in-other-shapes": status}, run.stderr


def test_quantised_scores_get_a_limit_on_their_noise(project):
    steps = """scale = Constant<value_float = 0.2>()  zero = Constant<value = int8 {0}>()
        y = QuantizeLinear(scores, scale, zero)"""
    run = run_quantised_pair(project, "int8[n,400,10] y", steps, steps)
    assert run.code == 0 and {check["mode"] for check in run["matches-its-source"]["checks"]} == {"snr"}


def test_the_sweep_checks_the_values_of_class_ids(project):
    right = "label = ArgMax<axis = 2, keepdims = 0>(scores)"
    shifted = """best = ArgMax<axis = 2, keepdims = 0>(scores)  rows = Shape<end = 1>(x)
        usual = Constant<value_ints = [8]>()  shift = Sub(usual, rows)  label = Add(best, shift)"""
    ends = run_quantised_pair(project, "int64[n,400] label", right, shifted).ends
    assert ends == {"matches-its-source": "passed", "matches-in-other-shapes": "failed"}
