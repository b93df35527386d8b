"""Our figures for searches and choices, beside those of the libraries that define them.

python ranking_figures.py xquad xquad.en.json
python ranking_figures.py choices xquad.en.json     (it needs the packages lm-eval and accelerate)
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

import oracles
from smol_lm import FP32, HUB, REPO, REVISION, checkpoint, result_of
from timing import ORCHESTRATOR, bert_file, call, print_table

MODES, BATCH = ("ndcg", "mrr", "recall"), 16


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def embed_plainly(file, texts):
    import onnxruntime
    import tokenizers

    session, vectors = onnxruntime.InferenceSession(bert_file(f"onnx/{file}")), []
    tokenizer = tokenizers.Tokenizer.from_file(str(bert_file("tokenizer.json")))
    tokenizer.enable_truncation(256)
    tokenizer.enable_padding()
    for start in range(0, len(texts), BATCH):
        encoded = tokenizer.encode_batch(texts[start : start + BATCH])
        ids, mask = (np.array([getattr(each, field) for each in encoded]) for field in ("ids", "attention_mask"))
        (tokens,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
        vectors += list((tokens * mask[..., None]).sum(axis=1))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def xquad(passages, folder):
    """Each question is a query, for which only its own passage is relevant."""
    corpus = {f"p{i}": each["context"] for i, each in enumerate(passages)}
    queries = {x["id"]: x["question"] for each in passages for x in each["qas"]}
    grades = {x["id"]: {f"p{i}": 1} for i, each in enumerate(passages) for x in each["qas"]}
    for name, texts in (("corpus", corpus), ("queries", queries)):
        write_lines(folder / f"{name}.jsonl", ({"_id": key, "text": text} for key, text in texts.items()))
    (folder / "qrels").mkdir()
    (folder / "qrels/test.tsv").write_text("".join(f"{query} 0 {min(each)} 1\n" for query, each in grades.items()))
    call([*ORCHESTRATOR, "run", "retrieval", "--var", f"data={folder}", "--out", "out"], folder)
    cases = {each["id"]: each["checks"] for each in json.loads((folder / "out/results.json").read_bytes())["cases"]}
    fp32, int8 = (
        [embed_plainly(file, list(texts.values())) for texts in (queries, corpus)]
        for file in ("model.onnx", "model_quantized.onnx")
    )

    def make_row(title, case, figure, asked, stored):
        scores = {
            x: dict(zip(corpus, row, strict=True)) for x, row in zip(queries, (asked @ stored.T).tolist(), strict=True)
        }
        pairs = zip(cases[case], oracles.trec_figures(scores, grades, 10), strict=True)
        return title, *(f"{value:.6f}" for check, theirs in pairs for value in (check["metrics"][figure], theirs))

    rows = [
        make_row("float32", "finds-what-is-relevant", "reference_value", *fp32),
        make_row("int8", "finds-what-is-relevant", "value", *int8),
        make_row("int8 on float32's index", "keeps-the-index", "value", int8[0], fp32[1]),
    ]
    print_table(("model", *(title for mode in MODES for title in (f"`{mode}`", "pytrec_eval"))), rows)
    print("int8 keeps this share of float32's ten best:", cases["finds-the-same-documents"][0]["metrics"]["value"])


def by_the_harness(pairs):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM
    from transformers import PreTrainedTokenizerFast

    # AutoTokenizer drops this checkpoint's rule for digits, and so cuts two spaces before one otherwise.
    own = PreTrainedTokenizerFast(tokenizer_file=str(checkpoint() / "tokenizer.json"), eos_token="<|im_end|>")
    model = HFLM(REPO, revision=REVISION, tokenizer=own, dtype="float32", device="cpu", batch_size=8)
    requests = [Instance("loglikelihood", {}, pair, i) for i, pair in enumerate(pairs)]
    return [likelihood for likelihood, _ in model.loglikelihood(requests, disable_tqdm=True)]


def choices(passages, folder):
    """A passage's first question has the answers to its first four as choices. Every third context ends in a space."""
    rows = []
    for i, each in enumerate(x for x in passages[:40] if len(x["qas"]) >= 4):
        answers = np.roll([x["answers"][0]["text"] for x in each["qas"][:4]], i % 4).tolist()
        prompt = f"{each['context']}\nQuestion: {each['qas'][0]['question']}\nAnswer:{' ' * (i % 3 == 0)}"
        rows += [{"prompt": prompt, "answers": answers, "right": i % 4}] * (len(set(answers)) == 4)
    write_lines(folder / "questions.jsonl", rows)
    theirs = np.reshape(by_the_harness([(x["prompt"], f" {y}") for x in rows for y in x["answers"]]), (-1, 4))
    np.save(folder / "scores.npy", theirs.astype(np.float32))
    dataset = {"format": "choices", "file": str(folder / "questions.jsonl"), "tokenizer": HUB, "batch": 6}
    dataset |= {"context": "{prompt}", "choices": "answers", "label": "right"}
    checks = [{"mode": "tolerance", "atol": 1e-2}, {"mode": "accuracy", "min": 0.3}]
    accuracy, table = np.mean(theirs.argmax(axis=1) == [x["right"] for x in rows]), []
    for title, model in (("transformers", HUB), ("ONNX, with a cache", FP32)):
        result = result_of(model=model, dataset=dataset, expected=str(folder / "scores.npy"), compare=checks)
        near, right = (each["metrics"] for each in result["checks"])
        table.append((title, theirs.size, f"{near['max_abs_error']:.1e}", f"{right['value']:.4f}", f"{accuracy:.4f}"))
    print_table(("our side", "choices", "largest difference", "`accuracy`", "the harness's"), table)


if __name__ == "__main__":
    which, data = sys.argv[1:]
    paragraphs = [each for article in json.loads(Path(data).read_bytes())["data"] for each in article["paragraphs"]]
    with tempfile.TemporaryDirectory() as name:
        {"xquad": xquad, "choices": choices}[which](paragraphs, Path(name))
