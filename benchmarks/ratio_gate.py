"""How often `max_ratio: 1.05` cries wolf, and how often it catches a 20% slowdown, on a busy machine."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

from timing import ORCHESTRATOR, call, print_table

TRIALS, LIMIT, LAYERS = 50, 1.05, 10
BURSTS = """
import random, time
while True:
    time.sleep(random.uniform(0.02, 0.4))
    end = time.time() + random.uniform(0.02, 0.4)
    while time.time() < end: pass
"""


def save_model(path, layers):
    body = " ".join(f"m{i} = MatMul(h{i}, w) h{i + 1} = Tanh(m{i})" for i in range(layers))
    text = f'<ir_version: 10, opset_import: ["": 21]> g (float[64,256] h0) => (float[64,256] h{layers}) {{ {body} }}'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(np.random.default_rng(0).normal(0, 0.1, (256, 256)).astype("f4"), "w")
    )
    onnx.save(model, path)


def main(folder):
    for name, layers in (("reference", LAYERS), ("same", LAYERS), ("slower", LAYERS * 6 // 5)):
        save_model(folder / f"{name}.onnx", layers)
    case = {"model": "${kind}.onnx", "inputs": {"h0": {"random": "normal"}}, "compare": "range"}
    trials = {"matrix": {"trial": list(range(TRIALS)), "kind": ["same", "slower"]}, **case}
    trials["description"] = "Trial ${trial}"
    cases = [
        {"name": "paired", **trials, "reference": {"model": "reference.onnx"}, "benchmark": {"max_ratio": LIMIT}},
        {
            "name": "alone",
            **trials,
            "matrix": {**trials["matrix"], "kind": ["same", "reference", "slower"]},
            "benchmark": {},
        },
    ]
    (folder / "suite.yaml").write_text(json.dumps({"cases": cases}))
    noise = [subprocess.Popen([sys.executable, "-c", BURSTS]) for _ in range(os.cpu_count())]
    try:
        call([*ORCHESTRATOR, "run", "suite.yaml", "--out", "out"], folder, (0, 1))
    finally:
        for process in noise:
            process.kill()
    found = {case["id"]: case for case in json.loads((folder / "out/results.json").read_text())["cases"]}

    def gate(trial, kind):
        return found[f"paired[trial={trial},kind={kind}]"]["status"] == "failed"

    def means(trial, kind):
        own, other = (
            found[f"alone[trial={trial},kind={each}]"]["benchmark"]["mean_ms"] for each in (kind, "reference")
        )
        return own / other > LIMIT

    rows = [
        (title, *(f"{sum(fails(trial, kind) for trial in range(TRIALS))} of {TRIALS}" for kind in ("same", "slower")))
        for title, fails in (("`max_ratio`", gate), ("ratio of means, back to back", means))
    ]
    print_table(("method", "false alarms", "20% slowdowns caught"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
