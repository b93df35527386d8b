"""A decoder's keys, and the commands other than `run`."""

import pytest

from orchestrator.common.errors import UsageError
from orchestrator.suite.loader import load_suite

from decoders import CONTEXT, answer, save_decoder, save_tokenizer, spell, weights

CORPUS = {"format": "corpus", "file": "book.txt", "tokenizer": "tokenizer.json", "window": 8, "batch": 2}
TABLE = {"format": "text", "file": "prompts.tsv", "column": "prompt", "tokenizer": "tokenizer.json", "batch": 2}
PROMPTS = [[5], [2, 9, 9, 17, 3], [11, 4]]
TALK = {"name": "a", "model": "good.onnx", "dataset": TABLE, "generate": {"max_new_tokens": 6}}


@pytest.fixture
def project(project):
    save_decoder(project / "good.onnx")
    save_tokenizer(project / "tokenizer.json", end=answer(PROMPTS[0], 3)[-1])
    project.write("book.txt", spell(range(20)))
    project.write("prompts.tsv", "\n".join(["prompt", *map(spell, PROMPTS)]))
    return project


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"generate": None, "reference": {"kv_cache": False}}, "compared with itself"),
        ({"generate": None, "benchmark": {"max_ttft_ms": 1}}, "needs `generate`"),
        ({"generate": None, "reference": {}, "compare": "generation"}, "needs `generate`"),
        ({"compare": "generation"}, "a `reference`"),
        ({"reference": {}, "state": "keep"}, "remove `state`"),
        ({"reference": {}, "dataset": None}, "needs prompts"),
        ({"reference": {}, "dataset": TABLE | {"tokenizer": None}}, "a `tokenizer`"),
        ({"reference": {}, "compare": "kl"}, "needs a gate"),
        ({"reference": {}, "compare": {"mode": "kl", "max": 1, "confidence": 0.9}}, "needs `max_mean`"),
        ({"reference": {}, "dataset": TABLE | {"tokenizer": "hf://a/b"}}, "@REVISION"),
    ],
)
def test_keys_that_cannot_work_are_refused(project, keys, words):
    with pytest.raises(UsageError, match=words):
        load_suite(project.write("suite.yaml", [TALK | keys]), {})


def test_init_writes_a_suite_that_finds_a_fault_in_the_cache(project):
    project.write("suite.yaml", project.cli("init", "good.onnx").stdout)
    run = project.cli("run", "suite.yaml", "--strict", out="out")
    assert (run.code, len(run.ends)) == (0, 3), run.stderr
    save_decoder(project / "good.onnx", fault="cache")
    assert project.cli("run", "suite.yaml", out="out").ends["the-cache-changes-nothing"] == "failed"


@pytest.mark.grid("chat")
@pytest.mark.parametrize(
    ("template", "words"),
    [
        pytest.param("t3 {{ messages[0].content }} t4", "chat: true", id="chat"),
        pytest.param(None, "batch: 2\n    texts", id="no-template"),
        pytest.param(
            "t3 " * CONTEXT + "{{ messages[0].content }}",
            "The checkpoint's chat template isn't used",
            id="past-the-context",
        ),
    ],
)
def test_init_prompts_a_decoder_as_its_checkpoint_says(project, template, words):
    if template:
        project.write("chat_template.jinja", template)
    suite = project.cli("init", "good.onnx").stdout
    assert words in suite
    assert project.run(suite, "--strict").code == 0


def test_init_makes_up_ids_where_the_tokenizer_is_another_models(project):
    save_tokenizer(project / "tokenizer.json", size=1000)
    suite = project.cli("init", "good.onnx").stdout
    assert "The checkpoint's tokenizer isn't used" in suite and "input_ids: [[" in suite
    assert project.run(suite, "--strict").code == 0


def test_init_narrows_its_limits_for_logits_that_are_much_alike(project):
    for name, noise in (("source", 0), ("same", 0), ("other", 1)):
        save_decoder(project / f"{name}.onnx", head=weights(noise)["head"] / 1000)
    for name, end in (("same", "passed"), ("other", "failed")):
        run = project.run(project.cli("init", f"{name}.onnx", "--reference", "source.onnx").stdout, "--strict")
        assert run.ends["answers-like-its-source"] == end, run.stderr


def test_init_pairs_a_decoder_with_one_that_has_no_cache_and_a_further_input(project):
    save_decoder(project / "plain.onnx", cache=None, positions=False, also="float[B] mood")
    project.write("suite.yaml", project.cli("init", "plain.onnx", "--reference", "good.onnx").stdout)
    run = project.cli("run", "suite.yaml", "--strict", out="out")
    assert run.ends == {"two-runs-agree": "passed", "answers-like-its-source": "passed"}, run.stderr


def test_locate_finds_the_node_on_a_text(project):
    save_decoder(project / "bad.onnx", head=weights(0.3)["head"])
    case = {"name": "a", "model": "bad.onnx", "reference": {"model": "good.onnx"}, "dataset": CORPUS}
    project.write("suite.yaml", [case | {"compare": {"mode": "kl", "max_mean": 1e-3}}])
    found = project.cli("locate", "suite.yaml", out="out").load("locate.json")
    assert (found["culprit"]["tensor"], found["culprit"]["weights"][0]["name"]) == ("logits", "head")
    assert project.cli("run", "out/repro/suite.yaml", out="again").code == 1


def test_answers_can_be_recorded(project):
    project.write("suite.yaml", [TALK | {"expected": "golden.npz"}])
    assert project.cli("record", "suite.yaml").code == 0
    assert project.cli("run", "suite.yaml", "--strict", out="out").code == 0
    save_decoder(project / "good.onnx", noise=1)
    assert project.cli("run", "suite.yaml", out="out").code == 1


def test_audit_and_calibrate(project):
    project.write(
        "suite.yaml",
        [TALK | {"reference": {"kv_cache": False}, "compare": ["generation", {"mode": "kl", "max": 1e-6}]}],
    )
    assert project.cli("audit", "suite.yaml", out="out").code == 0
    done = project.cli("calibrate", "suite.yaml", out="out")
    assert (done.code, "generation" in done.stdout) == (0, True), done.stderr


def test_calibrate_never_calls_another_text_an_error_of_zero(project):
    save_decoder(project / "noisy.onnx", noise=3)
    project.write(
        "suite.yaml", [TALK | {"model": "noisy.onnx", "reference": {"model": "good.onnx"}, "compare": "tolerance"}]
    )
    done = project.cli("calibrate", "suite.yaml", out="out")
    assert (
        "text: those runs differ from the reference by up to 0; the model differs in a shape, a text or a NaN."
        in done.stdout
    )
