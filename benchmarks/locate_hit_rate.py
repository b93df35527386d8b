"""How often `locate` names the node whose weight was corrupted, in a transformer and in ResNet-50.

python benchmarks/locate_hit_rate.py [TRIALS]
"""

import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from timing import ORCHESTRATOR, bert_file, call, print_table

SUITES = Path(__file__).parent.parent / "suites"


def resnet_file(folder):
    call([*ORCHESTRATOR, "run", "resnet", "-k", "int8-keeps-logits", "--out", "out"], folder)
    return json.loads((folder / "out/results.json").read_text())["cases"][0]["reference_used"]["model"]


def corrupt(path, target, random):
    """One value of one weight moves by a few of that weight's standard deviations. Returns the nodes that read it."""
    model = onnx.load(path)
    readers = {}
    for node in model.graph.node:
        for name in node.input:
            readers.setdefault(name, []).append(node)
    # Most rows of an embedding table are never looked up.
    weights = [
        w
        for w in model.graph.initializer
        if w.data_type == w.FLOAT and w.dims and readers[w.name][0].op_type != "Gather"
    ]
    tensor = weights[random.integers(len(weights))]
    values = onnx.numpy_helper.to_array(tensor).copy()
    values.flat[random.integers(values.size)] += random.uniform(3, 10) * max(values.std(), 0.01)
    tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    onnx.save(model, target)
    return {node.name for node in readers[tensor.name]}


def measure(title, folder, reference, data, trials):
    case = {"name": "a", "model": "bad.onnx", "reference": {"model": str(reference)}, "compare": "tolerance", **data}
    (folder / "suite.yaml").write_text(json.dumps({"cases": [case]}))
    random, hits, reproduced, seconds, sizes = np.random.default_rng(0), 0, 0, [], []
    for _ in range(trials):
        guilty = corrupt(reference, folder / "bad.onnx", random)
        start = time.perf_counter()
        call([*ORCHESTRATOR, "locate", "suite.yaml", "--out", "out"], folder, (0, 1))
        found = json.loads((folder / "out/locate.json").read_text())
        if not found["passed"]:
            seconds.append(time.perf_counter() - start)
            hits += found["culprit"]["node"] in guilty
            reproduced += "Failed" in call([*ORCHESTRATOR, "run", "out/repro"], folder, (0, 1))
            sizes.append(found["repro"]["bytes"] / 1e6)
    counts = f"{len(seconds)} of {trials}", f"{hits} of {len(seconds)}", f"{reproduced} of {len(seconds)}"
    return title, *counts, f"{statistics.median(seconds):.1f}", f"{statistics.median(sizes):.1f}"


def main(folder, trials):
    sentences = {"format": "text", "file": str(SUITES / "bert/sentences.tsv"), "column": "sentence", "batch": 10}
    text = {"dataset": {**sentences, "tokenizer": str(bert_file("tokenizer.json"))}}
    image = {"inputs": {"pixel_values": {"random": "normal", "shape": [1, 3, 224, 224]}}}
    rows = [
        measure("all-MiniLM-L6-v2, 100 sentences", folder, bert_file("onnx/model.onnx"), text, trials),
        measure("ResNet-50, one image", folder, resnet_file(folder), image, trials),
    ]
    print_table(
        ("model", "faults that fail the case", "node named", "reproducer fails", "seconds", "reproducer, MB"), rows
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), int(sys.argv[1]) if sys.argv[1:] else 20)
