"""ONNX Runtime's providers and both runtimes' libraries. The heavy tests install real ones."""

import os
import subprocess
import sys

import numpy as np
import pytest

from orchestrator.common.errors import StaleWorkerError, UsageError
from orchestrator.runtimes import tf32
from orchestrator.runtimes.base import Request
from orchestrator.runtimes.onnxruntime import providers
from orchestrator.runtimes.onnxruntime.providers import read_layer_times
from orchestrator.runtimes.onnxruntime.runtime import OnnxRuntime
from orchestrator.runtimes.options import OnnxRuntimeOptions

from models import SAMPLE, save_chain, save_onnx


def installed(package, folder):
    argv = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(folder), package]
    subprocess.run(argv, check=True)
    return folder


@pytest.mark.heavy
def test_a_real_provider(project):
    site = installed("onnxruntime-openvino==1.24.1", project / "site")
    save_chain(project / "m.onnx")
    split = "g (float[4,16] x) => (float[4,16] y) { a = Softsign(x) y = ai.onnx.ml.Binarizer(a) }"
    save_onnx(project / "split.onnx", split, opsets='"": 21, "ai.onnx.ml": 3')
    convert = (
        "import onnxruntime as ort; settings = ort.SessionOptions(); settings.optimized_model_filepath = 'm.ort'; "
        "settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL; "
        "ort.InferenceSession('m.onnx', settings, ['CPUExecutionProvider'])"
    )
    subprocess.run([sys.executable, "-c", convert], check=True, env={**os.environ, "PYTHONPATH": str(site)})
    cases = [
        {"name": "plain"},
        {"name": "valid-option", "options": {"provider_options": {"device_type": "CPU", "num_of_threads": 1}}},
        {"name": "misspelt-option", "options": {"provider_options": {"device_tpye": "CPU"}}},
        {"name": "ort-file", "model": "m.ort"},
        {"name": "split", "model": "split.onnx"},
        {"name": "timed", "benchmark": {"iterations": 3, "requests": 2, "counters": "average"}},
    ]
    defaults = {"model": "m.onnx", "device": "openvino", "if_unavailable": "skip", "inputs": SAMPLE}
    defaults |= {"reference": {"device": "cpu"}, "compare": {"mode": "tolerance", "atol": 0.05}}
    run = project.run({"defaults": defaults, "cases": cases}, env={"PYTHONPATH": str(site)})
    assert run.ends == {**dict.fromkeys(run.ends, "passed"), "misspelt-option": "load"}, run.stderr
    assert run["ort-file"]["used"]["device"] == "openvino:0"
    assert "1 of 2 nodes run on the CPU: Binarizer" in run["split"]["warnings"][0]


@pytest.mark.heavy
def test_real_libraries(project):
    for package in ("onnxruntime-extensions", "onnxruntime-qnn"):
        installed(package, project / "site")
    (operators,) = (project / "site/onnxruntime_extensions").glob("*.so")
    simulator = {"backend_path": str(project / "site/onnxruntime_qnn/libQnnHtp.so")}
    qnn = {"provider_library": "site/onnxruntime_qnn/libonnxruntime_providers_qnn.so", "provider_options": simulator}
    graph = "g (string[1] x) => (string[1] y) { y = ai.onnx.contrib.StringUpper(x) }"
    upper = {"model": save_onnx(project / "upper.onnx", graph, opsets='"": 21, "ai.onnx.contrib": 1')}
    upper |= {"inputs": {"x": ["a"]}, "expected": {"y": ["A"]}}
    relu = save_onnx(project / "m.onnx", "g (float[4,16] x) => (float[4,16] y) { y = Relu(x) }")
    plugged = {"model": relu, "inputs": SAMPLE, "options": qnn, "reference": {"device": "cpu"}}
    cases = [
        {"name": "registered", **upper, "options": {"custom_ops": str(operators.relative_to(project.root))}},
        {"name": "unregistered", **upper},
        {"name": "no-such-device", **plugged, "device": "cuda"},
        {"name": "simulated", **plugged, "device": "qnn", "compare": {"mode": "tolerance", "atol": 0.01}},
    ]
    run = project.run(cases, "-j", 1)
    assert list(run.ends.values()) == ["passed", "load", "load", "passed"], run.stderr
    sides = [run["simulated"][side] for side in ("used", "reference_used")]
    assert [(each["device"], each["precision"]) for each in sides] == [("qnn:0", "float16"), ("cpu", "the model's own")]


