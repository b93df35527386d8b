"""Runs a tiny encoder-decoder, whose right answers are computed again in numpy."""

import json
import shutil

import numpy as np
import onnx
import pytest
import tokenizers

from decoders import VOCABULARY, rename_ports, save_decoder, save_stateful, save_tokenizer, spell
from far_ends import hiding, old
from translators import (
    CONTEXT,
    FILES,
    MERGED,
    START,
    STEPS,
    TEXTS,
    WIDTH,
    answer,
    compute_logits,
    save_export,
    save_part,
    talk,
    weights,
)

ANSWERS = [answer(text) for text in TEXTS]
CLOSE = {"mode": "kl", "max": 1e-6}
UNSTATED = {"generate": {"max_new_tokens": STEPS}}
RECIPE = """
    import shutil
    def copy(folder, source):
        return shutil.copytree(source, folder / "export") if "." not in source else shutil.copy(source, folder)
"""


def expecting(answers):
    return {"expected": {"tokens": answers}, "compare": {"mode": "exact", "output": "tokens"}}


def run_named(project, defaults, cases, *words):
    return project.run({"defaults": defaults, "cases": [{"name": x, **keys} for x, keys in cases.items()]}, *words)


def save_as_optimum_intel(source, folder):
    """Its exports have one decoder, which keeps its own cache inside."""
    import openvino as ov

    model = onnx.load(source / FILES["decoder_with_past"])
    states = onnx.load(source / FILES["decoder"])
    (cross,) = (each for each in model.graph.input if ".encoder." in each.name)
    model.graph.input.remove(cross)
    model.graph.input.extend(each for each in states.graph.input if each.name == "encoder_hidden_states")
    model.graph.initializer.extend(each for each in states.graph.initializer if each.name == "crossing")
    (node,) = (each for each in model.graph.node if cross.name in each.input)
    node.op_type, node.input[:] = "MatMul", ["encoder_hidden_states", "crossing"]
    folder.mkdir()
    onnx.save(model, folder / "whole.onnx")
    save_stateful(folder / "whole.onnx", folder / "openvino_decoder_model.xml")
    ov.save_model(ov.Core().read_model(source / FILES["encoder"]), folder / "openvino_encoder_model.xml", False)


def test_every_form_gives_the_right_answers(project):
    parts, merged = save_export(project / "apart"), save_export(project / "merged", merged=True)
    save_export(project / "repository/onnx", merged=True)
    (project / "repository/config.json").write_text(json.dumps({"decoder_start_token_id": START[0]}))
    save_part(project / "apart" / MERGED, "merged", fade=np.float32(0))  # The unmerged ones come first.
    save_as_optimum_intel(project / "apart", project / "stateful")
    save_tokenizer(project / "left/tokenizer.json")
    project.write("left/tokenizer_config.json", '{"padding_side": "left"}')
    project.write("make.py", RECIPE)
    built = {part: {"build": "make.py:copy", "args": {"source": str(project / file)}} for part, file in parts.items()}
    defaults = talk(project, **expecting(ANSWERS))
    padded = [[0] * (6 - len(text)) + text for text in TEXTS]
    mask = [[0] * (6 - len(text)) + [1] * len(text) for text in TEXTS]
    cases = {
        "unmerged": {"model": parts},
        "merged": {"model": merged},
        "mixed": {"model": parts | {"decoder": merged["decoder"]}},
        "folder": {"model": "apart"},
        "repository": {"model": "repository", **UNSTATED},
        "openvino": {"model": "apart", "runtime": "openvino"},
        "stateful": {"model": "stateful"},
        "uncached": {"model": merged, "kv_cache": False},
        "first-step-alone": {"model": parts | {"decoder_with_past": None}, "kv_cache": False},
        "built": {"model": built},
        "built-folder": {"model": {"build": "make.py:copy", "args": {"source": str(project / "merged")}}},
        "padded-left": {"model": parts, "dataset": defaults["dataset"] | {"tokenizer": "left"}},
        "ids": {"model": parts, "dataset": None, "inputs": {"input_ids": padded, "attention_mask": mask}},
        "far": {"model": merged, "environment": {"launch": hiding(project.root)}},
    }
    run = run_named(project, defaults, cases, "--strict")
    assert run.ends == dict.fromkeys(cases, "passed"), run.stderr
    assert list(run["folder"]["used"]["parts"]) == list(FILES)


