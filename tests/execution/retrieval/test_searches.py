import numpy as np
import pytest

import decoders
import oracles
from models import save_onnx
from pages import ATTACK, cells_of, visit_case, what_overflows
from searching import (
    DOCUMENTS,
    GRADES,
    SPELT_OUT,
    WORDS,
    list_values,
    measure,
    save_embedder,
    score_words,
    write_collection,
    write_words,
)

KEEPS = {"mode": "ndcg", "min_relative": "99%"}
NOISY = WORDS + np.random.default_rng(0).normal(0, 2, WORDS.shape)
# As under dynamic quantisation, a text's embedding depends a little on its batch.
UNSTEADY = """
import itertools
calls = itertools.count()
def rising(text): return embed(text) * (1 + 1e-5 * next(calls))
def falling(text): return embed(text) * (1 - 1e-5 * next(calls))
"""
BESIDE = """
def named(text): return {"embedding": embed(text), "more": embed(text) * np.nan}
def unnamed(text): return {"more": embed(text) * np.nan, "vectors": embed(text)}
"""


@pytest.fixture
def defaults(project):
    return {"model": save_embedder(project / "m.onnx"), "pool": "mean", "dataset": write_words(project)}


def run_cases(project, defaults, *words, **cases):
    return project.run({"defaults": defaults, "cases": [{"name": x, **keys} for x, keys in cases.items()]}, *words)


def test_the_figures_are_pytrec_evals_with_ties_grades_and_few_documents(project):
    project.write("m.py", SPELT_OUT)
    cases, wanted = [], {}
    for seed, (count, k) in enumerate([(4, 10), (7, 3), (40, 10), (40, 1), (300, 20), (300, 150)]):
        random = np.random.default_rng(seed)
        names = [f"{random.choice(list('aZé9'))}{i}" for i in random.permutation(count)]
        documents = np.vstack([np.zeros(3, int), np.full(3, 2), random.integers(0, 3, (count - 2, 3))])
        queries = {f"q{i}": random.integers(1, 3, 3) for i in range(9)}
        judged = {x: random.choice(names, random.integers(1, min(count, 30)), replace=False) for x in queries}
        grades = {x: {str(name): int(random.integers(-1, 4)) for name in each} for x, each in judged.items()}
        texts = [
            {name: " ".join(map(str, vector)) for name, vector in each}
            for each in (zip(names, documents, strict=True), queries.items())
        ]
        dataset = write_collection(project, *texts, grades, tag=seed) | {"similarity": "dot"}
        cases.append({"name": str(seed), "model": "m.py:embed", "dataset": dataset, "compare": measure(k=k)})
        scores = {x: dict(zip(names, np.float64(documents @ vector), strict=True)) for x, vector in queries.items()}
        wanted[str(seed)] = pytest.approx(oracles.trec_figures(scores, grades, k), abs=1e-9)
    run = project.run([case | {"allow_warnings": ["empty-output"]} for case in cases])  # One vector is all zeros.
    assert run.code == 0 and {name: list_values(run, name) for name in wanted} == wanted


def test_no_model_profits_from_ties(project):
    """The relevant documents have the ids that trec_eval puts first."""
    project.write("m.py", SPELT_OUT)
    documents = {f"a{i}": "1 0 0" for i in range(20)} | {"odd": "0 1 0", "z1": "1 0 0", "z2": "1 0 0"}
    dataset = write_collection(project, documents, dict.fromkeys("pq", "1 0 0"), {"p": {"z1": 1}, "q": {"z2": 1}})
    case = {"dataset": dataset, "compare": measure(min=0.7)}
    run = run_cases(project, case, constant={"model": "m.py:constant"}, nearly={"model": "m.py:embed"})
    assert run.ends == {"constant": "failed", "nearly": "failed"} and list_values(run, "constant") == [0, 0, 0]
    assert (
        list_values(run, "nearly")[1:] == [0.75, 1] and "in the worst one the value is 0;" in run["nearly"]["message"]
    )


def test_documents_that_are_there_twice_fail_no_right_model(project):
    project.write("m.py", SPELT_OUT)
    documents = {f"{copy}{i}": f"{i} 5 1" for i in range(12) for copy in "ab"}
    queries = {f"q{i}": f"{i} 5 1" for i in range(12)}
    dataset = write_collection(project, documents, queries, {f"q{i}": {f"b{i}": 1} for i in range(12)})
    unjudged = {"dataset": dataset | {"qrels": None}, "compare": {"mode": "recall", "k": 3, "min": 1}}
    case = {"model": "m.py:embed", "reference": {}, "dataset": dataset, "compare": KEEPS}
    assert run_cases(project, case, "--strict", judged={}, unjudged=unjudged).code == 0


