"""What an `environment` costs, against the same side in the worker: in measured latency, for a batch, and for bytes."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

from local_sshd import local_sshd
from timing import ORCHESTRATOR, bert_file, call, print_table

ROUNDS, SMALL_BATCHES, LARGE_BATCHES, LARGE_BYTES = 5, 3000, 12, 2**26
TOKENS = {name: {"fill": 1, "shape": [1, 128]} for name in ("input_ids", "attention_mask", "token_type_ids")}
# It reads a whole tensor, and then sends it back.
BARE_PIPE = f"""
import sys
buffer = bytearray({LARGE_BYTES})
while sys.stdin.buffer.readinto(buffer):
    sys.stdout.buffer.write(buffer)
    sys.stdout.buffer.flush()
"""
CODE = """
import json, time
import numpy as np

def echo(x):
    return x

def batches():
    count, size = json.load(open("sizes.json"))
    for i in range(count + 1):
        if i == 1:  # The process has started, and the model is loaded.
            started = time.perf_counter()
        yield {"inputs": {"x": np.ones((1, size), np.uint8)}}
    open("seconds", "w").write(str((time.perf_counter() - started) / count))

def first_value(outputs, inputs):
    return outputs["output"][:, :1]
"""


def run(folder, **case):
    (folder / "suite.yaml").write_text(json.dumps({"cases": [{"name": "a", **case}]}))
    call([*ORCHESTRATOR, "run", "suite.yaml", "--out", "out"], folder)
    return json.loads((folder / "out/results.json").read_text())["cases"][0]


def latency_row(folder, model, inputs, iterations, environment):
    keys = {"model": str(model), "inputs": inputs, "threads": 1}

    def median_ms(**more):
        return run(folder, **keys, **more, benchmark={"iterations": iterations})["benchmark"]["median_ms"]

    def paired():
        timing = {"iterations": iterations, "max_ratio": 100}
        case = run(folder, **keys, environment=environment, reference={"environment": None}, benchmark=timing)
        return case["benchmark"]["ratio"]

    # A shared machine changes speed from one run to the next, and only pairs are safe from that.
    rounds = [(median_ms(), median_ms(environment=environment)) for _ in range(2 * ROUNDS)]
    here, far = map(min, zip(*rounds, strict=True))
    return [f"{each:.3f}" for each in (here, far / here, statistics.median(paired() for _ in range(ROUNDS)))]


def added_seconds(folder, count, size, environment):
    """To each batch."""
    (folder / "sizes.json").write_text(json.dumps([count, size]))
    dataset = {"format": "python", "source": "code.py:batches"}
    keys = {"model": "code.py:echo", "dataset": dataset, "postprocess": "code.py:first_value", "compare": "range"}
    seconds = []
    for each in (None, environment):
        run(folder, **keys, environment=each)
        seconds.append(float((folder / "seconds").read_text()))
    return seconds[1] - seconds[0]


def bare_pipe_seconds(folder, launch):
    (folder / "pipe.py").write_text(BARE_PIPE)
    buffer, argv = bytearray(LARGE_BYTES), [*launch, sys.executable, str(folder / "pipe.py")]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        for i in range(LARGE_BATCHES + 1):
            if i == 1:
                started = time.perf_counter()
            child.stdin.write(buffer)
            child.stdin.flush()
            assert child.stdout.readinto(buffer) == LARGE_BYTES
        return (time.perf_counter() - started) / LARGE_BATCHES


def traffic_row(folder, environment, launch):
    small = statistics.median(added_seconds(folder, SMALL_BATCHES, 128, environment) for _ in range(ROUNDS))
    rounds = [
        (added_seconds(folder, LARGE_BATCHES, LARGE_BYTES, environment), bare_pipe_seconds(folder, launch))
        for _ in range(ROUNDS)
    ]
    ours, bare = (2 * LARGE_BYTES / 2**20 / statistics.median(each) for each in zip(*rounds, strict=True))
    return [f"{1000 * small:.2f}", f"{ours:,.0f}", f"{bare:,.0f}", f"{statistics.median(b / a for a, b in rounds):.2f}"]


def save_small_model(path):
    text = "g (float[8, 64] x) => (float[8, 64] y) { a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w) }"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(64, dtype="f4"), "w"))
    onnx.save(model, path)
    return path


def main(folder, ssh):
    (folder / "code.py").write_text(CODE)
    places = {"a local process": ({}, []), "ssh": ({"launch": [*ssh, "{command}"], "python": sys.executable}, ssh)}
    models = {
        "MiniLM": (bert_file("onnx/model.onnx"), TOKENS, 100),
        "two small layers": (save_small_model(folder / "small.onnx"), {"x": {"fill": 1}}, 5000),
    }
    print_table(
        ("model", "in", "ms in the worker", "latency there / in the worker", "the same, in pairs"),
        (
            [name, place, *latency_row(folder, *model, environment)]
            for name, model in models.items()
            for place, (environment, _) in places.items()
        ),
    )
    print_table(
        ("in", "ms added to a small batch", "large tensors, MiB/s", "a bare pipe, MiB/s", "ratio"),
        ([place, *traffic_row(folder, *how)] for place, how in places.items()),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, local_sshd(Path(name)) as words:
        main(Path(name), words)
