"""Our median latency beside that of OpenVINO's benchmark_app: one model, the same settings, taking turns."""

import json
import re
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from timing import ORCHESTRATOR, bert_file, call, print_table

ROUNDS, ITERATIONS, SHAPE = 9, 200, [1, 128]
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
# Its own entry point, with OpenVINO's telemetry kept from loading.
BENCHMARK_APP = (
    "import sys; sys.modules['openvino_telemetry'] = None; from openvino.tools.benchmark.main import main; main()"
)


def ours(folder):
    call([*ORCHESTRATOR, "run", "suite.yaml", "--out", "out"], folder)
    return json.loads((folder / "out/results.json").read_text())["cases"][0]["benchmark"]


def theirs(folder, model):
    shapes = ",".join(f"{name}{SHAPE}".replace(" ", "") for name in INPUTS)
    files = ",".join(f"{name}:ones.npy" for name in INPUTS)
    settings = ["-d", "CPU", "-api", "sync", "-hint", "latency", "-infer_precision", "f32", "-niter", ITERATIONS]
    text = call(
        [sys.executable, "-c", BENCHMARK_APP, "-m", model, "-data_shape", shapes, "-i", files, *settings], folder
    )
    return float(re.search(r"Median:\s*([\d.]+) ms", text)[1])


def main(folder):
    model = bert_file("onnx/model.onnx")
    np.save(folder / "ones.npy", np.ones(SHAPE, np.int64))
    case = {"name": "a", "model": str(model), "runtime": "openvino", "inputs": dict.fromkeys(INPUTS, "ones.npy")}
    (folder / "suite.yaml").write_text(json.dumps({"cases": [{**case, "benchmark": {"iterations": ITERATIONS}}]}))
    rounds = [(ours(folder), theirs(folder, model)) for _ in range(ROUNDS)]
    columns = [(own["median_ms"], peer, own["median_ms"] / peer, own["overhead_us"]) for own, peer in rounds]
    medians = [f"{statistics.median(column):.3f}" for column in zip(*columns, strict=True)]
    print_table(("orchestrator, ms", "benchmark_app, ms", "ratio", "our overhead per call, µs"), [medians])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
