"""Ranking and scoring 1,000 queries, beside sentence-transformers, and a whole run's memory at ten times the corpus.

It needs the package sentence-transformers.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from orchestrator.common.dtypes import PerSample
from orchestrator.datasets.batches import Samples, Search
from orchestrator.datasets.retrieval.collection import Collection, Document
from orchestrator.execution.batches.side_batch import CaseBatch, SideBatch
from orchestrator.execution.checking.checker import Checker
from orchestrator.execution.outputs.pairing import Pairing
from orchestrator.execution.retrieval.vector_index import VectorIndex
from orchestrator.plan.keys import CheckSpec
from orchestrator.plan.plans import Plan

from dataset_memory import peak_mib
from timing import ORCHESTRATOR, alternately, call, print_table

QUERIES, DOCUMENTS, BATCH = 1000, 100_000, 64
CHECKS = [{"mode": mode, "min": 0.1} for mode in ("ndcg", "mrr", "recall")]
TABLES = np.random.default_rng(0).standard_normal((3, 1009, 384), np.float32)


def embed(text):
    """A text is a number, with a minus for a query, which lies near the document of that number."""
    numbers = np.array([int(each.split()[0]) for each in text])
    noise = 5 * TABLES[2, numbers % 1009] * (numbers < 0)[:, None]
    return TABLES[0, abs(numbers) % 1009] + TABLES[1, abs(numbers) % 997] + noise


def make_texts(documents):
    corpus = {f"d{i}": f"{i} stands before some thirty words" * 5 for i in range(1, documents + 1)}
    return corpus, {f"q{i}": f"-{i}" for i in range(1, QUERIES + 1)}


def write_case(folder, scale=1):
    for name, texts in zip(("corpus", "queries"), make_texts(DOCUMENTS * scale), strict=True):
        with (folder / f"{name}.jsonl").open("w") as file:
            file.writelines(json.dumps({"_id": key, "text": text}) + "\n" for key, text in texts.items())
    (folder / "qrels.txt").write_text("".join(f"q{i} 0 d{i} 1\n" for i in range(1, QUERIES + 1)))
    files = {"corpus": "corpus.jsonl", "queries": "queries.jsonl", "qrels": "qrels.txt"}
    dataset = {"format": "retrieval", **files, "batch": BATCH}
    return {"model": f"{__file__}:embed", "dataset": dataset, "compare": CHECKS}


def ours(corpus, documents, queries):
    index = VectorIndex(corpus.by_id, by_cosine=True)
    for start in range(0, len(documents), BATCH):
        index.add(documents[start : start + BATCH])
    found = dict(zip(("documents", "scores"), index.search(queries, 100), strict=True))
    labels = PerSample(np.array([[number, 1.0]]) for number in range(QUERIES))
    batch = SideBatch({}, Samples(QUERIES, labels=labels, search=Search(corpus, list, list, 1, None)))
    checker = Checker(Plan(compare=[CheckSpec.model_validate(each) for each in CHECKS]))
    checker.update(Pairing(CaseBatch(batch, batch, batch), found, None))
    return [each.metrics["value"] for each in checker.finish().checks]


def make_peer(corpus, queries, documents, vectors):
    import torch
    from sentence_transformers import util
    from sentence_transformers.sentence_transformer.evaluation import InformationRetrievalEvaluator

    class OnEmbeddings(InformationRetrievalEvaluator):
        def embed_inputs(self, *_, **__):
            return torch.from_numpy(vectors)

    relevant = {name: {f"d{name[1:]}"} for name in queries}
    at_ten = {f"{name}_at_k": [10] for name in ("mrr", "ndcg", "accuracy", "precision_recall", "map")}
    peer = OnEmbeddings(queries, corpus, relevant, score_functions={"cosine": util.cos_sim}, **at_ten)

    def evaluate():
        figures = peer.compute_all_metrics(None, corpus_embeddings=torch.from_numpy(documents))["cosine"]
        return [figures[f"{name}@k"][10] for name in ("ndcg", "mrr", "recall")]

    return evaluate


def compare_speed():
    corpus, queries = make_texts(DOCUMENTS)
    documents, vectors = embed(corpus.values()), embed(queries.values())
    collection = Collection(Document(name, "", text) for name, text in corpus.items())
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "suite.yaml").write_text(json.dumps({"cases": [{"name": "a", **write_case(Path(folder))}]}))
        ways = {
            "InformationRetrievalEvaluator": make_peer(corpus, queries, documents, vectors),
            "ours, ranking and scoring": lambda: ours(collection, documents, vectors),
            "ours, a whole run from the files": lambda: call([*ORCHESTRATOR, "run", "."], folder),
        }
        np.testing.assert_allclose(*(way() for way in list(ways.values())[:2]), atol=1e-6)
        seconds = alternately(ways, 7)
    peer = seconds["InformationRetrievalEvaluator"]
    print_table(("way", "seconds", "speed"), [(name, f"{x:.2f}", f"{peer / x:.2f}×") for name, x in seconds.items()])


if __name__ == "__main__":
    compare_speed()
    small, large = (peak_mib(write_case, scale) for scale in (1, 10))
    row = f"{small:.0f}", f"{large:.0f}", f"{large / small:.2f}×"
    print_table(("peak at 100,000 documents, MiB", "at 1,000,000", "ratio"), [row])
