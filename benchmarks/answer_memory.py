"""A run's peak memory under `generate`, with answers of 50 tokens and of 500, from a vocabulary of 128,000."""

import json
import tempfile
from pathlib import Path

from tokenizers import Tokenizer, models

from timing import ORCHESTRATOR, measure_peak, print_table

VOCABULARY = 128_000
# Each token's id is one more than the last, and 1,000 stops an answer. So the second prompt's answer is shorter.
MODELS = f"""
import numpy as np
SCORES = np.random.default_rng(0).standard_normal({VOCABULARY}, np.float32)
SCORES[0] = 9
def exact(input_ids):
    return {{"logits": np.stack([np.roll(SCORES, ids[-1] + 1) for ids in input_ids])}}
def noisy(input_ids):
    return {{"logits": exact(input_ids)["logits"] + SCORES[::-1] / 100}}
def tidy(outputs, inputs):
    return outputs | {{"text": np.array([text.upper() for text in outputs["text"]])}}
"""
COMPARED = {"reference": {"model": "models.py:exact"}}
JOBS = {
    "`wer`, with no reference": {"compare": {"mode": "wer", "max": 1e6}},
    "`generation`": COMPARED,
    "`generation`, with `reference.batch: 1`": {"reference": {"model": "models.py:exact", "batch": 1}},
    "`generation`, with a `postprocess`": COMPARED | {"postprocess": "models.py:tidy"},
    "`kl` and `ranking`": COMPARED | {"compare": [{"mode": "kl", "max": 1e-3}, {"mode": "ranking", "k": 1}]},
    "`tolerance`, failing": COMPARED | {"compare": "tolerance", "xfail": "it is noisy"},
}


def measure(folder, keys, tokens):
    (folder / "prompts.tsv").write_text(f"prompt\tanswer\nw1\tw2\nw{1000 - tokens // 2}\tw2\nw3\tw4\n")
    dataset = {"format": "text", "file": "prompts.tsv", "column": "prompt", "label": "answer", "batch": 3}
    case = {"name": "a", "model": "models.py:noisy", "generate": {"max_new_tokens": tokens, "stop": 1000}, **keys}
    case["dataset"] = dataset | {"tokenizer": "tokenizer.json"}
    (folder / "suite.yaml").write_text(json.dumps({"cases": [case]}))
    return measure_peak([*ORCHESTRATOR, "run", "suite.yaml", "--out", "out"], folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        (folder / "models.py").write_text(MODELS)
        words = models.WordLevel({f"w{i}": i for i in range(VOCABULARY)}, unk_token="w0")
        Tokenizer(words).save(str(folder / "tokenizer.json"))
        for title, keys in JOBS.items():
            short, long = (measure(folder, keys, tokens) for tokens in (50, 500))
            rows.append([title, f"{short:.0f}", f"{long:.0f}", f"{long / short:.2f}×"])
    print_table(["three answers, judged by", "peak, MiB", "at ten times the tokens", "ratio"], rows)