def test_only_the_references_index_shows_that_a_space_has_turned(project, defaults):
    turned = np.roll(WORDS, 1, axis=1)
    defaults |= {"model": save_embedder(project / "new.onnx", turned), "reference": {"model": "m.onnx"}}
    stored = {"dataset": defaults["dataset"] | {"index": "reference"}}
    narrow = stored | {"model": save_embedder(project / "narrow.onnx", WORDS[:, :4])}
    run = run_cases(project, defaults | {"compare": KEEPS}, own={}, stored=stored, narrow=narrow)
    assert run.ends == {"own": "passed", "stored": "failed", "narrow": "data"}
    assert run.metrics("stored")["value"] == pytest.approx(
        oracles.trec_figures(score_words(turned, WORDS), GRADES, 10)[0]
    )
    assert "have 4 values, and those of the reference's documents 6" in run["narrow"]["message"]


def test_any_way_to_run_a_side_gives_the_same_figures(project, defaults, serve):
    project.write(
        "hooks.py",
        "def pool(outputs, inputs):\n    return (outputs['tokens'] * inputs['attention_mask'][..., None]).sum(1)",
    )
    served = {"runtime": "openai", "options": serve().options, "model": None, "reference": {"model": "m.onnx"}}
    ways = {
        "plain": {},
        "fixed": {"model": save_embedder(project / "fixed.onnx", rows=4, length=9)},
        "regrouped": {"reference": {"batch": 3}},
        "hooked": {"pool": None, "postprocess": "hooks.py:pool"},
        "timed": {"benchmark": {"iterations": 4, "requests": 2}},
        "served": served,
        "loaded": served | {"benchmark": {"iterations": 6, "requests": 2}},
    }
    run = run_cases(project, defaults | {"reference": {}, "compare": measure(min=0.6)}, "--strict", **ways)
    wanted = pytest.approx(oracles.trec_figures(score_words(), GRADES, 10))
    assert run.code == 0, run.stderr
    assert all(list_values(run, x) == wanted and list_values(run, x, "reference_value") == wanted for x in ways)


def test_what_would_make_a_pass_meaningless_is_red(project, defaults):
    project.write("more.jsonl", (project / "corpus.jsonl").read_text() + '{"_id": "lost", "text": "t24"}')
    more = defaults["dataset"] | {
        "corpus": "more.jsonl",
        "tokenizer": decoders.save_tokenizer(project / "t/t.json", 25),
    }
    whole, broken = (np.vstack([WORDS, np.full(6, x)]) for x in (1, 1e30))
    shuffled = {"q0": {"d20": 1}, **{f"q{i}": {f"d{29 - i}": 1} for i in range(1, 11)}}
    project.write("shuffled.txt", "".join(f"{query} 0 {min(each)} 1\n" for query, each in shuffled.items()))
    cases = {
        "overflow": {
            "model": save_embedder(project / "o.onnx", broken),
            "dataset": more,
            "reference": {"model": save_embedder(project / "w.onnx", whole)},
        },
        "any-order": {"compare": {"mode": "recall", "k": 30, "min": 0.99}},
        "by-chance": {"dataset": defaults["dataset"] | {"qrels": "shuffled.txt"}},
        "constant": {
            "model": save_embedder(project / "c.onnx", WORDS * 0 + 1),
            "dataset": defaults["dataset"] | {"qrels": None},
        },
        "unpooled": {"pool": None},
    }
    run = run_cases(project, defaults | {"reference": {}, "compare": KEEPS}, **cases)
    assert "passed" not in run.ends.values(), run.stderr
    said = (
        "the document 'lost: t24' overflows",
        "a random order scores 1, so lower `k`",
        "answers are worthless",
        "would have passed",
        "a `pool`",
    )
    assert [words in run[name]["message"] for name, words in zip(cases, said, strict=True)] == [True] * 5, run.stderr


