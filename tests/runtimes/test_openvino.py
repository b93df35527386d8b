import numpy as np

from models import SAMPLE, save_chain, save_onnx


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
