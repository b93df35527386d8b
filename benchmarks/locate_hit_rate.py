"""How often `locate` names the module in which a fault was planted, in exports whose names are all erased.

python benchmarks/locate_hit_rate.py [TRIALS] [minilm] [resnet]
"""

import ast
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from orchestrator.analysis.locate.work import LocateCase
from orchestrator.scheduler.pool import open_local_pool
from orchestrator.scheduler.tasks import build_task
from orchestrator.suite.selection import load_runnable_cases

from timing import ORCHESTRATOR, bert_file, call, print_table

SUITES = Path(__file__).parent.parent / "suites"
MINILM = "hf://sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
RESNET = {"repo": "microsoft/resnet-50", "revision": "34c2154c194f829b11125337b98c8f5f9965ff19"}
OTHER_OPERATORS = {"Relu": ["LeakyRelu", "Identity", "Softplus"], "Erf": ["Tanh"], "Add": ["Sub"], "Sqrt": ["Identity"]}
OTHER_OPERATORS |= {"Softmax": ["LogSoftmax", "Identity"], "MaxPool": ["LpPool"], "ReduceMean": ["ReduceMax"]}


class Planter:
    """Each `plant_` method spoils a node and returns true, or returns false if it doesn't suit that node."""

    def __init__(self, model, random):
        self.graph, self.random = model.graph, random
        self.stored = {each.name: each for each in model.graph.initializer}
        self.stored |= {x.output[0]: x.attribute[0].t for x in model.graph.node if x.op_type == "Constant"}
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info
        self.floats = {x.name for x in inferred if x.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}

    def plant(self):
        """Return the kind of fault, and the node that has it."""
        kinds = [name for name in dir(self) if name.startswith("plant_")]
        nodes = [x for x in self.graph.node if x.output[0] in self.floats and find_module(x)]
        while True:
            kind = self.random.choice(kinds)
            for node in (nodes[i] for i in self.random.permutation(len(nodes))):
                if getattr(self, kind)(node):
                    return kind.removeprefix("plant_"), node

    def change_weight(self, node, suits, change):
        """The node gets a copy of its own, since exporters share equal constants."""
        stored = [(i, numpy_helper.to_array(self.stored[x])) for i, x in enumerate(node.input) if x in self.stored]
        if not (found := [(i, x) for i, x in stored if x.dtype == np.float32 and suits(x)]):
            return False
        place, values = found[self.random.integers(len(found))]
        node.input[place] = "spoilt"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(change(values.copy()), "f4"), "spoilt"))
        return True

    def plant_one_value(self, node):
        def nudge(values):
            values.flat[self.random.integers(values.size)] += self.random.uniform(3, 10) * max(values.std(), 0.01)
            return values

        return node.op_type != "Gather" and self.change_weight(node, lambda x: x.size > 1, nudge)

    def plant_scale(self, node):
        factor = self.random.choice([0, 0.5, 0.97, 1.01, 2])
        return self.change_weight(node, lambda x: x.size > 1, lambda x: x * factor)

    def plant_transposition(self, node):
        return self.change_weight(node, lambda x: x.ndim > 1 and x.shape[-1] == x.shape[-2] > 1, lambda x: x.mT)

    def plant_constant(self, node):
        """An epsilon becomes 1e-5, and any other number grows by a tenth."""
        suits = node.op_type != "Pow"
        return suits and self.change_weight(node, lambda x: x.size == 1, lambda x: x * 1.1 if x > 1e-9 else 1e-5)

    def plant_operator(self, node):
        if others := OTHER_OPERATORS.get(node.op_type):
            node.op_type = str(self.random.choice(others))
            kept = ("kernel_shape", "pads", "strides") if node.op_type == "LpPool" else ("axis", "axes", "keepdims")
            attributes = [x for x in node.attribute if x.name in kept and node.op_type != "Identity"]
            del node.attribute[:]
            node.attribute.extend(attributes)
        return bool(others)

    def plant_setting(self, node):
        for attribute in node.attribute:
            if attribute.name == "pads" and any(attribute.ints):
                attribute.ints[:] = [0, 0, 2 * attribute.ints[2], 2 * attribute.ints[3]]
                return True
            if attribute.name == "perm" and node.name.endswith("Transpose_3"):  # It gathers the heads again.
                attribute.ints[:] = [0, 2, 3, 1]
                return True
        return False


def find_module(node):
    scopes = {each.key: each.value for each in node.metadata_props}.get("pkg.torch.onnx.name_scopes")
    return ast.literal_eval(scopes)[-2] if scopes else ".".join(node.name.split("/")[1:-1])


