"""What runtimes do unless they are stopped from it."""

import sys

import numpy as np
import pytest
from PIL import Image

from orchestrator.runtimes.base import Request
from orchestrator.runtimes.registry import RUNTIMES

from models import SAMPLE, save_chain, save_onnx
from tflite_models import save_pixel_reader, save_tflite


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


def test_a_provider_that_runs_nothing_is_not_a_device(project):
    case = {"name": "a", "model": save_chain(project / "m.onnx"), "inputs": SAMPLE, "compare": "range"}
    run = project.run([{**case, "matrix": {"device": ["azure", "cdua", "cpu:1"]}}])
    assert set(run.ends.values()) == {"load"}
    assert "did you mean 'cuda'" in run["a[device=cdua]"]["message"]


def test_openvino_computes_in_float32_unless_asked_and_warns_of_int64(project):
    wide = save_onnx(project / "wide.onnx", "g (int64[1] x) => (int64[1] y) { y = Neg(x) }")
    case = {"model": save_chain(project / "m.onnx"), "inputs": SAMPLE, "reference": {"runtime": "onnx"}}
    cases = [
        {"name": "plain", **case},
        {"name": "unknown", **case, "options": {"NO_SUCH_PROPERTY": 1}},
        {"name": "wide", "model": wide, "inputs": {"x": [2**40]}, "compare": "range"},
        {"name": "small", "model": wide, "inputs": {"x": [2]}, "compare": "range"},
    ]
    run = project.run({"defaults": {"runtime": "openvino"}, "cases": cases}, "-j", 1)
    assert (run.ends["plain"], run["plain"]["used"]["precision"], run.ends["unknown"]) == ("passed", "float32", "load")
    assert ("32 bits" in run["wide"]["warnings"][0], run["small"]["warnings"]) == (True, [])


def test_nothing_phones_home(project):
    project.write("code.py", """
        import os, sys
        def f():
            assert "openvino" in sys.modules
            return [os.environ["ORT_DISABLE_TELEMETRY"] == "1", sys.modules["openvino_telemetry"] is None]
    """)  # fmt: skip
    first = {
        "name": "a",
        "model": save_chain(project / "m.onnx"),
        "runtime": "openvino",
        "inputs": SAMPLE,
        "compare": "range",
    }
    cases = [first, {"name": "b", "model": "code.py:f", "expected": {"y": [True, True]}}]
    assert project.cold().run(cases, "-j", 1, env={"ORT_DISABLE_TELEMETRY": "0"}).code == 0


def test_an_int8_litert_model_compares_with_its_float_twin(project):
    weights = np.array([[1, 2, -1], [0.5, 0, 3]])
    save_tflite(project / "float.tflite", weights)
    model = save_tflite(project / "int8.tflite", weights, quantised=True)
    inputs = {"x": {"random": "uniform", "low": -2, "high": 2, "shape": [16, 3]}}
    (project / "images").mkdir()
    Image.new("RGB", (1, 1), (0, 128, 192)).save(project / "images/a.png")
    pixel = {
        "model": save_pixel_reader(project / "pixel.tflite"),
        "dataset": {"format": "images", "folder": "images", "layout": "NHWC"},
    }
    cases = [
        {
            "name": "real",
            "inputs": inputs,
            "reference": {"model": "float.tflite"},
            "compare": {"mode": "tolerance", "atol": 0.25},
        },
        {
            "name": "raw",
            "inputs": {"x": {"values": [[23, 3, 3]], "dtype": "int8"}},
            "options": {"dequantize": False},
            "expected": {"y": {"values": [[7, 5]], "dtype": "int8"}},
        },
        {
            "name": "delegate",
            "inputs": inputs,
            "device": "npu",
            "options": {"delegate": "libabsent.so"},
            "compare": "range",
        },
        {
            "name": "on-the-cpu",
            "inputs": inputs,
            "options": {"delegate": "libabsent.so"},
            "compare": "range",
            "allow_warnings": "unused-key",
        },
        {"name": "stored", "inputs": {"x": [[1, 0, 0]]}, "expected": {"y": {"values": [[7, 5]], "dtype": "int8"}}},
        {"name": "bytes", **pixel, "expected": {"y": [[[[-1, 0, 0.5]]]]}},
        {
            "name": "normalised",
            **pixel,
            "dataset": {**pixel["dataset"], "mean": 0, "std": 2},
            "feed": {"serving_default_image:0": "image"},
            "expected": {"y": [[[[0, 0.25, 0.375]]]]},
        },
    ]
    run = project.run({"defaults": {"model": model}, "cases": cases})
    assert run.ends == {**dict.fromkeys(run.ends, "passed"), "delegate": "load", "stored": "failed"}
    assert "dequantize: false" in run["stored"]["message"]
    assert (run["real"]["used"]["precision"], run.metrics("real")["max_abs_error"] > 0) == ("int8", True)


