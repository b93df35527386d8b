"""`mend` beside NNCF's accuracy-aware quantisation, and beside onnxconverter-common's mixed precision.

pip install nncf onnxconverter-common
python benchmarks/mend_cost.py SST-2/dev.tsv [minilm] [minilm-transformer] [distilbert] [float16]

The last sentences are for calibrating. Of the first, each tool gets the even batches, and its model is then scored on
the odd ones.
"""

import contextlib
import csv
import io
import json
import os
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
import tokenizers

from orchestrator.runtimes.onnx.float16 import keep_rounding

from timing import ORCHESTRATOR, bert_file, call, print_table

os.environ["NNCF_CI"] = "1"  # It turns NNCF's telemetry off.
BATCH, CALIBRATION_BATCHES = 8, 13


class Embeddings:
    """The worst sentence's cosine with the source's embedding."""

    def __init__(self, floor):
        self.drop = 1 - floor
        self.keys = {"pool": "mean", "compare": {"mode": "cosine", "per": "row", "min": floor}}
        self.columns = {}

    def score(self, output, batch):
        mask = batch.inputs["attention_mask"][..., None]
        own, exact = ((x * mask).sum(axis=1, dtype=np.float64) for x in (output, batch.exact))
        return (own * exact).sum(axis=1) / np.linalg.norm(own, axis=1) / np.linalg.norm(exact, axis=1)

    sum_up = staticmethod(np.min)


class Accuracy:
    def __init__(self, drop):
        self.drop, self.keys = drop, {"compare": {"mode": "accuracy", "max_drop": drop}}
        self.columns = {"label": "label"}

    def score(self, output, batch):
        return output.argmax(axis=1) == batch.labels

    sum_up = staticmethod(np.mean)


class Batch(NamedTuple):
    inputs: dict
    labels: np.ndarray
    exact: np.ndarray


class Contest:
    def __init__(self, folder, source, gate, rows, count):
        self.folder, self.source, self.gate = folder, source, gate
        rows, last = rows[:count] + rows[-BATCH * CALIBRATION_BATCHES :], -CALIBRATION_BATCHES
        tokenizer = tokenizers.Tokenizer.from_file(str(bert_file("tokenizer.json")))  # DistilBERT has the same.
        tokenizer.enable_padding()
        groups, session = [rows[i : i + BATCH] for i in range(0, len(rows), BATCH)], open_session(onnx.load(source))
        batches = []
        for group in groups:
            encoded = tokenizer.encode_batch([row["sentence"] for row in group])
            fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
            inputs = {x.name: np.array([getattr(y, fields[x.name]) for y in encoded]) for x in session.get_inputs()}
            batches.append(Batch(inputs, np.array([int(x["label"]) for x in group]), session.run(None, inputs)[0]))
        self.seen, self.unseen, self.calibration = batches[:last:2], batches[1:last:2], batches[last:]
        (folder / "seen.jsonl").write_text("\n".join(json.dumps(row) for group in groups[:last:2] for row in group))

    def score(self, model, batches, *, rounds=False):
        session = open_session(model, rounds=rounds)
        scores = [self.gate.score(session.run(None, each.inputs)[0], each) for each in batches]
        return float(self.gate.sum_up(np.concatenate(scores))), [float(self.gate.sum_up(x)) for x in scores]

    def mend(self, model, **keys):
        onnx.save(model, self.folder / "small.onnx")
        data = {"format": "text", "file": "seen.jsonl", "column": "sentence", "batch": BATCH, **self.gate.columns}
        data["tokenizer"] = str(bert_file("tokenizer.json"))
        sides = {"model": "small.onnx", "reference": {"model": str(self.source), "options": {}}}
        case = {"name": "a", **sides, "dataset": data, **self.gate.keys, **keys}
        (self.folder / "suite.yaml").write_text(json.dumps({"cases": [case]}))
        before = count_childrens_seconds()
        call([*ORCHESTRATOR, "mend", "suite.yaml", "--out", "out"], self.folder)
        return onnx.load(self.folder / "out/mended.onnx"), count_childrens_seconds() - before

    def describe(self, title, model, seconds, *, rounds=False):
        scores = [self.score(model, each, rounds=rounds)[0] for each in (self.seen, self.unseen)]
        exact = self.gate.sum_up(np.concatenate([self.gate.score(each.exact, each) for each in self.unseen]))
        verdict = "passes" if exact - scores[1] <= self.gate.drop else "fails"
        size, took = f"{model.ByteSize() / 1e6:.1f}", "" if seconds is None else f"{seconds:.0f}"
        print(title, size, took, scores, verdict, file=sys.stderr)
        return title, size, count_low_products(model), took, f"{scores[0]:.7g}", f"{scores[1]:.7g}, {verdict}"