@pytest.mark.heavy
def test_it_runs_and_is_timed_on_an_old_python(project):
    environment = old("onnxruntime==1.17.3", "numpy<2")
    case = talk(project, model=save_export(project / "m"), environment=environment, benchmark={"iterations": 3})
    run = project.run([{"name": "a", **case, **expecting(ANSWERS)}])
    assert (run.code, run["a"]["used"]["version"]) == (0, "1.17.3"), run.stderr


FAULTS = {
    "none": ({}, []),
    "mask": ({"encoder": {"ignores_mask": True}}, ["padding", "source"]),
    "cache": ({"decoder": {"fade": np.float32(0.5)}}, ["cache", "source"]),
    "weight": ({"encoder": {"reading": weights()["reading"].T}}, ["source"]),
}


@pytest.mark.parametrize("merged", [False, True])
def test_each_fault_is_found_by_its_reference(project, merged):
    references = {"cache": {"kv_cache": False}, "padding": {"batch": 1}, "source": {"model": "none"}}
    cases, ends = {}, {}
    for fault, (changes, red) in FAULTS.items():
        save_export(project / fault, merged=merged, **changes)
        for name, reference in references.items():
            cases[f"{fault}-{name}"] = {"model": fault, "reference": reference}
            ends[f"{fault}-{name}"] = "failed" if name in red else "passed"
    assert run_named(project, talk(project, compare=["generation", CLOSE]), cases).ends == ends


WHISPER = {"decoder_start_token_id": 3, "lang_to_id": {"<|en|>": 7, "<|fr|>": 8}, "no_timestamps_token_id": 12}
WHISPER["task_to_id"] = {"transcribe": 9, "translate": 10}
STARTS = {
    "forced": ({"decoder_start_token_id": 3, "forced_decoder_ids": [[2, 9], [1, 7]]}, [3, 7, 9]),
    "bart": ({"decoder_start_token_id": 3, "forced_bos_token_id": 0, "forced_decoder_ids": None}, [3, 0]),
    "whisper": (WHISPER | {"forced_decoder_ids": [[1, 8], [2, 10]]}, [3, 8, 10, 12]),
    "no-language": (WHISPER | {"forced_decoder_ids": [[1, None], [2, 9]]}, "`start: [t3, t7, t9, t12]`"),
    "fine-tuned": (WHISPER | {"language": "fr", "task": "translate"}, "`start: [t3, t8, t10, t12]`"),
    "gap": ({"decoder_start_token_id": 3, "forced_decoder_ids": [[2, 9]]}, "`start: [t3, TOKEN, t9]`"),
    "silent": ({}, "`start: [TOKEN]`"),
    "damaged": ({"decoder_start_token_id": "3"}, "must be token ids"),
    "far-off": ({"decoder_start_token_id": 3, "forced_decoder_ids": [[10**9, 1]]}, "pairs of a place and an id"),
}


def test_the_start_comes_from_the_configs_or_is_asked_for(project):
    cases = {}
    for name, (config, start) in STARTS.items():
        save_export(project / name, config=config)
        cases[name] = {
            "model": name,
            **expecting(ANSWERS if isinstance(start, str) else [answer(x, start) for x in TEXTS]),
        }
    run = run_named(project, talk(project) | UNSTATED, cases)
    for name, (_, start) in STARTS.items():
        assert start in run[name]["message"] if isinstance(start, str) else run.ends[name] == "passed", run.stderr


