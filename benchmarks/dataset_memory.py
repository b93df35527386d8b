"""A run's peak memory on a dataset, and on one ten times as large."""

import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from timing import ORCHESTRATOR, bert_file, measure_peak, print_table

MODELS = """
import numpy as np
def same(x): return x
def mean(image): return image.mean(axis=(2, 3))
def ids(input_ids): return input_ids
def logits(input_ids): return np.ones((*input_ids.shape, 30522), np.float32)
"""


def arrays(folder, scale, save=np.save, name="x.npy"):
    save(folder / name, np.random.default_rng(0).standard_normal((2000 * scale, 8192), np.float32))
    return {"model": "models.py:same", "dataset": {"format": "arrays", "inputs": name, "expected": name, "batch": 64}}


def images(folder, scale):
    for i in range(200 * scale):
        (folder / f"images/{i % 3}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (320, 240), ("red", "lime", "blue")[i % 3]).save(folder / f"images/{i % 3}/{i}.jpg")
    return {"model": "models.py:mean", "dataset": {"format": "images", "folder": "images", "crop": 224, "batch": 16}}


def masks(folder, scale):
    ids = np.random.default_rng(0).integers(0, 3, (256, 256), "u1")
    for name, pixels in (("images", 255 * np.eye(3, dtype="u1")[ids]), ("masks", ids)):
        (folder / name).mkdir()
        for i in range(100 * scale):
            Image.fromarray(np.roll(pixels, i, axis=0)[: 256 - i % 100]).save(folder / f"{name}/{i}.png")
    dataset = {"format": "images", "folder": "images", "masks": "masks"}
    compare = {"mode": "iou", "axis": 1, "min": 0.5, "confidence": 0.95}
    return {"model": "models.py:same", "reference": {}, "dataset": dataset, "compare": compare}


def text(folder, scale):
    (folder / "text.tsv").write_text(
        "text\n" + "".join(f"sentence number {i} of a long file\n" for i in range(20_000 * scale))
    )
    dataset = {
        "format": "text",
        "file": "text.tsv",
        "column": "text",
        "tokenizer": str(bert_file("tokenizer.json")),
        "batch": 64,
    }
    return {"model": "models.py:ids", "dataset": dataset, "reference": {}}


def corpus(folder, scale):
    (folder / "book.txt").write_text("".join(f"Sentence number {i} of a long book.\n" for i in range(600 * scale)))
    dataset = {"format": "corpus", "file": "book.txt", "tokenizer": str(bert_file("tokenizer.json")), "window": 128}
    compare = [{"mode": "kl", "max_mean": 1, "confidence": 0.95}, {"mode": "perplexity", "max_relative": 2}]
    case = {"model": "models.py:logits", "dataset": dataset, "reference": {}, "compare": compare}
    return case | {"allow_warnings": ["zeros-pass"]}  # Its logits are flat.


def peak_mib(make_case, scale):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "models.py").write_text(MODELS)
        (folder / "suite.yaml").write_text(json.dumps({"cases": [{"name": "a", **make_case(folder, scale)}]}))
        return measure_peak([*ORCHESTRATOR, "run", "."], folder)


if __name__ == "__main__":
    datasets = {
        "arrays, `.npy`, 66 MB": arrays,
        "arrays, `.npz`, 66 MB": lambda folder, scale: arrays(folder, scale, np.savez, "x.npz"),
        "images, 200": images,
        "`iou` with a bound, 100 masks": masks,
        "text, 20,000 rows": text,
        "`kl` and `perplexity` on a corpus, 600 sentences": corpus,
    }
    peaks = {title: (peak_mib(make, 1), peak_mib(make, 10)) for title, make in datasets.items()}
    rows = [(title, f"{small:.0f}", f"{large:.0f}", f"{large / small:.2f}×") for title, (small, large) in peaks.items()]
    print_table(("dataset", "peak, MiB", "at ten times the size", "ratio"), rows)
