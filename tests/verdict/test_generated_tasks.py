"""Generated wrong models are red under default settings, across metrics, decoders, hooks and benchmarks.

Each has a right twin with the same keys, which must be green.
"""

import json
import random

import pytest

CODE = """
    import time
    import numpy as np

    LABELS = np.arange(24) % 3
    def scores(i): return (4 * np.eye(3)[LABELS[i]] + np.sin(i)[:, None] * [1, 0.5, -1]).astype("f4")
    def softmax(x): return np.exp(x) / np.exp(x).sum(axis=-1, keepdims=True)

    def right(i): return scores(i)
    def swapped(i): return scores(i)[:, [1, 0, 2]]
    def zeros(i): return 0 * scores(i)
    def constant(i): return scores(0 * i)
    def half_nan(i): return np.where(i[:, None] % 2, scores(i), np.nan).astype("f4")
    def one_nan(i): return np.where((i[:, None] == 21) & (np.arange(3) == 0), np.nan, scores(i)).astype("f4")
    def overflows(i): return np.full((len(i), 3), np.inf, "f4")
    def inverted(i): return -scores(i)

    def probabilities(outputs, inputs): return softmax(outputs["output"])
    def best(outputs, inputs): return outputs["output"].argmax(axis=-1)
    def tidy(outputs, inputs): return np.nan_to_num(outputs["output"], posinf=0)
    def first_or_not(outputs, inputs): return np.stack([outputs["output"][:, 1:].max(1), outputs["output"][:, 0]], 1)
    def words(outputs, inputs): return [["a cat sat", "the dog ran", "one owl flew"][x] for x in best(outputs, inputs)]

    busy = []
    def steady(i): time.sleep(0.002); return scores(i)
    def slow(i): time.sleep(0.03); return scores(i)
    def under_load(spoil):
        def model(i):
            busy.append(1)
            time.sleep(0.002)
            is_alone = len(busy) == 1
            busy.pop()
            return scores(i) if is_alone else spoil(i)
        return model
    races, races_to_nan = under_load(swapped), under_load(half_nan)

    NEXT = 6 * np.eye(8, dtype="f4")[[1, 2, 3, 4, 5, 6, 7, 1]]
    NEXT[:, 0] = -3
    NEXT[np.arange(1, 5), np.arange(1, 5)] = 5.97  # To repeat the last token is nearly as likely.
    def talks(input_ids): return {"logits": NEXT[input_ids]}
    def rounds(input_ids): return {"logits": NEXT[input_ids] * np.float32(1.0001)}
    def stutters(input_ids): return {"logits": 9 * np.eye(8, dtype="f4")[input_ids]}
    def mumbles(input_ids): return {"logits": 0 * NEXT[input_ids]}
    def ends_in_nan(input_ids): return {"logits": np.where(input_ids[..., None] == 6, np.nan, NEXT[input_ids])}
    def forgets(input_ids): return {"logits": NEXT[input_ids[:, :1] + 0 * input_ids]}
    def talks_over(input_ids):
        busy.append(1)
        time.sleep(0.001)
        is_alone = len(busy) == 1
        busy.pop()
        return (talks if is_alone else mumbles)(input_ids)
"""
LABELS = [i % 3 for i in range(24)]
SENTENCES = ["a cat sat", "the dog ran", "one owl flew"]
FAULTS = ["swapped", "zeros", "constant", "half_nan", "one_nan", "overflows", "inverted"]
# Each is a mode, the labels that it needs, the hooks that suit it, and gates that the right model passes.
ON_CLASSES = [{"min": 0.9}, {"min_relative": "95%"}, {"max_drop": "5%"}, {"min": 0.7, "confidence": 0.9}]
ERRORS = [{"max": 0.1}, {"max_drop": 0.05}]
TASKS = [
    *((mode, LABELS, [None, "probabilities", "best", "tidy"], ON_CLASSES) for mode in ("accuracy", "f1")),
    ("top_k", LABELS, [None, "probabilities", "tidy"], [{}, *ON_CLASSES]),
    ("auc", [int(label == 0) for label in LABELS], ["first_or_not"], ON_CLASSES),
    ("perplexity", LABELS, [None, "probabilities", "tidy"], [{"max": 1.2}, {"max_relative": 1.05}]),
    *((mode, [SENTENCES[label] for label in LABELS], ["words"], ERRORS) for mode in ("wer", "cer")),
    ("rouge", [SENTENCES[label] for label in LABELS], ["words"], ON_CLASSES),
    ("kl", None, [None, "probabilities", "tidy"], [{"max": 0.2}, {"max_mean": 0.05}]),
    ("cosine", None, [None, "probabilities", "tidy"], [{"min": 0.99}, {"min": 0.99, "per": "row"}]),
    ("exact", None, [None, "best", "words", "tidy"], [{}]),
]


