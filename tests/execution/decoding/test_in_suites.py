"""One run of many cases on a tiny decoder, whose right answers are computed again in numpy."""

import math

import numpy as np
import pytest

from decoders import (
    CONTEXT,
    PAST,
    PRESENT,
    VOCABULARY,
    WIDTH,
    answer,
    log_probabilities,
    save_decoder,
    save_stateful,
    save_tokenizer,
    spell,
    weights,
)

PROMPTS = [[5], [2, 9, 9, 17, 3], [11, 4], [20, 1, 6]]
STEPS, NOISE = 10, 0.1
ANSWERS = [answer(prompt, STEPS) for prompt in PROMPTS]
STOP = ANSWERS[0][3]
STOPPED = [each[: [*each, STOP].index(STOP)] for each in ANSWERS]
BOOK = np.random.default_rng(2).integers(0, VOCABULARY, 101).tolist()
WINDOWS = [BOOK[start : start + 20] for start in range(0, len(BOOK), 20)]
CORPUS = {"format": "corpus", "file": "book.txt", "tokenizer": "tokenizer.json", "window": 20, "batch": 4}
TABLE = {"format": "text", "file": "prompts.tsv", "column": "prompt", "tokenizer": "tokenizer.json", "batch": 3}
TALK = {"dataset": TABLE, "generate": {"max_new_tokens": STEPS}}
CLOSE, GOOD = {"mode": "kl", "max": 1e-5}, {"model": "good.onnx"}
FORMS = {
    "plain": {"model": "good.onnx"},
    "no-positions": {"model": "counting.onnx", "dataset": TABLE | {"batch": 1}},
    "no-cache": {"model": "uncached.onnx"},
    "cache-off": {"model": "good.onnx", "kv_cache": False},
    "merged": {"model": "merged.onnx"},
    "float16-cache": {"model": "float16.onnx"},
    "bfloat16-cache": {"model": "bfloat16.onnx"},
    "openvino": {"model": "good.onnx", "runtime": "openvino"},
    "openvino-merged": {"model": "merged.onnx", "runtime": "openvino"},
    "stateful": {"model": "stateful.xml"},
    "stateful-cache-off": {"model": "stateful.xml", "kv_cache": False},
    "evaluator": {"model": "good.onnx", "runtime": "onnx"},
    "function": {"model": "code.py:forward", "dataset": TABLE | {"batch": 1}},
}
SELF_CHECKS = {"cache": {"kv_cache": False}, "padding": {"batch": 1}, "source": GOOD}
FOUND_BY = {
    "good": [],
    "cache": ["cache", "source"],
    "positions": ["cache", "padding", "source"],
    "padding": ["padding", "source"],
}
LONG = {"inputs": {"input_ids": [[1] * (CONTEXT + 1)]}, "generate": {"max_new_tokens": 2}}
LARGER = {"tokenizer": "larger/tokenizer.json"}
REFUSED = {
    "long": (LONG, "49 tokens, which is longer than the model's context of 48"),
    "long-on-openvino": (LONG | {"runtime": "openvino"}, "context of 48"),
    "long-stateful": (LONG | {"model": "stateful.xml"}, "context of 48"),
    "long-counting": (LONG | {"model": "counting.onnx", "runtime": "openvino"}, "context of 48"),
    "long-from-2": (LONG | {"model": "offset.onnx", "feed": {"at": "position_ids"}}, "context of 46"),
    "long-renamed": (
        LONG | {"model": "offset.onnx", "feed": {"at": "position_ids"}, "runtime": "openvino"},
        "context of 46",
    ),
    "ids-as-logits": (TALK | {"expected": {"tokens": "answers.npy"}, "compare": CLOSE}, "needs a `reference`"),
    "ids-alone": (TALK | {"reference": {}, "unchecked": "logits", "compare": CLOSE}, "no such output"),
    "prompts-mask": (TALK | {"reference": {}, "compare": CLOSE | {"mask": "attention_mask"}}, "says nothing of"),
    "long-merged": (LONG | {"model": "merged.onnx"}, "context of 48"),
    "long-unstated": (LONG | {"model": "code.py:forward"}, "beyond the model's context or its vocabulary"),
    "long-answer": (TALK | {"generate": {"max_new_tokens": CONTEXT}}, "lower `max_new_tokens`"),
    "long-window": ({"dataset": CORPUS | {"window": 60}}, "`window` in `dataset`"),
    "tokenizer": (TALK | {"dataset": TABLE | LARGER}, "beyond the model's vocabulary of 24"),
    "tokenizer-on-a-text": ({"dataset": CORPUS | LARGER, "runtime": "openvino"}, "beyond the model's vocabulary"),
    "id": ({"inputs": {"input_ids": [[1, 24]]}, "runtime": "openvino"}, "id 24 is beyond"),
    "input": (TALK | {"model": "asking.onnx"}, "nothing feeds 'mood'"),
    "encoder": (TALK | {"model": "translator.onnx"}, "encoder-decoder"),
    "stop": (TALK | {"generate": {"max_new_tokens": 2, "stop": "the end"}}, "is not one token"),
    "empty-prompt": (LONG | {"inputs": {"input_ids": [[1]], "attention_mask": [[0]]}}, "has no tokens"),
    "own-cache": (LONG | {"inputs": {"input_ids": [[1]], PAST: {"fill": 0, "shape": [1, 1, 0, 6]}}}, "keeps the cache"),
    "empty-text": ({"dataset": CORPUS | {"file": "empty.txt"}}, "holds no text"),
}


