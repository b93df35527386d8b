import numpy as np
from PIL import Image

from tflite_models import save_pixel_reader, save_tflite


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