def any_task(rng):
    mode, labels, hooks, gates = rng.choice(TASKS)
    dataset = {"format": "arrays", "inputs": {"i": list(range(24))}, "batch": rng.choice([1, 5, 24])}
    keys = {"dataset": dataset | ({"labels": labels} if labels else {}), "compare": {"mode": mode, **rng.choice(gates)}}
    keys["reference"] = {"model": "code.py:right"}
    if hook := rng.choice(hooks):
        keys["postprocess"] = f"code.py:{hook}"
    fault = rng.choice(FAULTS)
    wrong = {"xfail": "it rounds badly"} if "nan" in fault and rng.random() < 0.5 else {}
    return keys, "right", fault, wrong


def any_decoder(rng):
    prompts = {"format": "arrays", "inputs": {"input_ids": [[1], [2], [3], [4]]}, "batch": rng.randint(1, 4)}
    keys = {"dataset": prompts, "generate": {"max_new_tokens": 7, "stop": [0]}, "reference": {"model": "code.py:talks"}}
    keys |= rng.choice(
        [{}, {"compare": {"mode": "kl", "max_mean": 0.01}}, {"compare": {"mode": "generation", "min_accuracy": 0.5}}]
    )
    return keys, "rounds", rng.choice(["stutters", "mumbles", "ends_in_nan", "forgets"]), {}


def any_benchmark(rng):
    keys = any_task(rng)[0]
    keys["dataset"]["batch"], length = 24, {"warmup": 0, "iterations": rng.choice([1, 3, 12])}
    if (fault := rng.choice(["slow", "races", "races_to_nan", "talks_over"])) == "slow":
        return (
            keys | {"reference": {"model": "code.py:steady"}, "benchmark": length | {"max_ratio": 4}},
            "steady",
            fault,
            {},
        )
    load = {"benchmark": {"iterations": 24, "requests": rng.randint(2, 4)}}
    return (
        (any_decoder(rng)[0] | load, "rounds", fault, {})
        if fault == "talks_over"
        else (keys | load, "steady", fault, {})
    )


@pytest.mark.grid("any_task-40", "any_decoder-8", "any_benchmark-2")
@pytest.mark.parametrize(
    ("make", "count"),
    [(any_task, 40), (any_task, 200), (any_decoder, 8), (any_decoder, 30), (any_benchmark, 2), (any_benchmark, 8)],
)
def test_a_wrong_model_is_red_and_its_right_twin_green(project, make, count):
    rng, cases = random.Random(0), {}
    for number in range(count):
        keys, right, wrong, excuse = make(rng)
        cases[f"right-{number}"] = keys | {"model": f"code.py:{right}"}
        cases[f"wrong-{number}"] = keys | {"model": f"code.py:{wrong}"} | excuse
    project.write("code.py", CODE)
    run = project.run(json.dumps({"cases": [{"name": name, **keys} for name, keys in cases.items()]}))
    wanted = {"right": ["passed"], "wrong": ["failed", "data"]}
    surprises = [name for name, end in run.ends.items() if end not in wanted[name[:5]]]
    assert len(run.ends) == len(cases)
    assert [(cases[name], run[name]["message"]) for name in surprises] == []
