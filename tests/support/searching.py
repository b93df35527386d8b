"""Writes small collections, and models that embed them."""

import json

import numpy as np

import decoders
from models import save_onnx

MODES = "ndcg", "mrr", "recall"
WORDS = decoders.weights()["words"]
_RANDOM = np.random.default_rng(3)
DOCUMENTS = {f"d{i}": _RANDOM.choice(decoders.VOCABULARY, 3 + i % 4, replace=False).tolist() for i in range(30)}
QUERIES = {f"q{i}": DOCUMENTS[f"d{i}"][1:] for i in range(11)}
GRADES = {f"q{i}": {f"d{i}": 2, f"d{i + 11}": i % 2} for i in range(11)}
# A text is its own embedding, written out.
SPELT_OUT = """
import numpy as np
def embed(text): return np.float32([each.split() for each in text])
def constant(text): return np.ones((len(text), 3), np.float32)
"""


def write_lines(project, name, rows):
    return project.write(name, "".join(json.dumps(row) + "\n" for row in rows)).name


def write_collection(project, documents, queries, grades, tag=""):
    """Return the dataset."""
    files = {
        key: write_lines(project, f"{key}{tag}.jsonl", ({"_id": name, "text": text} for name, text in texts.items()))
        for key, texts in (("corpus", documents), ("queries", queries))
    }
    rows = [f"{query}\t{name}\t{grade}\n" for query, each in grades.items() for name, grade in each.items()]
    qrels = project.write(f"qrels{tag}.tsv", "".join(["query-id\tcorpus-id\tscore\n", *rows])).name
    return {"format": "retrieval", **files, "qrels": qrels, "batch": 4}


def write_words(project):
    """Return a dataset in the tiny decoder's words."""
    texts = ({name: decoders.spell(ids) for name, ids in each.items()} for each in (DOCUMENTS, QUERIES))
    decoders.save_tokenizer(project / "tokenizer.json")
    return write_collection(project, *texts, GRADES) | {"tokenizer": "tokenizer.json"}


def save_embedder(path, words=WORDS, rows="B", length="S"):
    size = f"{rows},{length}"
    graph = f"""g (int64[{size}] input_ids) => (float[{size},{words.shape[1]}] tokens, int64[2] spare) {{
        tokens = Gather(words, input_ids)  spare = Shape(input_ids) }}"""
    save_onnx(path, graph, {"words": np.float32(words)})
    return path.name


def score_words(words=WORDS, index=None):
    """Map each query to the cosine of each document."""
    stored = np.array([(words if index is None else index)[ids].mean(axis=0) for ids in DOCUMENTS.values()], float)
    stored /= np.linalg.norm(stored, axis=1, keepdims=True)
    return {x: dict(zip(DOCUMENTS, stored @ words[ids].mean(axis=0), strict=True)) for x, ids in QUERIES.items()}


def measure(**options):
    return [{"mode": mode, "min": -1, **options} for mode in MODES]


def list_values(run, case, figure="value"):
    return [run.metrics(case, check)[figure] for check in range(len(MODES))]