def cases():
    for form, keys in FORMS.items():
        loose = {"mode": "kl", "max": 1e-2} if "16" in form else CLOSE
        said = {"compare": loose, "reference": GOOD} if "16" in form else {"expected": {"tokens": "answers.npy"}}
        yield {"name": f"says {form}", **TALK, **keys, **said}
        reads = {key: value for key, value in keys.items() if key in ("model", "runtime")}
        yield {"name": f"reads {form}", **reads, "dataset": CORPUS, "reference": GOOD, "compare": loose}
    for fault in FOUND_BY:
        for check, reference in SELF_CHECKS.items():
            yield {
                "name": f"{fault} {check}",
                "model": f"{fault}.onnx",
                **TALK,
                "reference": reference,
                "compare": CLOSE,
            }
    for name, (keys, _) in REFUSED.items():
        yield {"name": name, **GOOD, "compare": "range", **keys}
    yield {"name": "by default", "model": "cache.onnx", **TALK, "reference": GOOD}
    noisy = {"model": "noisy.onnx", "reference": GOOD}
    scores = [{"mode": "kl", "max_mean": 1}, {"mode": "perplexity", "max_relative": 2}]
    agreement = {"mode": "ranking", "k": 1, "min_accuracy": 0.5}
    yield {"name": "scores", **noisy, "dataset": CORPUS, "compare": [*scores, agreement]}
    sure = [check | {"confidence": 0.95} for check in (*scores, {"mode": "top_k", "k": 20, "min_accuracy": 0.1})]
    for window in (5, 40):
        yield {"name": f"bounds {window}", **noisy, "dataset": CORPUS | {"window": window}, "compare": sure}
    same_top = [CLOSE, {"mode": "ranking", "k": 1}]
    yield {"name": "window", "model": "window.onnx", "reference": GOOD, "dataset": CORPUS, "compare": same_top}
    led = [{"mode": "generation", "max_gap": 0}, {"mode": "kl", "max_mean": 1}]
    yield {"name": "parting", **noisy, **TALK, "compare": led}
    yield {"name": "any-gap", **noisy, **TALK, "compare": {"mode": "generation", "max_gap": 100}}
    labelled, wer = TABLE | {"label": "stopped"}, {"mode": "wer", "max": 0}
    for name, stop in (("id", STOP), ("token", [f"t{STOP}"])):
        generate = {"max_new_tokens": STEPS, "stop": stop}
        yield {"name": f"stop {name}", **GOOD, "dataset": labelled, "generate": generate, "compare": wer}
    ending = TALK | {"dataset": labelled | {"tokenizer": "ending/tokenizer.json"}}
    yield {"name": "stop eos", **GOOD, **ending, "reference": {"batch": 2}, "compare": [wer, CLOSE, "generation"]}
    yield {"name": "stop typed", **GOOD, **ending, "expected": {"tokens": STOPPED}, "compare": ["exact", wer]}
    yield {"name": "stop early", "model": "hasty.onnx", "reference": GOOD, **ending, "compare": "generation"}
    yield {"name": "nan", "model": "nan.onnx", **TALK, "reference": {}, "unchecked": "logits", "compare": "exact"}
    yield {"name": "nan reference", **GOOD, **TALK, "reference": {"model": "nan.onnx"}, "compare": wer | {"max": 9}}
    yield {"name": "nothing to turn off", "model": "uncached.onnx", **TALK, "reference": {"kv_cache": False}}
    unread = {"expected": {"tokens": "answers.npy"}, "compare": wer}
    yield {"name": "unread", **GOOD, **ending, **unread}
    cached = {
        "model": "cache.onnx",
        "reference": {"kv_cache": False},
        "compare": CLOSE,
        "inputs": {"input_ids": PROMPTS[:1]},
    }
    yield {"name": "one step", **cached, "generate": {"max_new_tokens": 1}}
    yield {"name": "stops at once", **cached, "generate": {"max_new_tokens": 9, "stop": ANSWERS[0][0]}}
    yield {"name": "dumped", **TALK, "actual": {"tokens": "answers.npy"}, "reference": GOOD, "compare": "exact"}
    logits = {"logits": (log_probabilities([3, 4])[None]).tolist()}
    yield {"name": "one call", **GOOD, "inputs": {"input_ids": [[3, 4]]}, "expected": logits, "compare": CLOSE}
    own = {"input_ids": [[3]], "attention_mask": [[1]], PAST: {"fill": 0, "shape": [1, 1, 0, WIDTH]}}
    yield {"name": "one call with a cache", **GOOD, "inputs": own, "reference": {}}
    timing = {"iterations": 6, "warmup": 1, "max_ttft_ms": 1e5, "min_tokens_per_second": 1e9, "max_ratio": 1e3}
    timing |= {"shapes": [{"input_ids": [2, 30]}], "counters": "average"}
    yield {
        "name": "timed",
        "model": "stateful.xml",
        **ending,
        "reference": GOOD | {"batch": 1},
        "benchmark": timing | {"requests": 2},
    }