@pytest.mark.parametrize(
    "keys, words",
    [
        ({"compare": "tolerance"}, "nothing would judge which documents are found"),
        ({"compare": None}, "nothing would judge which documents are found"),
        ({"compare": [KEEPS, "rounding"]}, "can't judge a search"),
        ({"compare": [KEEPS, "top_k"]}, "can't judge a search"),
        ({"state": "keep"}, "starts each text fresh"),
        ({"labels": [1]}, "`labels`"),
        ({"reference": None, "compare": measure(), "index": "reference"}, "needs a `reference`, to embed"),
    ],
)
def test_keys_that_dont_go_with_it(project, defaults, keys, words):
    keys = dict(keys)
    defaults["dataset"]["index"] = keys.pop("index", "own")
    run = run_cases(project, defaults | {"reference": {}, "compare": KEEPS}, a=keys)
    assert run.code == 2 and words in run.stderr


def test_a_recorded_search_stands_in_for_the_reference(project, defaults):
    defaults |= {"expected": "found.npz", "compare": KEEPS}
    project.write("suite.yaml", [{"name": "a", **defaults}])
    assert project.cli("record", "suite.yaml").code == 0
    run = run_cases(project, defaults, "--strict", a={}, noisy={"model": save_embedder(project / "n.onnx", NOISY)})
    assert run.ends == {"a": "passed", "noisy": "failed"}, run.stderr
    project.write("corpus.jsonl", '{"_id": "new", "text": "t1"}\n' + (project / "corpus.jsonl").read_text())
    run = run_cases(project, defaults, noisy={"model": "n.onnx"})
    assert run.ends == {"noisy": "data"} and "was recorded on another corpus" in run["noisy"]["message"]


def test_an_overflow_in_float16_counts_if_it_spoils_a_document_that_nobody_finds(project, defaults):
    graph = """g (int64[B,S] input_ids) => (float[B,S,6] y) {
        x = Gather(words, input_ids)  big = Gather(large, input_ids)  huge = Mul(big, big)  gone = Div(big, huge)
        tiny = Mul(gone, scale)  own = Gather(rare, input_ids)  square = Mul(own, own)  small = Mul(square, scale)
        both = Add(tiny, small)  sum = Add(x, both)  y = Cast<to=1>(sum) }"""
    # Only float32 tells t24 from t25, so rounding swaps documents. The one with t26 comes last for every query.
    words = np.vstack([abs(WORDS), np.ones((3, 6))])
    for name, last in (("harmless", 0), ("harmful", 300)):
        rare = np.vstack([WORDS * 0, np.outer([0, 0.4, last], np.ones(6))])
        tables = {"words": words, "large": words * 0 + 300, "rare": rare, "scale": -1e-3}
        save_onnx(project / f"{name}.onnx", graph, {x: np.float16(y) for x, y in tables.items()})
    texts = ["t26", *(f"t{a} t{b} t{twin}" for twin in (24, 25) for a in range(12) for b in range(12, 18))]
    more = "".join(f'{{"_id": "x{i}", "text": "{text}"}}\n' for i, text in enumerate(texts))
    project.write("corpus.jsonl", (project / "corpus.jsonl").read_text() + more)
    defaults["dataset"]["tokenizer"] = decoders.save_tokenizer(project / "t/t.json", 27)
    cases = {name: {"model": f"{name}.onnx"} for name in ("harmless", "harmful")}
    run = run_cases(project, defaults | {"compare": measure()}, **cases)
    assert run.ends == {"harmless": "passed", "harmful": "failed"}, run.stderr
    assert "on a float16 device it overflows" in run["harmful"]["message"]


def test_other_checks_read_only_the_embedding(project, defaults):
    run = run_cases(project, defaults, "--strict", a={"reference": {}, "compare": [KEEPS, "tolerance"]})
    assert run.code == 0 and [each["output"] for each in run["a"]["checks"]] == ["documents", "embedding"]


def test_a_text_that_the_model_refuses_is_named(project, defaults):
    project.write("m.py", "def embed(input_ids):\n    assert input_ids.shape[1] < 99\n    return input_ids[:, :2]")
    project.write("corpus.jsonl", (project / "corpus.jsonl").read_text() + f'{{"_id": "long", "text": "{"t1 " * 99}"}}')
    message = run_cases(project, defaults, a={"model": "m.py:embed", "compare": measure()})["a"]["message"]
    assert "The text 'long: t1 t1" in message and "99 tokens" in message and "`max_length`" in message


