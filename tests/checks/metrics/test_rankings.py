"""`ndcg`, `mrr` and `recall` on a `group`'s rows, and on rows of scores."""

import itertools

import numpy as np
import pytest

import orchestrator
from orchestrator.checks.metrics.rankings.rank_metrics import Mrr, Ndcg, RankOptions, Recall

import oracles
from searching import MODES, list_values, measure, write_lines

RERANKERS = """
import numpy as np
def read(query, passage): return np.float32([each.split()[-1] for each in passage])
def two(query, passage): return read(query, passage)[:, None] * np.float32([5, 6])
def three(query, passage): return read(query, passage)[:, None] * np.float32([1, 2, 3])
def backwards(query, passage): return -read(query, passage)
def constant(query, passage): return 0 * read(query, passage) + 1
def saturated(query, passage): return np.minimum(read(query, passage), 15)
def top_reversed(query, passage): return np.where((x := read(query, passage)) < 10, x, 30 - x)
def one_swap(query, passage): return np.where((x := read(query, passage)) == 13, 14.5, x)
"""


def write_groups(project, rows, **keys):
    project.write("m.py", RERANKERS)
    table = [{"id": x, "query": f"about {x}", "passage": f"it is {score}", "grade": grade} for x, score, grade in rows]
    dataset = {"format": "text", "file": write_lines(project, "pairs.jsonl", table), "column": ["query", "passage"]}
    return dataset | {"label": "grade", "group": "id", "batch": 4, **keys}


def by_trec(rows, k):
    """A row's id sorts the later, the less relevant it is."""
    scores, grades = {}, {}
    for i, (group, score, grade) in enumerate(rows):
        scores.setdefault(str(group), {})[f"{5 - grade}-{i}"] = float(score)
        grades.setdefault(str(group), {})[f"{5 - grade}-{i}"] = grade
    return pytest.approx(oracles.trec_figures(scores, grades, k), abs=1e-9)


def test_scattered_groups_with_ties_score_as_in_trec_eval(project):
    rows = np.random.default_rng(0).integers((0, 0, -1), (25, 4, 3), (110, 3)).tolist()
    dataset, first = write_groups(project, rows), list(dict.fromkeys(x for x, *_ in rows))[:7]
    project.write("totals.csv", "id,query,passage,grade\n1,a,2,1\n1,a,1,0\nTotal,,,1")
    cases = {
        "one": {},
        "two": {"model": "m.py:two", "reference": {"model": "m.py:read", "batch": 7}},
        "limited": {"dataset": dataset | {"limit": 7}},
        "ignoring": {"compare": measure(k=3, ignore=-1)},
        "three": {"model": "m.py:three"},
        "ungrouped": {"dataset": dataset | {"group": None}},
        "totals": {"dataset": dataset | {"file": "totals.csv"}},
        "out-of-step": {"dataset": dataset | {"limit": 7, "label": None}, "labels": [x[2] for x in rows]},
    }
    defaults = {"model": "m.py:read", "dataset": dataset, "compare": measure(k=3)}
    run = project.run({"defaults": defaults, "cases": [{"name": name, **keys} for name, keys in cases.items()]})
    assert list(run.ends.values()) == ["passed"] * 4 + ["data"] * 4, run.stderr
    assert (
        list_values(run, "one")
        == list_values(run, "two")
        == list_values(run, "two", "reference_value")
        == by_trec(rows, 3)
    )
    assert list_values(run, "limited") == by_trec([x for x in rows if x[0] in first], 3)
    assert list_values(run, "ignoring") == by_trec([x for x in rows if x[2] >= 0], 3)
    assert run.metrics("one")["samples"] == len({group for group, _, grade in rows if grade > 0}) < 25
    assert "totals.csv:4: the row has no text" in run["totals"]["message"]
    assert "`region` can pick one" in run["three"]["message"] and "`group` names" in run["ungrouped"]["message"]


@pytest.mark.parametrize("label", ["grade", None])
def test_a_file_that_lists_the_best_first_helps_no_model(project, label):
    rows = [(group, 9 - place, int(not place)) for group in "abcdefgh" for place in range(5)]
    case = {"reference": {"model": "m.py:read"}, "dataset": write_groups(project, rows, label=label)}
    case["compare"] = {"mode": "mrr", "k": 1, "min": 0.5, "confidence": 0.9}
    run = project.run([{"name": x, "model": f"m.py:{x}", **case} for x in ("read", "constant", "backwards")])
    assert run.ends == {"read": "passed", "constant": "failed", "backwards": "failed"}
    assert run.metrics("constant")["value"] == 0 and "at rank 5 (in a tie), and" in run["constant"]["message"]
    assert run.metrics("read")["value_bound"] == pytest.approx(0.1 ** (1 / 8), abs=0.01)
    worst = run["backwards"]["checks"][0]["explanation"]["samples"][0]
    ranks = [(each["text"], each["rank"], each["reference_rank"]) for each in worst["ranked"]]
    assert (worst["text"], ranks) == ("a: about a", [("it is 5", 1, 5), ("it is 9", 5, 1)])