def test_barred_tokens_are_not_chosen_and_an_exports_other_configs_are_doubted(project):
    never, not_first = [ANSWERS[0][2], ANSWERS[1][4]], [ANSWERS[2][0], ANSWERS[3][0]]
    config = {"suppress_tokens": [never[0], 10**6], "bad_words_ids": [never[1:]], "begin_suppress_tokens": not_first}
    wanted = [answer(text, never=never, not_first=not_first) for text in TEXTS]
    project.write("words/config.json", json.dumps(config))
    save_export(project / "plain")
    save_export(project / "other", config={"suppress_tokens": []})
    head = weights()["head"]
    head[0, never[0]] = np.nan
    save_export(project / "nan", merged=True, decoder={"head": head})
    cases = {
        "plain": {"model": "plain", "benchmark": {"iterations": 4, "requests": 2}},
        "raw": {"model": "plain", "expected": None, "compare": {"mode": "range", "output": "logits"}},
        "other": {"model": "other"},
        "nan": {"model": "nan"},
    }
    run = run_named(project, talk(project, **expecting(wanted)), cases)
    assert run.ends == {"plain": "passed", "raw": "passed", "other": "failed", "nan": "failed"}, run.stderr
    raw = [compute_logits(text, START + each[:-1]) for text, each in zip(TEXTS, wanted, strict=True)]
    assert run.metrics("raw")["min"] == pytest.approx(np.min(raw), rel=1e-4)
    assert "own-tokenizer" in run["other"]["message"] and "NaN" in run["nan"]["message"]


def test_an_export_whose_own_settings_are_others_is_doubted(project):
    source = {
        "decoder_start_token_id": 3,
        "forced_bos_token_id": 9,
        "suppress_tokens": [1],
        "no_timestamps_token_id": 2,
    }
    respelt = {
        "forced_decoder_ids": [[1, 9]],
        "bad_words_ids": [[1]],
        "forced_bos_token_id": None,
        "suppress_tokens": [],
    }
    changes = {
        "source": {},
        "respelt": respelt,
        "lost": {"suppress_tokens": None},
        "timed": {"return_timestamps": True},
    }
    changes |= {"gained": {"begin_suppress_tokens": [4]}, "endless": {"eos_token_id": 5}, "tokenizer": {}}
    for name, change in changes.items():
        save_export(project / name, config=source | change)
        project.write(f"{name}/config.json", json.dumps(source))
        save_tokenizer(project / name / "tokenizer.json", VOCABULARY - (name == "tokenizer"))
    run = run_named(
        project, talk(project, reference={"model": "source"}) | UNSTATED, {x: {"model": x} for x in changes}
    )
    assert list(run.ends.values()) == ["passed"] * 2 + ["failed"] * 5, run.stderr
    assert "never chosen: the model's give [], and the reference's give [1]" in run["lost"]["message"]
    assert "token 23 is None in the model's own tokenizer" in run["tokenizer"]["message"]


def test_what_no_answer_could_show_is_red(project):
    plain = {"decoder_start_token_id": 3}
    changes = {"source": {}, "defaults": {"repetition_penalty": 1.0, "num_beams": 1}, "cased": {}, "unmasked": {}}
    changes |= {"penalty": {"repetition_penalty": 5}, "short": {"max_length": 2}, "phrase": {"bad_words_ids": [[1, 2]]}}
    for name, change in changes.items():
        save_export(project / name, config=plain | change)
    tokenizer = tokenizers.Tokenizer.from_file(save_tokenizer(project / "cased/tokenizer.json"))
    tokenizer.normalizer = tokenizers.normalizers.Replace("t9", "t8")
    tokenizer.save(str(project / "cased/tokenizer.json"))
    encoder = onnx.load(project / "unmasked" / FILES["encoder"])
    encoder.graph.input.pop()
    encoder.graph.node.insert(0, onnx.helper.make_node("Equal", ["input_ids", "input_ids"], ["attention_mask"]))
    onnx.save(encoder, project / "unmasked" / FILES["encoder"])
    cases = {name: {"model": name} for name in changes}
    cases["unmasked"]["reference"] = {}
    for merged in (False, True):
        model = save_export(project / f"broken-{merged}", merged=merged, **FAULTS["cache"][0])
        cases[f"one-step-{merged}"] = {"model": model, "generate": {"max_new_tokens": 1, "start": START}}
    run = run_named(project, talk(project, reference={"model": "source"}), cases)
    assert list(run.ends.values()) == ["passed"] * 2 + ["failed"] * 7, run.stderr
    causes = ["its own tokenizer disagrees", "takes no mask", "`repetition_penalty`", "`max_length`", "barred phrases"]
    for name, cause in zip(list(cases)[2:], [*causes, "cache never ran", "cache never ran"], strict=True):
        assert cause in run[name]["message"]


