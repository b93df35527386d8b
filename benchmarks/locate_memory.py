"""How many copies of a model's weights `locate` holds at its peak, beside a plain run of the same case.

python benchmarks/locate_memory.py
"""

import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from timing import ORCHESTRATOR, print_table

WIDTH, LAYER_MB = 2048, 2048 * 2048 * 4 / 1e6


def save_chain(path, layers, wrong, beside):
    declared = [[helper.make_tensor_value_info(f"a{i}", onnx.TensorProto.FLOAT, [2, WIDTH])] for i in (0, layers)]
    model = helper.make_model(helper.make_graph([], "g", *declared), opset_imports=[helper.make_opsetid("", 21)])
    model.ir_version = 10
    for i in range(layers):
        weight = np.random.default_rng(i).standard_normal((WIDTH, WIDTH), "f4") * np.float32(1.3 * WIDTH**-0.5)
        weight[3, 5] += i == wrong
        model.graph.initializer.append(numpy_helper.from_array(weight, f"w{i}"))
        model.graph.node.append(helper.make_node("MatMul", [f"a{i}", f"w{i}"], [f"p{i}"]))
        model.graph.node.append(helper.make_node("Tanh", [f"p{i}"], [f"a{i + 1}"]))
    onnx.save(model, path, save_as_external_data=beside, location=f"{path.name}.data")


def measure(layers, beside):
    """Return the peaks of `run` and `locate` in MB, and the seconds of `locate`."""
    with tempfile.TemporaryDirectory() as name:
        folder, peaks = Path(name), []
        if not (child := os.fork()):  # A command would start with this process's own peak.
            save_chain(folder / "bad.onnx", layers, layers - 2, beside)
            save_chain(folder / "good.onnx", layers, None, beside)
            os._exit(0)
        os.wait4(child, 0)
        case = {
            "name": "a",
            "model": "bad.onnx",
            "reference": {"model": "good.onnx"},
            "inputs": {"a0": {"random": "normal"}},
        }
        (folder / "suite.yaml").write_text(json.dumps({"cases": [case]}))
        for command in ("run", "locate"):
            started, quiet = time.perf_counter(), dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
            process = subprocess.Popen([*ORCHESTRATOR, command, "suite.yaml", "--out", "out"], cwd=folder, **quiet)
            peaks.append(os.wait4(process.pid, 0)[2].ru_maxrss * 1024 / 1e6)
        assert json.loads((folder / "out/locate.json").read_text())["culprit"]["tensor"] == f"p{layers - 2}"
        return *peaks, time.perf_counter() - started


def main():
    for layers, beside in ((24, False), (24, True), (140, True)):
        small, large = measure(3, beside), measure(layers, beside)
        copies = [f"{(large[i] - small[i]) / ((layers - 3) * LAYER_MB):.1f}" for i in (0, 1)]
        yield f"{layers * LAYER_MB:,.0f} MB, {'beside' if beside else 'within'} the graph", *copies, f"{large[2]:.0f}"


if __name__ == "__main__":
    print_table(("weights", "copies in `run`", "copies in `locate`", "seconds of `locate`"), main())
