"""A case's card and the page's tables show the detail that tells what happened, and not what only surrounds it."""

import numpy as np
import pytest

from orchestrator.records.results import Baseline, Results
from orchestrator.reports import results_json
from orchestrator.session.baseline import EarlierRun, compare_with_baseline

from decoders import save_decoder, save_tokenizer
from pages import cells_of, visit, visit_case, what_overflows
from project import echoing, failing, passing

pytestmark = pytest.mark.heavy

CODE = """
import time
import numpy as np
def chatters(x):
    for i in range(200): print(f"\\x1b[32mstep {i}\\x1b[0m")
    print("10%\\r100%\\n\\x1b]8;;file:///a\\x07the last words\\x1b]8;;\\x07")
    raise ValueError("no such kernel")
def raises(x): raise ValueError("no such kernel")
def slow(x):
    time.sleep(0.02)
    return x
def quick(x):
    time.sleep(0.002)
    return x
def first_class(text): return np.tile([1.0, 0.0], (len(text), 1))
"""
SYSTEM_PROMPT = "be-helpful-" * 50 + " t3 "  # The decoder has room for only a few words.
QUESTIONS = ["t5 t9 t2", "t7 t8", "t9 t6 t6"]
NAN = {"actual": {"y": [float("nan")] * 4}, "expected": {"y": [1.0, 2.0, 3.0, 4.0]}}
LABELS, SCORES = [0, 0, 1, 0, 1, 1], np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6])
POOLED = "auc", "spearman", "pearson"


@pytest.fixture(scope="module")
def run(module_project):
    project = module_project
    project.write("code.py", CODE)
    project.write("prompts.tsv", "prompt\tlabel\n" + "".join(f"{SYSTEM_PROMPT}{each}\t1\n" for each in QUESTIONS))
    prompts = {"format": "text", "file": "prompts.tsv", "column": "prompt", "batch": 1}
    classified = {"model": "code.py:first_class", "dataset": {**prompts, "label": "label"}}
    rescaled = {"actual": {"y": (SCORES / 3).tolist()}, "expected": {"y": SCORES.tolist()}, "labels": LABELS}
    cases = [
        passing("nan", **NAN, compare={"mode": "tolerance", "atol": 0.1}),
        passing("budget", **NAN, compare={"mode": "tolerance", "atol": 0.1, "max_mismatch": "99%"}),
        passing("some", **NAN | {"actual": {"y": [1.0, 2.0, 3.0, float("inf")]}}, compare="tolerance"),
        passing("ranking", actual={"y": [[9, 1, 2], [3, 3, 1]]}, expected={"y": [[9, 2, 1]] * 2}, compare="ranking"),
        echoing("chatters"),
        echoing("raises", "expected", xfail={"reason": "Issue 12.\nIt waits for a kernel", "when": "run"}),
        failing("expected-check", xfail="rounds badly"),
        {
            "name": "generation",
            "model": save_decoder(project / "noisy.onnx", noise=0.6),
            "reference": {"model": save_decoder(project / "good.onnx")},
            "dataset": {**prompts, "tokenizer": save_tokenizer(project / "tokenizer.json")},
            "generate": {"max_new_tokens": 8, "stop": []},
            "compare": "generation",
            "benchmark": {"iterations": 2, "counters": "average"},
        },
        {"name": "top_k", **classified, "compare": "top_k"},
        {"name": "accuracy", **classified, "compare": {"mode": "accuracy", "min": 1}},
        echoing("${f}", "timed", matrix={"f": ["slow", "quick"]}, benchmark={"iterations": 3, "warmup": 1}),
        echoing("quick", "ranged", expected=None, reference={}, compare="range"),
        *({"name": mode, **rescaled, "compare": {"mode": mode, "max_drop": 0.01}} for mode in POOLED),
    ]
    return project.run(cases)


@pytest.mark.parametrize("case_id", ["nan", "budget", "some"])
def test_nan_or_infinity_leaves_no_passing_bar(browser, run, case_id):
    case = browser.show_case(run, case_id)
    assert case.locator("figure.margin.failed").first.inner_text().startswith("NaN or infinite values")
    assert case.locator("figure.margin.passed").count() == 0


def test_a_failed_ranking_shows_both_orders(browser, run):
    case = browser.show_case(run, "ranking")
    assert case.locator(".table th").all_inner_texts() == ["row", "expected order", "the model's order"]
    assert cells_of(case.locator(".table")) == [["0", "0 > 1 > 2", "0 > 2 > 1"], ["1", "0 > 1 > 2", "0 = 1 > 2"]]
    assert case.locator("mark").all_inner_texts() == ["1", "2", "2", "1", ">", "="]