def test_the_decoder_is_told_of_padding_whatever_the_mask_is_called(project):
    save_export(project / "m")
    save_export(project / "renamed")
    encoder = onnx.load(project / "renamed" / FILES["encoder"])
    rename_ports(encoder.graph, {"attention_mask": "source_mask"})
    onnx.save(encoder, project / "renamed" / FILES["encoder"])
    ids = np.array([text + [0] * (6 - len(text)) for text in TEXTS])
    noisy = np.where(ids, ids, np.arange(24).reshape(4, 6))
    cases = {
        "renamed": {"model": "renamed", "inputs": {"input_ids": ids.tolist(), "source_mask": np.sign(ids).tolist()}},
        "unsure": {"model": "renamed", "inputs": {"input_ids": noisy.tolist(), "source_mask": np.sign(ids).tolist()}},
        "none": {"model": "m", "inputs": {"input_ids": TEXTS[:1]}, **expecting(ANSWERS[:1])},
    }
    run = run_named(project, talk(project, dataset=None, **expecting(ANSWERS)), cases)
    assert run.ends == {"renamed": "passed", "unsure": "data", "none": "passed"}, run.stderr


def test_a_barred_favourite_hides_no_later_difference(project):
    """Both sides score one barred token highest, and differ in the token that they really choose."""
    save_export(project / "good", merged=True, config={"suppress_tokens": [0]})
    gaps = {}
    for name, head in {"good": weights()["head"], "bad": np.roll(weights()["head"], 1, axis=1)}.items():
        save_export(project / name, merged=True, decoder={"head": head})
        model = onnx.load(project / name / MERGED)
        model.graph.node[0].output[0] = "plain"
        model.graph.node.append(onnx.helper.make_node("Add", ["plain", "boost"], ["logits"]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(np.eye(VOCABULARY)[0] * 50), "boost"))
        onnx.save(model, project / name / MERGED)
    for text in TEXTS:
        rows = compute_logits(text, START + answer(text, never=[0])[:-1])
        chosen = np.roll(rows, 1, axis=1)[:, 1:].argmax(axis=1) + 1
        gaps[spell(text)] = (rows[:, 1:].max(axis=1) - rows[np.arange(STEPS), chosen]).max()
    run = project.run([{"name": "a", **talk(project, model="bad", reference={"model": "good"})}])
    partings = run["a"]["checks"][0]["explanation"]["partings"]
    assert {each["prompt"]: each["gap"] for each in partings} == pytest.approx(gaps, rel=1e-3)