def test_libraries_that_are_absent_and_weights_that_are_links(project):
    save_chain(project / "blobs/m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for name in ("m.onnx", "m.data"):
        (project / name).symlink_to(f"blobs/{name}")
    broken = [
        {"name": "custom_ops", "options": {"custom_ops": ["lib/absent.so"]}},
        {"name": "provider_library", "device": "npu", "options": {"provider_library": "blobs/m.data"}},
        {"name": "extensions", "runtime": "openvino", "options": {"extensions": "blobs/m.data"}},
    ]
    linked = {"name": "linked", "matrix": {"runtime": ["onnx", "openvino", "onnxruntime"]}}
    defaults = {"model": "m.onnx", "inputs": SAMPLE, "compare": "range", "if_unavailable": "skip"}
    run = project.run({"defaults": defaults, "cases": [*broken, linked]}, "-j", 1)
    assert list(run.ends.values()) == ["load"] * 3 + ["passed"] * 3, run.stderr


def test_a_branch_is_not_timed_twice(tmp_path):
    body = "branch () => (float[300,300] o) { p = MatMul(x, x) o = MatMul(p, p) }"
    graph = (
        f"g (float[300,300] x, bool c) => (float[300,300] y) {{ y = If<then_branch={body}, else_branch={body}>(c) }}"
    )
    runtime = OnnxRuntime(Request(save_onnx(tmp_path / "m.onnx", graph), "cpu", 1, OnnxRuntimeOptions(), tmp_path))
    events = runtime._collect_events({"x": np.eye(300, dtype="f4"), "c": np.array(True)}, 1)
    (layers,) = read_layer_times(events)
    whole = next(event["dur"] for event in events if event.get("args", {}).get("op_name") == "If")
    assert sorted(layer.node_type for layer in layers) == ["If", "MatMul", "MatMul"]
    assert sum(layer.real_ms for layer in layers) == pytest.approx(whole / 1000)


@pytest.mark.parametrize(
    ("provider", "settings", "precisions"),
    [
        ("CPU", {"use_tf32": "1", "trt_fp16_enable": "True"}, []),
        ("CUDA", {"use_tf32": "1", "trt_fp16_enable": "True"}, ["tf32"]),
        ("Tensorrt", {"trt_bf16_enable": "True", "trt_fp16_enable": "False"}, ["bfloat16"]),
        ("QNN", {}, ["float16"]),
        ("QNN", {"enable_htp_fp16_precision": "0"}, []),
        ("QNN", {"backend_path": "lib/libQnnCpu.so"}, []),
    ],
)
def test_precision_goes_by_the_provider(provider, settings, precisions):
    assert providers.list_shortcuts((f"{provider}ExecutionProvider", settings)) == precisions


def test_tensorrt_that_leaves_nodes_to_cuda_gets_a_warning():
    placed = [(providers.TENSORRT, "Relu"), (providers.CUDA, "Conv"), (providers.CUDA, "Conv")]
    assert [each.text for each in providers.describe_fallbacks(providers.TENSORRT, placed)] == [
        "2 of 3 nodes run on cuda, not tensorrt: Conv"
    ]


def test_device_id_is_the_devices_ordinal():
    options = {"provider_options": {"device_id": 1}}
    assert OnnxRuntime.resolve_device("cuda", options) == OnnxRuntime.resolve_device("cuda:1", options) == "cuda:1"
    with pytest.raises(UsageError, match="state only one"):
        OnnxRuntime.resolve_device("cuda:0", options)


def test_a_case_that_allows_tf32_leaves_a_worker_that_overrode_it(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    for name in ("_by_earlier_cases", "_by_this_case"):
        monkeypatch.setattr(tf32, name, set())
    tf32.override()
    assert tf32.use_cuda(allows_tf32=True)  # In one case, all that can be done is to warn.
    tf32.begin_case()
    assert not tf32.use_cuda(allows_tf32=False)
    with pytest.raises(StaleWorkerError):
        tf32.use_cuda(allows_tf32=True)
