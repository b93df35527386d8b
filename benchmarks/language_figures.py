"""SmolLM2 on a text such as WikiText-2: our perplexity beside transformers' own loss, and what quantising costs.

python language_figures.py perplexity TEXT [WINDOWS]
python language_figures.py precisions TEXT [WINDOWS]
"""

import math
import sys
import tempfile
from pathlib import Path

from gguf_models import save_gguf
from smol_lm import FP32, HUB, PROMPTS, checkpoint, quantised, result_of
from timing import print_table

WINDOW = 512


def by_transformers(text, limit):
    import tokenizers
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint(), dtype=torch.float32)
    tokenizer = tokenizers.Tokenizer.from_file(str(checkpoint() / "tokenizer.json"))
    ids = torch.tensor([tokenizer.encode(text.read_text("utf-8"), add_special_tokens=False).ids])
    windows = [each for each in ids.split(WINDOW, dim=1)[:limit] if each.numel() > 1]
    with torch.inference_mode():
        nats = sum(float(model(each, labels=each).loss) * (each.numel() - 1) for each in windows)
    tokens = sum(each.numel() - 1 for each in windows)
    return tokens, math.exp(nats / tokens)


def perplexity(corpus):
    ours = result_of(model=FP32, dataset=corpus, compare={"mode": "perplexity", "max": 100})["checks"][0]["metrics"]
    tokens, theirs = by_transformers(Path(corpus["file"]), corpus["limit"])
    assert ours["tokens"] == tokens
    row = f"{tokens:,}", f"{ours['value']:.6f}", f"{theirs:.6f}"
    print_table(("tokens", "orchestrator, on the ONNX export", "transformers' own loss"), [row])


def precision_row(title, model, corpus):
    sides = {"model": model, "reference": {"model": HUB}}
    checks = [{"mode": "kl", "max_mean": 1}, {"mode": "perplexity", "max_relative": 2}]
    kl, scored = (each["metrics"] for each in result_of(**sides, dataset=corpus, compare=checks)["checks"])
    (answers,) = result_of(**sides, dataset=PROMPTS | {"batch": 4}, generate={"max_new_tokens": 24})["checks"]
    gap = max((each["gap"] for each in (answers["explanation"] or {}).get("partings", ())), default=0)
    same = "{same} of {samples}".format(**answers["metrics"])
    divergences = [f"{kl[name]:.2g}" for name in ("mean_kl", "p99_kl", "kl")]
    return title, *divergences, f"{kl['top1_agreement']:.1%}", f"{scored['relative']:.1%}", same, f"{gap:.2g}"


def precisions(corpus):
    with tempfile.TemporaryDirectory() as folder:
        models = {
            "ONNX, float32": FP32,
            "ONNX, int8 weights alone": quantised(rounds_activations=False),
            "ONNX, int8, as in `llm`": quantised(),
            "ONNX, 4-bit": quantised(bits=4),
            **{f"GGUF, {x}": str(save_gguf(checkpoint(), Path(folder, f"{x}.gguf"), x)) for x in ("Q8_0", "Q4_0")},
        }
        header = "model", "mean KL", "p99 KL", "worst KL", "same top token", "perplexity", "same answers", "largest gap"
        print_table(header, (precision_row(title, model, corpus) for title, model in models.items()))


if __name__ == "__main__":
    table, text, *windows = sys.argv[1:]
    stated = {"file": str(Path(text).absolute()), "window": WINDOW, "limit": int(windows[0]) if windows else None}
    {"perplexity": perplexity, "precisions": precisions}[table](
        {"format": "corpus", "tokenizer": f"{HUB}/tokenizer.json", **stated}
    )