def test_what_is_missing_or_does_not_fit_is_an_error_that_says_so(project):
    parts, merged = save_export(project / "m"), save_export(project / "merged", merged=True)
    save_part(project / "wide.onnx", "encoder", giving=np.ones((WIDTH, WIDTH + 1), np.float32))
    save_part(project / "few.onnx", "decoder_with_past", head=weights()["head"][:, :-1])
    deeper = onnx.load(project / parts["decoder"])
    deeper.graph.node.append(onnx.helper.make_node("Identity", ["seen"], ["present.1.decoder.key"]))
    deeper.graph.output.add(name="present.1.decoder.key")
    onnx.save(deeper, project / "deeper.onnx")
    fixed = onnx.load(project / parts["decoder"])
    fixed.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(fixed, project / "fixed.onnx")
    for part in FILES:
        shutil.copytree(project / "m", project / f"no-{part}", ignore=shutil.ignore_patterns(FILES[part]))
    plain = save_decoder(project / "plain.onnx")
    long = {"dataset": None, "inputs": {"input_ids": [[1] * (CONTEXT + 1)], "attention_mask": [[1] * (CONTEXT + 1)]}}
    refused = {
        "has no `encoder`": {"model": "no-encoder"},
        "a folder with no encoder_model.onnx": {"model": "words", "runtime": "onnxruntime"},
        "has no `decoder`": {"model": "no-decoder"},
        "`decoder_with_past` is missing": {"model": "no-decoder_with_past"},
        "the part `decoder`: no such file": {"model": parts | {"decoder": "absent.onnx"}},
        "`decoder` should give 'logits'": {"model": parts | {"decoder": parts["encoder"]}},
        "`encoder` is a decoder": {"model": merged | {"encoder": parts["decoder"]}},
        "needs a cache to start from": {"model": parts | {"decoder": parts["decoder_with_past"]}},
        "`decoder_with_past` takes no cache": {"model": parts | {"decoder_with_past": parts["decoder"]}},
        f"would get float32 [3, 6, {WIDTH + 1}]": {"model": merged | {"encoder": "wide.onnx"}},
        f"`decoder_with_past` {VOCABULARY - 1} at the next": {"model": parts | {"decoder_with_past": "few.onnx"}},
        "takes back 'present.1.decoder.key'": {"model": parts | {"decoder": "deeper.onnx"}},
        "can't compile this merged decoder": {"model": merged, "runtime": "openvino"},
        "needs `generate": {"model": parts, "generate": None},
        "only the other side is an encoder-decoder": {"model": plain, "reference": {"model": parts}},
        "`start` is for an encoder-decoder": {"model": plain},
        "{encoder: …, decoder: …}": {"model": merged["decoder"], **UNSTATED},
        f"longer than the model's context of {CONTEXT}": {"model": parts, "runtime": "openvino", **long},
        "`start` has 1 tokens": {"model": parts, "generate": {"max_new_tokens": CONTEXT + 1, "start": START}},
        "`start` has the id 24": {"model": parts, "generate": {"max_new_tokens": 2, "start": [VOCABULARY]}},
        "`start`: 'nine' is not one token": {"model": parts, "generate": {"max_new_tokens": 2, "start": ["nine"]}},
        "a fixed batch must be the dataset's `batch`": {"model": parts | {"decoder": "fixed.onnx"}},
    }
    run = run_named(project, talk(project, reference={}), {f"c{i}": x for i, x in enumerate(refused.values())})
    messages = {words: run[f"c{i}"]["message"] for i, words in enumerate(refused)}
    assert not {words: x for words, x in messages.items() if words not in x}
    assert [each["status"] for each in run.load()["cases"]] == ["error"] * len(refused)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"model": {"encoder": "a.onnx"}}, "`decoder` is missing"),
        ({"model": {"Encoder": "a.onnx", "decoder": "b.onnx"}}, "unknown key 'Encoder'"),
        ({"model": {"encoder": "a.py:f", "decoder": "b.onnx"}}, "a part is a file"),
        ({"model": {"encoder": "a.onnx", "decoder": "b.onnx"}, "runtime": "transformers"}, "takes no model of parts"),
    ],
)
def test_a_wrong_map_makes_the_suite_invalid(project, keys, words):
    run = project.run([{"name": "a", **talk(project, reference={}, **keys)}])
    assert (run.code, words in run.stderr) == (2, True), run.stderr