@pytest.fixture(scope="module")
def run(module_project):
    project = module_project
    forms = {
        "good": {},
        "noisy": {"noise": NOISE},
        "counting": {"positions": False},
        "uncached": {"cache": None},
        "merged": {"merged": True},
        "offset": {"start": np.int64(2), "positions_as": "at"},
        "window": {"window": 12},
        "asking": {"also": "float[B] mood"},
        "translator": {"also": "float[B, E, 6] encoder_hidden_states"},
        "nan": {"unit": np.float32(np.nan)},
        "hasty": {
            "head": np.float32(np.arange(VOCABULARY) == STOP) * np.ones((WIDTH, 1), "f4"),
            "words": weights()["words"] + 9,
        },
        **{name: {"cache": name} for name in ("float16", "bfloat16")},
        **{fault: {"fault": fault} for fault in ("cache", "positions", "padding")},
    }
    for name, keys in forms.items():
        save_decoder(project / f"{name}.onnx", **keys)
    save_stateful(project / "good.onnx", project / "stateful.xml")
    save_tokenizer(project / "tokenizer.json")
    save_tokenizer(project / "ending/tokenizer.json", end=STOP)
    save_tokenizer(project / "larger/tokenizer.json", VOCABULARY + 1)
    np.savez(project / "weights.npz", **weights())
    np.save(project / "answers.npy", ANSWERS)
    code = f"""
        import numpy as np
        own = dict(np.load({str(project / "weights.npz")!r}))
        def forward(input_ids):
            counts = np.arange(1, input_ids.shape[1] + 1)
            x = own["words"][input_ids] + own["places"][counts - 1]
            return {{"logits": np.tanh(x + x.cumsum(axis=1) / counts[:, None].astype("f4")) @ own["head"]}}
    """
    project.write("code.py", code)
    project.write("book.txt", spell(BOOK))
    project.write("empty.txt", " \n")
    rows = [f"{spell(prompt)}\t{spell(said)}" for prompt, said in zip(PROMPTS, STOPPED, strict=True)]
    project.write("prompts.tsv", "\n".join(["prompt\tstopped", *rows]))
    return project.run(list(cases()), "-j", 1)