def open_session(model, *, rounds=False):
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 3
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    if rounds:
        keep_rounding(model := onnx.ModelProto.FromString(model.SerializeToString()))
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), settings)


def count_childrens_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def count_low_products(model):
    """Count the products whose two operands are dequantised integers, or float16."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    makers = {name: node for node in graph.node for name in node.output}
    halves = {x.name for x in graph.value_info if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT16}

    def is_integer(name):
        operator = makers[name].op_type if name in makers else None
        moves = operator in ("Reshape", "Transpose", "Slice", "Squeeze", "Unsqueeze")
        return operator == "DequantizeLinear" or (moves and is_integer(makers[name].input[0]))

    products = [node for node in graph.node if node.op_type in ("MatMul", "Gemm")]
    return sum(node.output[0] in halves or all(map(is_integer, node.input[:2])) for node in products)


def race_nncf(contest, model_type=None):
    import nncf

    data, seen = (nncf.Dataset(each, lambda batch: batch.inputs) for each in (contest.calibration, contest.seen))
    started = time.process_time()
    settings = {"model_type": model_type and nncf.ModelType(model_type)}
    # With SmoothQuant, which its mode for transformers turns on, NNCF's search only makes the model worse.
    plain = nncf.AdvancedQuantizationParameters(smooth_quant_alphas=nncf.AdvancedSmoothQuantParameters(matmul=-1))
    quantised = nncf.quantize(onnx.load(contest.source), data, **settings, advanced_parameters=plain)
    quantising = time.process_time() - started
    yield contest.describe("NNCF's `quantize`", quantised, None)
    yield contest.describe("`mend`", *contest.mend(quantised))
    started = time.process_time()
    settings["advanced_quantization_parameters"] = plain
    theirs = nncf.quantize_with_accuracy_control(
        onnx.load(contest.source), data, seen, contest.score, max_drop=contest.gate.drop, **settings
    )
    yield contest.describe("NNCF's accuracy control", theirs, time.process_time() - started - quantising)


def race_converter(contest):
    from onnxconverter_common import auto_mixed_precision, float16

    half = float16.convert_float_to_float16(onnx.load(contest.source), keep_io_types=True)
    yield contest.describe("All in float16", half, None, rounds=True)
    yield contest.describe("`mend`", *contest.mend(half, options={"round_float16": True}), rounds=True)
    first, started = contest.seen[0], time.process_time()  # It takes one batch.

    def is_close(_, outputs):
        return contest.gate.sum_up(contest.gate.score(outputs[0], first)) >= 1 - contest.gate.drop

    theirs = auto_mixed_precision.auto_convert_mixed_precision(
        onnx.load(contest.source), first.inputs, is_close, keep_io_types=True
    )
    yield contest.describe("`auto_convert_mixed_precision`", theirs, time.process_time() - started, rounds=True)


def prepare_minilm(folder):
    """NNCF needs opset 13 for a scale per channel, and onnxconverter-common makes a graph with a `Cast` invalid."""
    model = onnx.version_converter.convert_version(onnx.load(bert_file("onnx/model.onnx")), 17)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([0, 1]), "as_float"))
    for node in (x for x in model.graph.node if x.op_type == "Cast" and x.attribute[0].i == onnx.TensorProto.FLOAT):
        node.CopyFrom(onnx.helper.make_node("Gather", ["as_float", node.input[0]], node.output, node.name))
    onnx.save(model, folder / "minilm.onnx")
    return folder / "minilm.onnx"


def export_distilbert(folder, data):
    words = "sst2", "--var", f"data={data}", "-k", "exported[runtime=onnxruntime]", "--out", "export"
    call([*ORCHESTRATOR, "run", *words], folder)
    return Path(json.loads((folder / "export/results.json").read_text())["cases"][0]["used"]["model"])


def main(folder, data, names):
    with data.open(newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    minilm = prepare_minilm(folder)
    races = {
        "minilm": lambda: race_nncf(Contest(folder, minilm, Embeddings(0.99), rows, 208)),
        "minilm-transformer": lambda: race_nncf(Contest(folder, minilm, Embeddings(0.99), rows, 208), "transformer"),
        "distilbert": lambda: race_nncf(Contest(folder, export_distilbert(folder, data), Accuracy(0.02), rows, 320)),
        "float16": lambda: race_converter(Contest(folder, minilm, Embeddings(0.999998), rows, 208)),
    }
    for name in names or races:
        with contextlib.redirect_stdout(io.StringIO()):  # Both peers print much.
            table = list(races[name]())
        print_table((name, "MB", "products in low precision", "CPU seconds", "seen", "unseen"), table)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), Path(sys.argv[1]).absolute(), sys.argv[2:])