def test_without_labels_ndcg_is_no_pass_for_the_right_ten_in_a_wrong_order(project):
    rows = [(group, (score + group) % 20, 0) for group in range(6) for score in range(20)]
    case = {"reference": {"model": "m.py:read"}, "dataset": write_groups(project, rows, label=None)}
    case["compare"] = {"mode": "ndcg", "min": 0.99}
    ends = {"read": "passed", "one_swap": "passed", "saturated": "failed", "top_reversed": "failed"}
    run = project.run([{"name": x, "model": f"m.py:{x}", **case} for x in ends])
    assert run.ends == ends and {run.metrics(x)["value"] for x in ends} == {1}, run.stderr
    discounts, grades = 1 / np.log2(np.arange(2, 12)), np.arange(1, 11)
    assert f"the value is {grades @ discounts / (grades[::-1] @ discounts):.4f}" in run["top_reversed"]["message"]
    assert "what the reference has at rank 1, the model has at rank 10" in run["top_reversed"]["message"]
    assert [run.metrics(x)["lost"] for x in ends] == [0, 6, 6, 6]


def test_a_limit_on_groups_in_one_piece_takes_the_first_stored_rows(project):
    rows = [(group, place, int(place == group % 3)) for group in range(6) for place in range(3)]
    dataset, labels = write_groups(project, rows, label=None), [x[2] for x in rows]
    case = {"model": "m.py:read", "compare": measure(k=1)}
    cases = [
        {"name": "first", "dataset": dataset | {"limit": 4}, "labels": labels, **case},
        {"name": "too-many", "dataset": dataset | {"limit": 7}, "labels": [*labels, 0], **case},
    ]
    run = project.run(cases)
    assert run.ends == {"first": "passed", "too-many": "data"} and list_values(run, "first") == [1 / 4] * 3


def test_groups_that_are_shorter_than_k_or_mixed_prove_nothing(project):
    rows = [(group, place, place == 0) for group in range(30) for place in range(5 if group else 11)]
    dataset = write_groups(project, rows, label=None)
    cases = {
        "agreeing": {"compare": {"mode": "recall", "min_relative": "95%"}},
        "labelled": {"dataset": dataset | {"label": "grade"}, "compare": {"mode": "recall", "min": 0.95}},
        "top": {"compare": "top_k"},
        "default": {"dataset": dataset | {"label": "grade"}, "reference": None},
    }
    defaults = {"model": "m.py:backwards", "reference": {"model": "m.py:read"}, "dataset": dataset}
    run = project.run({"defaults": defaults, "cases": [{"name": name, **keys} for name, keys in cases.items()]})
    assert list(run.ends.values()) == ["failed", "failed", "data", "data"], run.stderr
    said = "so lower `k`", "so lower `k`", "would mix the rows of several groups", "such as ndcg"
    assert all(words in run[name]["message"] for name, words in zip(cases, said, strict=True)), run.stderr


def test_rows_of_scores_take_grades_or_the_right_ones_number():
    scores = np.float32([[3, 2, 1], [1, 1, 0], [0, 5, 7]])
    for labels in ([1, 0, 2], np.eye(3)[[1, 0, 2]]):
        values = [
            orchestrator.compare(scores, mode=x, labels=labels, k=2, min=0.7).metrics["value"] for x in MODES[::2]
        ]
        assert values == pytest.approx([(2 / np.log2(3) + 1) / 3, 1])


@pytest.mark.parametrize("kind", [Ndcg, Mrr, Recall])
@pytest.mark.parametrize("k", [1, 3, 9])
def test_chance_is_the_mean_over_all_orders(kind, k):
    metric, ideal = kind(RankOptions(k=k, min=0)), np.array([3.0, 1.0])
    values = [metric.score_gains(np.array(order[:k]), ideal) for order in itertools.permutations([3, 1, 0, 0, 0])]
    assert metric.score_by_chance(5, ideal) == pytest.approx(np.mean(values))


def test_without_labels_mrr_asks_for_the_references_very_best(project):
    rows = [(group, (score + group) % 40, 0) for group in range(6) for score in range(40)]
    case = {"reference": {"model": "m.py:read"}, "dataset": write_groups(project, rows, label=None)}
    case["compare"] = {"mode": "mrr", "k": 3, "min": 0.99}
    project.write(
        "n.py", "from m import read\ndef third_first(query, passage): return (x := read(0, passage)) + 9 * (x == 37)"
    )
    run = project.run([{"name": x, "model": x, **case} for x in ("m.py:read", "n.py:third_first")])
    assert list(run.ends.values()) == ["passed", "failed"]
    assert "graded by the reference's order, the value is 0.5;" in run["n.py:third_first"]["message"]
