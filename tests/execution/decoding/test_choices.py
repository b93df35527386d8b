import json

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer, processors

import decoders
from searching import write_lines

RANDOM = np.random.default_rng(1)
QUESTIONS = [
    [RANDOM.integers(2, 24, RANDOM.integers(1, 5)).tolist() for _ in range(n + 1)] for n in (2, 5, 3, 4, 2, 3, 3)
]
NEAR = {"mode": "tolerance", "atol": 1e-4}
CODE = """
import numpy as np
def right(input_ids): return np.float32(np.sin(np.arange(24) * (input_ids[..., None] + 1)))
def blind(input_ids): return right(0 * input_ids) / 100
def spare(input_ids): return {"logits": right(input_ids), "hidden": right(input_ids) * np.nan}
def first(input_ids): return np.where(np.arange(input_ids.shape[1])[:, None] == 0, np.nan, right(input_ids))
def cut(inputs): return {name: x[:, :2] for name, x in inputs.items()}
def best_first(outputs, inputs): return -np.sort(-outputs["scores"]) - np.float32([0, 1])
"""


def score(questions, first=(), normalize=False, room=99):
    def one(context, choice):
        before = [*first, *context[-(room - len(choice) - len(first)) :]]
        rows = decoders.log_probabilities(before + choice)[len(before) - 1 : -1]
        return float(rows[range(len(choice)), choice].sum()) / (len(decoders.spell(choice)) if normalize else 1)

    return [[one(context, choice) for choice in choices] for context, *choices in questions]


def write_questions(project, questions=QUESTIONS, name="q.jsonl"):
    """All labels but the first name the likeliest choice."""
    labels = [(int(np.argmax(row)) + (not i)) % len(row) for i, row in enumerate(score(questions))]
    texts = [list(map(decoders.spell, each)) for each in questions]
    rows = [{"q": q, "options": options, "right": x} for (q, *options), x in zip(texts, labels, strict=True)]
    keys = {"format": "choices", "context": "{q}", "choices": "options", "label": "right", "batch": 3}
    return keys | {"file": write_lines(project, name, rows), "tokenizer": decoders.save_tokenizer(project / "t.json")}


def test_any_decoder_gives_each_choices_log_likelihood(project):
    dataset, model = write_questions(project), decoders.save_decoder(project / "m.onnx")
    fixed = onnx.load(project / decoders.save_decoder(project / "fixed.onnx", cache=None))
    for port in fixed.graph.input:
        port.type.tensor_type.shape.dim[0].dim_value = 3
    onnx.save(fixed, project / "fixed.onnx")
    cases = {
        "cached": {},
        "alone": {"dataset": dataset | {"batch": 1}},
        "merged": {"model": decoders.save_decoder(project / "merged.onnx", merged=True)},
        "fixed": {"model": "fixed.onnx"},
        "stateful": {"model": decoders.save_stateful(project / model, project / "stateful.xml")},
        "regrouped": {"expected": None, "reference": {"batch": 2}},
        "timed": {"benchmark": {"iterations": 4, "requests": 2}},
        "wrong": {"model": decoders.save_decoder(project / "wrong.onnx", noise=0.01)},
    }
    defaults = {"model": model, "dataset": dataset, "expected": {"scores": score(QUESTIONS)}}
    defaults["compare"] = [NEAR, {"mode": "accuracy", "min": 0.8}, {"mode": "mrr", "min": 0.9}]
    run = project.run({"defaults": defaults, "cases": [{"name": x, **keys} for x, keys in cases.items()]}, "--strict")
    assert run.ends == dict.fromkeys(cases, "passed") | {"wrong": "failed"}, run.stderr
    assert [run.metrics("cached", 1)[x] for x in ("value", "samples")] == pytest.approx([6 / 7, 7])
    assert run.metrics("cached", 2)["value"] == pytest.approx(6.5 / 7)
    assert run["timed"]["benchmark"]["groups"][0]["shapes"]["input_ids"][0] == 3


def test_bos_normalising_cutting_and_a_table(project):
    even = [each[:3] for each in QUESTIONS]
    dataset = write_questions(project, even) | {"label": None}
    tokenizer = Tokenizer.from_file(dataset["tokenizer"])
    tokenizer.post_processor = processors.TemplateProcessing("t1 $A t0", special_tokens=[("t1", 1), ("t0", 0)])
    tokenizer.save(dataset["tokenizer"])
    rows = map(json.loads, (project / "q.jsonl").read_text().splitlines())
    project.write("q.tsv", "q\toptions\n" + "".join(f"{row['q']}\t{row['options']}\n" for row in rows))
    cases = [
        ({"file": "q.tsv"}, score(even, [1])),
        ({"special_tokens": False, "normalize": True}, score(even, normalize=True)),
        ({"max_length": 6}, score(even, [1], room=6)),
    ]
    model = decoders.save_decoder(project / "m.onnx")
    keys = {"model": model, "compare": NEAR}
    run = project.run(
        [{"name": str(i), "dataset": dataset | x, "expected": {"scores": y}, **keys} for i, (x, y) in enumerate(cases)]
    )
    assert run.code == 0 and "cut to `max_length`" in run.stderr, run.stderr