def assert_clean_pass(case):
    assert (case["status"], case["warnings"]) == ("passed", []), case["message"]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_and_answers_alike(run, form):
    for name in (f"says {form}", f"reads {form}"):
        assert_clean_pass(run[name])
    assert run.metrics(f"reads {form}")["rows"] == len(BOOK)


def test_the_cache_of_a_stateful_model_is_recorded(run):
    assert run["says stateful"]["used"]["precision"] == "float32, cache in float32"


@pytest.mark.parametrize("fault", FOUND_BY)
def test_each_fault_is_found_by_its_own_checks(run, fault):
    ends = {check: run.ends[f"{fault} {check}"] for check in SELF_CHECKS}
    assert ends == {check: "failed" if check in FOUND_BY[fault] else "passed" for check in SELF_CHECKS}


@pytest.mark.parametrize("name", REFUSED)
def test_what_it_cannot_take_is_an_error_that_says_so(run, name):
    assert run[name]["status"] == "error"
    assert REFUSED[name][1] in run[name]["message"]
    assert PAST not in run[name]["message"] or name == "own-cache"


def divergence(theirs, own):
    return (np.exp(theirs) * (theirs - own)).sum(axis=1)


def test_scores_on_a_text(run):
    theirs, own = ([log_probabilities(window, noise) for window in WINDOWS] for noise in (0, NOISE))
    by_window = list(map(divergence, theirs, own))
    kl = np.sort(np.concatenate(by_window))
    agreement = np.mean(np.concatenate(theirs).argmax(1) == np.concatenate(own).argmax(1))
    wanted = {"kl": kl[-1], "mean_kl": kl.mean(), "p99_kl": kl[math.ceil(0.99 * len(kl)) - 1], "rows": 101}
    assert run.metrics("scores") == pytest.approx(wanted | {"top1_agreement": agreement}, rel=1e-4)
    assert run.metrics("scores", 2)["accuracy"] == agreement
    for name, side in (("value", own), ("reference_value", theirs)):
        picked = [rows[i, label] for rows, ids in zip(side, WINDOWS, strict=True) for i, label in enumerate(ids[1:])]
        assert run.metrics("scores", 1)[name] == pytest.approx(np.exp(-np.mean(picked)), rel=1e-5)
    assert run.metrics("scores", 1)["tokens"] == 95
    why = run["scores"]["checks"][0]["explanation"]
    assert why["by_position"]["mean"][1:] == pytest.approx(np.mean(by_window[:-1], axis=0)[1:], rel=1e-3)
    worst = why["tokens"][0]
    window, position = worst["sample"], worst["position"]
    assert by_window[window][position] == pytest.approx(kl[-1])
    assert worst["context"].endswith(spell(WINDOWS[window][max(position - 3, 0) : position + 1]))
    assert worst["reference_token"] == f"t{theirs[window][position].argmax()}"


def test_bounds_resample_windows(run):
    """The same tokens prove less as three windows than as twenty."""
    kl, perplexity = ([run.metrics(f"bounds {window}", check) for window in (5, 40)] for check in (0, 1))
    assert [each["samples"] for each in kl] == [21, 3]
    assert 1 < kl[0]["mean_kl_bound"] / kl[0]["mean_kl"] < kl[1]["mean_kl_bound"] / kl[1]["mean_kl"]
    many, few = (each["relative_bound"] / each["relative"] for each in perplexity)
    assert 1 < many < few
    many, few = (run.metrics(f"bounds {window}", 2) for window in (5, 40))
    assert few["lower_bound"] < 0.5 * few["accuracy"] < many["lower_bound"] < many["accuracy"]