def erase_names(model, random):
    graph, kept = model.graph, {each.name for each in (*model.graph.input, *model.graph.output)} | {""}
    names = [
        x for x in (*(x.name for x in graph.initializer), *(x for n in graph.node for x in n.output)) if x not in kept
    ]
    new = {name: f"t{number}" for name, number in zip(names, random.permutation(len(names)), strict=True)}
    for number, node in zip(random.permutation(len(graph.node)), graph.node, strict=True):
        node.name = f"n{number}"
        node.input[:], node.output[:] = ([new.get(x, x) for x in each] for each in (node.input, node.output))
        del node.metadata_props[:]
    for weight in graph.initializer:
        weight.name = new.get(weight.name, weight.name)
    del graph.value_info[:]


def locate(pool, folder, model, case):
    onnx.save(model, path := folder / f"{time.time_ns()}.onnx")
    (folder / "suite.yaml").write_text(json.dumps({"cases": [{"name": "a", "model": path.name, **case}]}))
    (planned,) = load_runnable_cases(str(folder / "suite.yaml"), {}, ())[1]
    outcome = pool.perform(LocateCase(str(folder / "repro"), is_alone=True, allowed=[]), build_task(planned))
    path.unlink()
    if outcome.findings.fault:
        raise SystemExit(f"{outcome.findings.fault.message}\n{outcome.findings.log_tail}")
    return outcome.read_result(), outcome.findings.seconds


def measure(title, folder, export, case, trials):
    counts, seconds = Counter(), []
    with open_local_pool(jobs=1) as pool:
        for runtime in ("onnxruntime", "openvino"):
            erase_names(model := onnx.load(export), np.random.default_rng(0))
            counts["sound"] += locate(pool, folder, model, case | {"runtime": runtime})[0].culprit is not None
        for random in map(np.random.default_rng, range(trials)):
            kind, node = Planter(model := onnx.load(export), random).plant()
            module, name = find_module(node), node.name
            erase_names(model, random)
            found, took = locate(pool, folder, model, case)
            culprit = found.culprit
            is_right = culprit and culprit.module in (module, module.rpartition(".")[0])
            unnamed = "no effect" if found.passed else "unsure"
            outcome = "named" if is_right else unnamed if not culprit else "wrong" if culprit.certain else "unsure"
            counts.update([outcome, *["certain"] * bool(is_right and culprit.certain)])
            seconds.append(took)
            said = culprit and (culprit.module, culprit.certain, culprit.op_type)
            print(outcome, kind, name, node.op_type, module, said, f"{took:.1f} s", file=sys.stderr)
    figures = (counts[each] for each in ("named", "certain", "unsure", "wrong", "no effect", "sound"))
    return title, trials, *figures, f"{statistics.median(seconds):.1f}"


def describe_minilm(_):
    sentences = {"format": "text", "file": str(SUITES / "bert/sentences.tsv"), "column": "sentence", "batch": 10}
    data = {**sentences, "limit": 10, "tokenizer": str(bert_file("tokenizer.json"))}
    case = {"dataset": data, "reference": {"model": MINILM, "runtime": "transformers"}, "unchecked": ["pooler_output"]}
    return bert_file("onnx/model.onnx"), case | {"compare": {"mode": "tolerance", "atol": 1e-4}}


def describe_resnet(folder):
    call([*ORCHESTRATOR, "run", "resnet", "-k", "int8-keeps-logits", "--out", "out"], folder)
    export = json.loads((folder / "out/results.json").read_text())["cases"][0]["reference_used"]["model"]
    options = {"args": {**RESNET, "task": "ImageClassification"}}
    reference = {"runtime": "torch", "model": f"{SUITES}/_recipes/checkpoints.py:load", "options": options}
    image = {"pixel_values": {"random": "normal", "shape": [1, 3, 224, 224]}}
    return export, {"inputs": image, "reference": reference, "compare": {"mode": "tolerance", "atol": 1e-4}}


def main(folder, trials, names):
    models = {"minilm": describe_minilm, "resnet": describe_resnet}
    rows = [measure(name, folder, *models[name](folder), trials) for name in names or models]
    titles = (
        "named",
        "of which certain",
        "unsure",
        "confidently wrong",
        "passes, with no culprit",
        "sound exports blamed",
    )
    print_table(("model", "faults", *titles, "seconds"), rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 60, sys.argv[2:])