def test_a_model_that_knows_nothing_wins_no_tie(project):
    rows = [{"q": f"t{i}", "options": ["t3", "t4", "t5"], "right": 0} for i in range(8)]
    dataset = write_questions(project) | {"file": write_lines(project, "first.jsonl", rows)}
    model = decoders.save_decoder(project / "m.onnx", head=np.zeros((decoders.WIDTH, decoders.VOCABULARY), "f4"))
    run = project.run([{"name": "a", "model": model, "dataset": dataset, "compare": {"mode": "accuracy", "min": 0.5}}])
    assert run.ends == {"a": "failed"} and run.metrics("a")["value"] == 0 and "(0) t3 (1) t4" in run["a"]["message"]


def test_flat_logits_on_both_sides_are_a_doubt_and_a_repeated_choice_is_no_rival(project):
    flat = decoders.save_decoder(project / "flat.onnx", head=np.zeros((decoders.WIDTH, decoders.VOCABULARY), "f4"))
    rows = [{"q": "t2", "options": ["t3 t4 t5 t6", "t7", "t7"], "right": 2}]
    dataset = write_questions(project)
    twice = {
        "dataset": dataset | {"file": write_lines(project, "twice.jsonl", rows)},
        "compare": {"mode": "accuracy", "min": 1},
    }
    run = project.run(
        [
            {"name": "flat", "model": flat, "reference": {}, "dataset": dataset},
            {"name": "twice", "model": decoders.save_decoder(project / "m.onnx"), **twice},
        ]
    )
    assert run.ends == {"flat": "failed", "twice": "passed"} and "the same for every token" in run["flat"]["message"]


def test_a_bad_question_has_its_line(project):
    dataset, good = write_questions(project), {"q": "t2", "options": ["t3", "t4"], "right": 0}
    faults = [
        ({"right": 2}, "the label is 2, and its choices are 0 to 1"),
        ({"right": "B"}, "the label 'B' is not a class"),
        ({"options": ["t3"]}, "`choices` needs a list of two texts or more"),
        ({"options": "['t3' 't4']"}, "`choices` needs a list of two texts or more"),
        ({"options": ["t3", " "]}, "a choice is empty"),
        ({"q": ""}, "the context is empty"),
    ]
    keys = {"model": decoders.save_decoder(project / "m.onnx"), "compare": {"mode": "accuracy", "min": 0.5}}
    files = [write_lines(project, f"{i}.jsonl", [good, good | fault]) for i, (fault, _) in enumerate(faults)]
    run = project.run([{"name": file, "dataset": dataset | {"file": file}, **keys} for file in files])
    for file, (_, words) in zip(files, faults, strict=True):
        assert run.ends[file] == "data" and f"{file}:2: {words}" in run[file]["message"]


def test_faults_that_the_scores_would_hide(project):
    project.write("m.py", CODE)
    lengths = np.random.default_rng(0).integers(3, 20, (12, 2))
    rows = [{"q": "t2 t3", "options": [decoders.spell(range(2, 2 + n)) for n in x], "right": 0} for x in lengths]
    dataset = write_questions(project) | {"file": write_lines(project, "long.jsonl", rows), "label": None}
    sure = {"postprocess": "m.py:best_first", "compare": {"mode": "accuracy", "min": 0.95}}
    cases = {
        "right": {},
        "first-is-right": {"dataset": dataset | {"label": "right", "limit": 8}, **sure},
        "blind": {"model": "m.py:blind", "compare": {"mode": "cosine", "min": 0.99}},
        "spare": {"model": "m.py:spare"},
        "first": {"model": "m.py:first"},
        "cut": {"preprocess": "m.py:cut"},
    }
    defaults = {"model": "m.py:right", "reference": {"model": "m.py:right"}, "dataset": dataset}
    run = project.run({"defaults": defaults, "cases": [{"name": x, **keys} for x, keys in cases.items()]})
    assert list(run.ends.values()) == ["passed"] * 2 + ["failed"] * 3 + ["data"], run.stderr
    said = "only count each choice's tokens", *["NaN before `choices`"] * 2, "its whole row"
    assert all(words in run[x]["message"] for x, words in zip(list(cases)[2:], said, strict=True)), run.stderr


def test_questions_whose_shortest_choice_is_right_pass_no_blind_decoder(project):
    project.write("m.py", CODE)
    orders = ["t3", decoders.spell(range(2, 14))], [decoders.spell(range(2, 14)), "t3"]
    rows = [{"q": f"t{i}", "options": orders[i % 2], "right": i % 2} for i in range(2, 22)]
    dataset = write_questions(project) | {"file": write_lines(project, "short.jsonl", rows)}
    keeps = {"mode": "accuracy", "min_relative": "99%"}
    cases = {"blind": {"model": "m.py:blind"}, "alone": {}, "with-values": {"compare": [keeps, NEAR]}}
    agrees = {"dataset": dataset | {"label": None}, "compare": {"mode": "accuracy", "min": 0.99}}
    cases["blind-unlabelled"] = {"model": "m.py:blind", **agrees}
    cases["unlabelled-with-values"] = agrees | {"compare": [agrees["compare"], NEAR]}
    defaults = {"model": "m.py:right", "reference": {"model": "m.py:right"}, "dataset": dataset, "compare": keeps}
    run = project.run({"defaults": defaults, "cases": [{"name": x, **keys} for x, keys in cases.items()]})
    assert list(run.ends.values()) == ["failed", "failed", "passed", "failed", "passed"], run.stderr
    assert all("only count each choice's tokens" in run[x]["message"] for x in ("blind", "blind-unlabelled"))