@pytest.mark.parametrize("width", [390, 1280])
def test_the_report_shows_each_query_that_got_worse(project, defaults, browser, width):
    for name in ("corpus.jsonl", "queries.jsonl", "qrels.tsv"):
        project.write(name, (project / name).read_text().replace("d1\t", f"{ATTACK}\t").replace('"d1"', f'"{ATTACK}"'))
    model = save_embedder(project / "n.onnx", NOISY)
    run = run_cases(project, defaults, a={"model": model, "reference": {"model": "m.onnx"}, "compare": KEEPS})
    ranked = [
        {x: sorted(each, key=each.get, reverse=True) for x, each in score_words(y).items()} for y in (NOISY, WORDS)
    ]
    case = visit_case(browser, run, "a", viewport={"width": width, "height": 800})
    shown, query = {}, None
    for row in cells_of(case.locator(".table", has_text="Lost")):
        name, _, text = row[0].replace(ATTACK, "d1").partition(": ")
        if len(row) == 3:
            query = name
        else:
            assert text == decoders.spell(DOCUMENTS[name]) and row[1] == str(GRADES[query].get(name) or "")
            assert [int(each) for each in row[2:]] == [side[query].index(name) + 1 for side in ranked]
            shown.setdefault(query, []).append(name)
    assert len(shown) == run.metrics("a")["lost"] > 1 and all(f"d{x[1:]}" in names for x, names in shown.items())
    assert not what_overflows(case.page)


def test_without_judgements_a_copy_of_a_document_is_as_good(project):
    project.write("m.py", SPELT_OUT + UNSTEADY)
    texts = [f"{np.cos(i / 2):.3f} {np.sin(i / 2):.3f}" for i in range(12)]
    documents = {f"{copy}{i}": text for copy in "ab" for i, text in enumerate(texts)}
    dataset = write_collection(project, documents, dict(enumerate(texts)), {}) | {"qrels": None, "similarity": "dot"}
    case = {"reference": {"model": "m.py:rising"}, "dataset": dataset, "compare": measure(k=1, min=1)}
    run = project.run([{"name": x, "model": f"m.py:{x}", **case} for x in ("falling", "constant")])
    assert run.ends == {"falling": "passed", "constant": "failed"}, run.stderr


def test_outputs_beside_the_embedding_may_hold_nan_only_if_unchecked(project):
    project.write("m.py", SPELT_OUT + BESIDE)
    dataset = write_collection(project, {"a": "1 0", "b": "0 1", "c": "1 1"}, {"q": "1 0"}, {"q": {"a": 1}})
    cases = {"named": {}, "meant": {"unchecked": "more"}, "picked": {"model": "m.py:unnamed", "unchecked": "more"}}
    run = run_cases(project, {"model": "m.py:named", "dataset": dataset, "compare": measure(k=1, min=1)}, **cases)
    assert list(run.ends.values()) == ["failed", "passed", "passed"], run.stderr
    assert "'more' holds NaN before `retrieval`" in run["named"]["message"]


BLANKING = """
def blanks(text): return (x := embed(text)) * (x[:, 2:] == 0)
def even(text): return (x := embed(text)) * ((x[:, 2:] == 0) | (x[:, 1:2] % 2 == 1))
def odd(text): return (x := embed(text)) * ((x[:, 2:] == 0) | (x[:, 1:2] % 2 == 0))
"""


def test_a_model_that_blanks_the_other_documents_is_no_pass(project):
    project.write("m.py", SPELT_OUT + BLANKING)
    documents = {"a": "1 0 0", "b": "0 1 0", **{f"d{i}": f"1 {i} 5" for i in range(30)}}
    dataset = write_collection(project, documents, {"p": "1 0 0", "q": "0 1 0"}, {"p": {"a": 1}, "q": {"b": 1}})
    case = {"dataset": dataset, "reference": {"model": "m.py:embed"}, "compare": {"mode": "ndcg", "k": 2, "min": 0.9}}
    cases = {
        "right": {"model": "m.py:embed"},
        "blanks": {"model": "m.py:blanks"},
        "alone": {"model": "m.py:blanks", "reference": None},
        "as-many": {"model": "m.py:odd", "reference": {"model": "m.py:even"}},
        "the-same": {"model": "m.py:odd", "reference": {"model": "m.py:odd"}},
    }
    run = run_cases(project, case, **cases)
    assert list(run.ends.values()) == ["passed", "failed", "failed", "failed", "passed"]
    assert all("embeds 30 documents as all zeros, first 'd0:" in run[name]["message"] for name in ("blanks", "alone"))
    assert "embeds 15 documents as all zeros, first 'd1:" in run["as-many"]["message"]