def test_torch_takes_hugging_face_outputs_and_no_pickles(project):
    import torch

    torch.save(torch.nn.Linear(1, 1), project / "pickled.pt")
    project.write("code.py", """
        import torch
        from transformers.modeling_outputs import SequenceClassifierOutput
        class Net(torch.nn.Module):
            def forward(self, x, unused=None, **more):
                return SequenceClassifierOutput(logits=x.bfloat16(), hidden_states=(x, x[:1]))
        class Hasty(Net):
            def __init__(self):
                super().__init__()
                torch.backends.mkldnn.matmul.fp32_precision = "bf16"
                torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.conv.fp32_precision = "tf32"
            def forward(self, x):
                for each in (torch.backends.mkldnn.matmul, torch.backends.cuda.matmul, torch.backends.cudnn.conv):
                    assert each.fp32_precision == "ieee"
                return super().forward(x)
    """)  # fmt: skip
    expected = {"logits": {"values": [1, 2], "dtype": "bfloat16"}, "hidden_states": [[1, 2], [1]]}
    cases = [{"name": "hf", "model": "code.py:Net"}, {"name": "pickled", "model": "pickled.pt"}]
    cases.append({"name": "full-precision", "model": "code.py:Hasty"})
    run = project.run(
        {"defaults": {"runtime": "torch", "inputs": {"x": [1.0, 2.0]}, "expected": expected}, "cases": cases}, "-j", 1
    )
    assert run.ends == {"hf": "passed", "pickled": "load", "full-precision": "passed"}


def test_an_exported_program_is_called_as_it_was_traced(project):
    import torch

    class Net(torch.nn.Module):
        def forward(self, parts, times, *, plusThis):
            return parts[0] * times + parts[1] + plusThis

    example = [torch.ones(1), torch.ones(1)], 3
    torch.export.save(torch.export.export(Net(), example, {"plusThis": torch.ones(1)}), project / "m.pt2")
    for name, module in (("training", torch.nn.Dropout(0.5)), ("eval", torch.nn.Dropout(0.5).eval())):
        torch.export.save(torch.export.export(module, (torch.ones(8),)), project / f"{name}.pt2")
    dropout = {"name": "d", "matrix": {"model": ["training.pt2", "eval.pt2"]}, "inputs": {"input": [1] * 8}}
    case = {
        "name": "a",
        "model": "m.pt2",
        "inputs": {"parts": [[1], [10]], "plusThis": [100]},
        "expected": {"y": [113]},
    }
    run = project.run([case, {**dropout, "compare": "range"}], "--strict", "-j", 1)
    assert list(run.ends.values()) == ["passed", "failed", "passed"]
    assert "[training-mode]" in run["d[model=training.pt2]"]["warnings"][0]


def test_a_commands_raw_outputs_take_after_the_other_side(project):
    copy = [
        sys.executable,
        "-c",
        "import shutil, sys; shutil.copytree(*sys.argv[1:], dirs_exist_ok=True)",
        "{inputs}",
        "{outputs}",
    ]
    x = {"a/b": {"values": [[1, 2]], "dtype": "float16"}}
    stated = {"a/b": {"dtype": "float16", "shape": [1, -1]}}
    cases = [
        {"name": "from-expected", "options": {"argv": copy, "format": "bin"}, "expected": x},
        {
            "name": "stated",
            "options": {"argv": copy, "format": "bin", "outputs": stated},
            "compare": {"mode": "range", "min": 1},
        },
        {"name": "unknown", "options": {"argv": copy, "format": "bin"}, "compare": "range"},
        {"name": "no-program", "options": {"argv": ["./absent"]}, "expected": x},
    ]
    run = project.run({"defaults": {"runtime": "command", "inputs": x}, "cases": cases})
    assert list(run.ends.values()) == ["passed", "passed", "data", "unavailable"]


def test_openvino_runs_compressed_weights_as_they_are_deployed(project):
    import openvino as ov

    rng, size = np.random.default_rng(0), "DYNAMIC_QUANTIZATION_GROUP_SIZE"
    weights = {"w": rng.integers(0, 255, (128, 64), "u1"), "s": np.full(64, 0.1, "f4"), "z": np.full(64, 128, "u1")}
    graph = "g (float[4,128] x) => (float[4,64] y) { d = DequantizeLinear<axis=1>(w, s, z) y = MatMul(x, d) }"
    core, x = ov.Core(), rng.normal(size=(4, 128)).astype("f4")
    np.save(project / "x.npy", x)
    model = core.read_model(save_onnx(project / "plain.onnx", graph, weights))
    np.save(project / "plain.npy", core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0])
    model.set_rt_info("64", ["runtime_options", size])
    ov.save_model(model, project / "stated.xml", compress_to_fp16=False)
    np.save(project / "stated.npy", core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)[0])
    cases = [
        {"name": "plain", "model": "plain.onnx", "expected": {"y": "plain.npy"}},
        {"name": "stated", "model": "stated.xml", "expected": {"y": "stated.npy"}},
        {"name": "off", "model": "plain.onnx", "options": {size: 0}, "reference": {"runtime": "onnx"}},
    ]
    defaults = {"runtime": "openvino", "inputs": {"x": "x.npy"}, "compare": {"mode": "tolerance", "atol": 0.01}}
    run = project.run({"defaults": defaults, "cases": cases}, "-j", 1)
    assert run.code == 0, run.stderr
    grouped = "float32, activations quantised in groups of"
    assert [run[name]["used"]["precision"] for name in run.ends] == [f"{grouped} 32", f"{grouped} 64", "float32"]