@pytest.mark.parametrize("scripts", [True, False])
def test_a_log_shows_its_end_without_colour_codes(browser, run, scripts):
    page = visit(browser, run.folder / "summary.html", "#case=chatters", java_script_enabled=scripts)
    card = page.locator("details[id='case=chatters']")
    if card.get_attribute("open") is None:
        card.locator("summary").click()
    log = card.locator("pre.log")
    assert "step 199\n100%\nthe last words\n" in log.inner_text() and "x1b" not in log.inner_text()
    frame, text = log.bounding_box(), log.locator("span").bounding_box()
    assert text["y"] < frame["y"] and 0 < frame["y"] + frame["height"] - text["y"] - text["height"] < 20
    assert "\x1b[32m" in run.log("chatters")


def test_an_expected_failure_labels_its_reason_once(browser, run):
    case = browser.show_case(run, "expected")
    reason, error = case.locator("p.message").all_inner_texts()
    assert reason == "Expected to fail: Issue 12.\nIt waits for a kernel"
    assert "no such kernel" in error and case.inner_text().count("waits for a kernel") == 1
    row = case.page.locator("#cases tr", has_text="expected-check").inner_text()
    assert "Expected to fail: rounds badly · tolerance on y" in row


def test_a_known_failure_does_not_tell_its_error_twice(browser, project):
    project.write("code.py", CODE)
    suite = {"known_failures": "known.yaml", "cases": [echoing("raises"), failing("off")]}
    project.run(suite, "--update-known-failures")
    run = project.run(suite | {"cases": [echoing("raises"), failing("off", actual={"y": [3, 6]})]})
    for case_id, words in (("raises", "no such kernel"), ("off", "values mismatch")):
        messages = visit_case(browser, run, case_id).locator("p.message").all_inner_texts()
        assert messages[0] == "Expected to fail in this way" and "".join(messages).count(words) == 1


@pytest.mark.parametrize("case_id", ["generation", "top_k", "accuracy"])
def test_rows_behind_a_shared_prompt_show_where_they_differ(browser, run, case_id):
    rows = cells_of(browser.show_case(run, case_id).locator(".table").first)
    assert rows
    for sample, text, *_ in rows:
        assert text.startswith("…") and text.endswith(QUESTIONS[int(sample)]) and len(text) < 60
    if case_id != "top_k":  # Its message names no sample.
        assert f"{QUESTIONS[int(rows[0][0])]}')" in run[case_id]["message"]


def test_a_benchmarked_matrix_has_its_latencies_side_by_side(browser, run):
    page = visit(browser, run.folder / "summary.html", viewport={"width": 390, "height": 800})
    medians = [run[f"timed[f={name}]"]["benchmark"]["median_ms"] for name in ("slow", "quick")]
    ratios = [f" {median / min(medians):.3g}×" * (median > min(medians)) for median in medians]
    assert page.locator(".grid .latency").all_inner_texts() == [
        f"{median:.4g} ms{ratio}" for median, ratio in zip(medians, ratios, strict=True)
    ]
    assert not what_overflows(page)


def test_the_layers_times_name_their_statistic(browser, run):
    layers = browser.show_case(run, "generation").locator(".table", has_text="The slowest layers")
    assert layers.locator("th").last.inner_text() == "mean ms per inference"


def test_an_output_with_a_check_is_not_called_uncovered(browser, run):
    case = browser.show_case(run, "ranged")
    output = run["ranged"]["checks"][0]["output"]
    assert f"no check compares {output} with the reference's output" in case.locator("p.warning").inner_text()


@pytest.mark.parametrize("mode", POOLED)
def test_a_change_of_scale_makes_no_sample_worse(browser, run, mode):
    text = browser.show_case(run, mode).inner_text()
    assert "the drop is 0," in text and "got worse" not in text and "Lost" not in text


def test_a_baseline_shows_the_changes_that_matter(browser, project):
    project.write("code.py", CODE)
    cases = [echoing("quick", benchmark={"iterations": 3, "max_latency_ms": 1e6, "percentile": 50}), failing("off")]
    record = project.run(cases).load()
    old, new = (Results.model_validate(record) for _ in range(2))  # Two real runs would differ by chance.
    for results, median, memory, throughput in ((old, 10.0, 91.855, 100.0), (new, 20.0, 91.84, 97.0)):
        timed = results.cases[0]
        timed.benchmark.median_ms, timed.benchmark.peak_rss_mb, timed.benchmark.throughput = median, memory, throughput
        timed.benchmark.percentile_ms = timed.checks[-1].metrics["percentile_ms"] = median
    old.cases[1].checks[0].metrics["max_abs_error"] = 4
    new.baseline = Baseline(source="old", gone=[])
    for case in new.cases:
        compare_with_baseline(case, EarlierRun.from_results("old", old).outcomes[case.id])
    project.write("out/results.json", "".join(results_json.render(new)))
    page = visit(browser, project.cli("report", "out", out="again").folder / "summary.html")
    assert cells_of(page.locator(".overview > .table", has_text="Figures that moved")) == [
        ["off", "tolerance on y: max_abs_error", "4", "1", "-75%"],
        ["quick", "median_ms", "10", "20", "+100%"],
    ]