def test_a_sliding_window_shows_by_position(run):
    check, ranking = run["window"]["checks"]
    wrong = ranking["explanation"]["samples"][0]
    assert wrong["truth"].startswith(f"'t{wrong['label']}' > ")
    assert wrong["answer"].startswith(f"'t{wrong['predicted']}' > ")
    assert [mean > 1e-6 for mean in check["explanation"]["by_position"]["mean"]] == [False] * 12 + [True] * 8
    assert "before position 12" in check["message"]


def test_both_sides_are_led_along_the_references_answer(run):
    kl, partings = [], {}
    for sample, (prompt, theirs) in enumerate(zip(PROMPTS, ANSWERS, strict=True)):
        rows = [log_probabilities(prompt + theirs[:-1], noise)[-STEPS:] for noise in (0, NOISE)]
        kl += divergence(*rows).tolist()
        if (own := answer(prompt, STEPS, NOISE)) != theirs:
            choices = rows[1].argmax(axis=1)
            gaps = rows[0].max(axis=1) - rows[0][np.arange(STEPS), choices]
            step = gaps.argmax()  # The worst counts, and needn't be the first.
            known = own if own[:step] == theirs[:step] else [*theirs[:step], choices[step]]
            partings[sample] = step, pytest.approx(gaps[step], abs=1e-4), spell(known), spell(theirs)
    check = run["parting"]["checks"][0]
    found = {
        x["sample"]: (x["step"], x["gap"], x["common"] + x["rest"], x["common"] + x["reference_rest"])
        for x in check["explanation"]["partings"]
    }
    assert partings and found == partings
    assert (check["passed"], check["metrics"]["same"]) == (False, 4 - len(partings))
    assert run.metrics("parting", 1)["mean_kl"] == pytest.approx(np.mean(kl), rel=1e-4)


def test_generation_is_the_default(run):
    assert [(check["mode"], check["passed"]) for check in run["by default"]["checks"]] == [("generation", False)]


def test_a_gap_that_excuses_anything_gets_a_warning(run):
    assert "[zeros-pass]" in run["any-gap"]["warnings"][0]


@pytest.mark.parametrize("way", ["id", "token", "eos", "typed"])
def test_a_stop_token_ends_only_its_own_answer(run, way):
    assert len(set(map(len, STOPPED))) > 1
    assert_clean_pass(run[f"stop {way}"])


def test_steps_after_a_stop_are_not_judged(run):
    assert run.metrics("stop eos", 1)["rows"] == sum(min(len(each) + 1, STEPS) for each in STOPPED)


def test_stopping_early_is_a_parting(run):
    assert run.ends["stop early"] == "failed"
    assert run["stop early"]["checks"][0]["explanation"]["partings"][0]["token"] == f"t{STOP}"


def test_an_answer_from_nan_never_passes(run):
    assert (run.ends["nan"], run.ends["nan reference"]) == ("failed", "failed")
    assert "the reference's logits hold NaN or overflow at step 0 of the prompt" in run["nan reference"]["message"]


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("nothing to turn off", "unused-key"),
        ("one step", "unused-key"),
        ("stops at once", "empty-output"),
        ("unread", "uncovered-output"),
    ],
)
def test_what_shows_less_than_it_seems_gets_a_warning(run, name, code):
    assert any(f"[{code}]" in each for each in run[name]["warnings"])


def test_answers_from_elsewhere_need_no_logits(run):
    assert_clean_pass(run["dumped"])


def test_the_cache_is_hidden_unless_the_case_supplies_it(run):
    assert_clean_pass(run["one call"])
    assert [check["output"] for check in run["one call with a cache"]["checks"]] == ["logits", PRESENT]


def test_speed_by_the_token(run):
    figures = run["timed"]["benchmark"]
    assert [check["passed"] for check in run["timed"]["checks"]] == [True, True, False, True]
    assert figures["tokens_per_second"] == pytest.approx(STEPS * figures["throughput"])
    assert 0 < figures["ttft_ms"] < figures["max_ms"] and 0 < (STEPS - 1) * figures["tpot_ms"] < figures["max_ms"]
    assert figures["groups"][0]["shapes"]["input_ids"] == [2, 30] and figures["slowest_layers"]
    assert "ttft_ms" in (run.folder / "summary.csv").read_text()