def test_the_record_and_the_digests_cover_each_part_and_the_configs(project):
    case = {"name": "a", **talk(project, model=save_export(project / "m"), reference={"model": "good"})}
    save_export(project / "good")
    seen = []
    for part in (None, *FILES, "config"):
        if part in FILES:
            save_part(project / "m" / FILES[part], part, places=weights()["places"] * np.float32(1 + 1e-6))
        elif part:
            project.write("m/config.json", '{"suppress_tokens": [1]}')
        seen.append(project.run([case])["a"])
    assert len({each["used"]["model_sha256"] for each in seen}) == 4
    assert [len({each["digests"][key] for each in seen}) for key in ("model", "reference")] == [5, 1]
    assert {len({each["used"]["parts"][part]["model_sha256"] for each in seen}) for part in FILES} == {2}


def test_answers_are_recorded_and_timed_with_the_encoders_share(project):
    save_export(project / "good", merged=True)
    save_export(project / "bad", **FAULTS["weight"][0])
    timing = {"iterations": 5, "counters": "average", "shapes": [{"input_ids": [2, 9]}]}
    project.write("suite.yaml", [{"name": "a", **talk(project, model="good", expected="golden.npz")}])
    assert project.cli("record", "suite.yaml").code == 0
    assert np.load(project / "golden.npz")["tokens"].tolist() == ANSWERS
    cases = {"good": {"model": "good", "benchmark": timing}, "bad": {"model": "bad"}}
    run = run_named(project, talk(project, expected="golden.npz"), cases)
    assert run.ends == {"good": "passed", "bad": "failed"}, run.stderr
    figures = run["good"]["benchmark"]
    assert 0 < figures["encoder_ms"] < figures["ttft_ms"] < figures["median_ms"]
    assert figures["groups"][0]["shapes"]["input_ids"] == [2, 9] and figures["slowest_layers"]
    assert "in the encoder" in run.stderr and "encoder_ms" in (run.folder / "summary.csv").read_text()


def test_a_float16_part_is_tried_for_overflows(project):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    for name, scale in {"calm": 1, "overflowing": 30_000}.items():
        save_export(project / name, encoder={"reading": weights()["reading"] * scale})
        encoder = project / name / FILES["encoder"]
        onnx.save(convert_float_to_float16(onnx.load(encoder), max_finite_val=65504, op_block_list=[]), encoder)
    cases = {name: {"model": name} for name in ("calm", "overflowing")}
    cases["rounded"] = {"model": "calm", "options": {"round_float16": True}}
    run = run_named(project, talk(project, reference={}), cases, "--strict")
    assert run.ends["calm"] == run.ends["rounded"] == "passed", run.stderr
    assert "a second pass in float16" in str(run["overflowing"]["notes"]), run.stderr


@pytest.mark.parametrize("config", [{"decoder_start_token_id": 3, "is_encoder_decoder": True}, None])
def test_init_writes_a_suite_for_a_folder(project, config):
    for name in ("none", "cache"):
        save_export(project / name, **FAULTS[name][0])
        if config:
            project.write(f"{name}/config.json", json.dumps(config))
            save_tokenizer(project / name / "tokenizer.json")
        done = project.cli("init", name, "--reference", "none")
        assert ("`start` is a guess" in done.stdout, "texts" in done.stdout) == (not config, bool(config)), done.stderr
        ends = list(project.run(done.stdout).ends.values())
        assert ends == (["passed"] * 4 if name == "none" else ["passed", "failed"] * 2), done.stdout


def test_calibrate_and_audit_take_it(project):
    case = talk(project, model=save_export(project / "m"), reference={"kv_cache": False}, compare=CLOSE)
    project.write("suite.yaml", [{"name": "a", **case}])
    (entry,) = project.cli("calibrate", "suite.yaml", out="out").load("calibrate.json")["cases"]
    assert entry["verdict"] == "ok" and "openvino" in entry["variants"] and not entry["left_out"]
    assert project.cli("audit", "suite.yaml", out="out").load("audit.json")["cases"][0]["caught"]
