import json

import pytest

import decoders
from serving import CHATS, LENGTH, PROMPTS, TEXTS, asking, failed_modes
from stand_in import END, Reply, StandIn

ANSWERS = [decoders.answer(prompt, LENGTH) for prompt in PROMPTS]


def measure_gaps(prompt, answer):
    rows = decoders.log_probabilities(prompt + answer)[len(prompt) - 1 :]
    return [float(row.max() - row[token]) for row, token in zip(rows, answer, strict=False)]


def test_a_right_server_passes_and_another_model_fails(project, serve):
    right, with_ids, wrong = serve(), serve(gives_ids=True), serve(noise=1)
    run = project.run(
        [asking("texts", right), asking("chats", with_ids, CHATS), asking("wrong", wrong), asking("too", wrong, CHATS)]
    )
    assert run.ends == {"texts": "passed", "chats": "passed", "wrong": "failed", "too": "failed"}
    assert run.metrics("texts")["same"] == run.metrics("chats")["same"] == 4
    assert [each["prompt"] for each in right.bodies] == TEXTS and [
        each["messages"] for each in with_ids.bodies
    ] == CHATS
    assert right.bodies[0] == {"model": "tiny", "prompt": TEXTS[0], "max_tokens": 6, "temperature": 0, "logprobs": 1}
    assert run["texts"]["used"]["server"].items() >= {"url": right.options["url"], "model": "tiny"}.items()


@pytest.mark.parametrize("answer", [[*ANSWERS[0][:2], 7, 7, 8, 9], [*ANSWERS[0][:3], END], ANSWERS[0][:3]], ids=str)
def test_the_gap_is_the_widest_along_the_servers_answer_and_its_end(project, serve, answer):
    server = serve(answer=lambda *_: answer)
    widest = max(measure_gaps(PROMPTS[0], answer + [END] * (len(answer) < LENGTH and END not in answer)))
    limits = {"wide": widest * 1.01, "narrow": widest * 0.99}
    cases = [
        asking(name, server, TEXTS[:1], compare={"mode": "generation", "max_gap": gap}, allow_warnings="zeros-pass")
        for name, gap in limits.items()
    ]
    run = project.run(cases)
    assert run.ends == {"wide": "passed", "narrow": "failed"}
    assert run["narrow"]["checks"][0]["explanation"]["partings"][0]["gap"] == pytest.approx(widest, rel=1e-4)


@pytest.mark.parametrize("gives_ids", [False, True])
@pytest.mark.parametrize("spell", [" \n t{}", " T{}", " t{}\ufffd", "t{}"])
def test_text_that_the_right_tokens_dont_spell_fails(project, serve, spell, gives_ids):
    run = project.run([asking("a", serve(spell=spell.format, gives_ids=gives_ids))])
    assert run.code == 1 and (run.folder / "summary.html").exists()


def test_a_server_that_talks_on_past_its_end_fails(project, serve):
    ending = next([token] for token in range(decoders.VOCABULARY) if END in decoders.answer([token], LENGTH - 2))
    endless = {"answer": lambda ids, _: decoders.answer(ids, LENGTH), "gives_ids": True}
    servers = {"right": serve(), "hidden": serve(**endless), "shown": serve(**endless, spell=" t{}".format)}
    run = project.run([asking(name, server, [decoders.spell(ending)]) for name, server in servers.items()])
    assert run.ends == {"right": "passed", "hidden": "failed", "shown": "failed"}


@pytest.mark.parametrize("gives_ids", [False, True])
def test_a_server_that_runs_on_unseen_past_its_end_fails(project, serve, gives_ids):
    ending = next([token] for token in range(decoders.VOCABULARY) if END in decoders.answer([token], LENGTH - 2)[1:])
    right = StandIn.answer(serve(), ending, {"max_tokens": LENGTH})
    server = serve(answer=lambda _, body: (right + [END] * LENGTH)[: body["max_tokens"]], gives_ids=gives_ids)
    limits = {"ends-at-the-limit": len(right), "one-more": len(right) + 1, "endless": LENGTH}
    in_streams = serve(answer=lambda _, body: (right + [END] * LENGTH)[:LENGTH] if body.get("stream") else right)
    texts = [decoders.spell(ending)]
    cases = [asking(name, server, texts, generate={"max_new_tokens": n}) for name, n in limits.items()]
    run = project.run([*cases, asking("timed", in_streams, texts, benchmark={"iterations": 2})])
    assert run.ends == {"ends-at-the-limit": "passed", "one-more": "failed", "endless": "failed", "timed": "failed"}
    assert failed_modes(run, "endless") == ["generation"] and "the server's end tokens" in run["endless"]["message"]


def test_counts_that_differ_fail_and_no_count_is_a_doubt(project, serve):
    more = serve(count=lambda ids, _: {"prompt_tokens": len(ids) + 40})
    long, mute = serve(answer=lambda ids, _: decoders.answer(ids, LENGTH + 1)), serve(count=lambda *_: None)
    labels = {"reference": None, "labels": list(map(decoders.spell, ANSWERS)), "compare": {"mode": "wer", "max": 0}}
    run = project.run(
        [
            *(asking(name, server) for name, server in {"more": more, "long": long, "mute": mute}.items()),
            asking("more-alone", more, **labels),
            asking("mute-alone", mute, **labels),
        ]
    )
    assert [failed_modes(run, name)[:1] for name in run.ends] == [
        *[["token_count"]] * 2,
        ["doubt"],
        ["token_count"],
        [],
    ]
    assert "counts 42 tokens in the prompt 't3 t9', and the dataset's tokenizer 2" in run["more"]["message"]
    assert "[no-token-count]" in run["mute"]["message"]


def test_chats_and_metrics_need_no_tokenizer(project, serve):
    server = serve()
    labels = [decoders.spell(server.answer(server.encode(chat), {"max_tokens": LENGTH})) for chat in CHATS]
    keys = {
        "reference": None,
        "labels": [x.removesuffix(f"t{END}") for x in labels],
        "compare": {"mode": "wer", "max": 0},
    }
    datasets = {"chats": {"texts": CHATS}, "turns": {"texts": TEXTS, "chat": True}, "plain": {"texts": TEXTS}}
    run = project.run([asking(name, server, dataset={"format": "text", **x}, **keys) for name, x in datasets.items()])
    assert run.ends == {"chats": "passed", "turns": "passed", "plain": "failed"}


def test_text_and_tokens_are_those_of_a_local_model(project, serve):
    server, checks = serve(), [{"mode": "exact", "output": name} for name in ("text", "tokens")]
    dataset = {"format": "text", "texts": TEXTS, "tokenizer": "tokenizer.json", "batch": 3, "max_length": 2}
    local = {"runtime": None, "options": None, "model": "reference.onnx"}
    run = project.run(
        [
            asking("both", server, compare=checks),
            asking(
                "stop", server, compare=["generation", *checks], generate={"max_new_tokens": 6, "stop": ANSWERS[0][2]}
            ),
            asking("cut", server, dataset=dataset),
            asking("served-reference", None, **local, reference={"runtime": "openai", "options": server.options})
            | {"options": None},
        ]
    )
    assert set(run.ends.values()) == {"passed"}, run.stderr
    assert [(check["mode"], check["output"]) for check in run["served-reference"]["checks"]] == [("exact", "text")]


def test_worthless_answers_are_doubts(project, serve):
    run = project.run(
        [
            asking("loose", serve(), compare={"mode": "generation", "max_gap": 1000}),
            asking("empty", serve(answer=lambda *_: [END]), reference=None, benchmark={"iterations": 2}),
        ]
    )
    assert "[zeros-pass]" in run["loose"]["message"] and "[empty-output]" in run["empty"]["message"]


def test_a_server_that_refuses_logprobs_is_asked_without(project, serve):
    class Strict(StandIn):
        def complete(self, body):
            return Reply({"detail": "no logprobs"}, 422) if "logprobs" in body else super().complete(body)

    server = serve(Strict)
    run = project.run([asking("a", server, options={"body": {"seed": 3, "temperature": None}})])
    assert run.code == 0 and len(server.bodies) == 5
    assert server.bodies[-1] == {"model": "tiny", "prompt": TEXTS[-1], "max_tokens": LENGTH, "seed": 3}


def test_reasoning_apart_cant_be_followed(project, serve):
    reply = {"choices": [{"message": {"content": "t4", "reasoning_content": "t5"}}], "usage": {"prompt_tokens": 4}}
    run = project.run([asking("a", serve(complete=lambda _: reply), CHATS[:1])])
    assert run.ends == {"a": "data"} and "--reasoning-format" in run["a"]["message"]


def test_the_name_picks_the_model(project, serve):
    server = serve(models=("one", "two"))
    run = project.run([asking(name or "none", server, options={"name": name}) for name in ("two", "", "three")])
    assert run.ends == {"two": "passed", "none": "load", "three": "failed"} and server.bodies[0]["model"] == "two"
    assert "one, two" in run["none"]["message"] and "lists no model 'three'" in run["three"]["message"]


def test_embeddings(project, serve):
    right = serve()
    keys = {"generate": None, "reference": None, "expected": {"embedding": list(map(right.embed, TEXTS))}}
    keys["dataset"] = {"format": "text", "texts": TEXTS, "batch": 3}
    one_short = serve(post=lambda *_: {"data": [{"index": 0, "embedding": [1.0]}]})
    servers = {
        "right": right,
        "noisy": serve(noise=0.01),
        "short": one_short,
        "null": serve(embed=lambda _: [None] * 6),
    }
    run = project.run([asking(name, server, **keys) for name, server in servers.items()])
    assert run.ends == {"right": "passed", "noisy": "failed", "short": "run", "null": "failed"}
    assert right.bodies[0] == {"model": "tiny", "input": TEXTS[:3]}


def test_record_and_audit(project, serve):
    server = serve()
    recorded = asking("recorded", server, reference=None, expected="golden.npz", compare="exact")
    project.write("suite.yaml", [asking("followed", server), recorded])
    assert project.cli("record", "suite.yaml").code == project.cli("run", "suite.yaml", out="out").code == 0
    audit = project.cli("audit", "suite.yaml", "-k", "followed", out="audit")
    assert audit.code == 0, audit.stdout + audit.stderr
    assert "no logits to measure" in (done := project.cli("calibrate", "suite.yaml", out="bars")).stdout + done.stderr
    server.noise = 1
    assert set(project.cli("run", "suite.yaml", out="out").ends.values()) == {"failed"}


URL = {"url": "http://127.0.0.1:1/v1"}
SECOND = {"options": {"url": "http://127.0.0.1:2/v1"}}


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"compare": {"mode": "kl", "max": 1}}, "needs logits"),
        ({"compare": {"mode": "tolerance", "output": "logits"}}, "needs logits"),
        ({"compare": "generation", "reference": SECOND}, "needs the reference's logits"),
        ({"generate": None, "dataset": {"format": "corpus", "file": "suite.yaml", "tokenizer": "."}}, "logits"),
        ({"benchmark": {"max_ratio": 2}}, "needs two servers"),
        ({"benchmark": {"rate": 2, "requests": 2}}, "not both"),
        ({"benchmark": {"requests": 2000}}, "at most 1,024"),
        ({"benchmark": {"max_growth": "1MiB"}}, "our own memory"),
        (
            {"runtime": "onnxruntime", "model": "reference.onnx", "options": {}, "benchmark": {"rate": 2}},
            "`rate` is for",
        ),
        ({"model": "reference.onnx"}, "`model` has no effect"),
        ({"kv_cache": False}, "takes no `kv_cache`"),
        ({"options": {"url": "127.0.0.1:80"}}, "starts with http://"),
        ({"options": {"url": "http://127.0.0.1:{port}/v1"}}, "both in `start` and in `url`"),
        ({"options": URL | {"start": "serve --port 1"}}, "`start` is a list"),
        ({"options": URL | {"start": ["serve", "{model}"]}}, "needs a `model`"),
        ({"options": URL | {"body": {"prompt": "t1"}}}, "can't set 'prompt'"),
        ({"dataset": {"format": "text", "texts": TEXTS, "chat": True}}, "`chat` needs `tokenizer`"),
        ({"dataset": {"format": "text", "texts": TEXTS}}, "give the dataset a `tokenizer`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_server_cant_do_is_refused(project, serve, keys, words):
    project.write("suite.yaml", json.dumps({"cases": [asking("a", None, options=URL) | keys]}, indent=1))
    done = project.cli("run", "suite.yaml")
    assert done.code == 2 and words in done.stderr, done.stderr


@pytest.mark.parametrize("path", ["", "/v1/chat/completions"])
def test_init_writes_a_suite_that_tells_right_from_wrong(project, serve, path):
    server = serve()
    done = project.cli("init", server.root + path, "--reference", "reference.onnx")
    assert done.code == 0 and project.run(done.stdout).ends.keys() == {"answers-like-its-source", "holds-under-load"}
    assert project.run(done.stdout).code == project.run(project.cli("init", server.root).stdout).code == 0
    server.noise = 2
    assert set(project.run(done.stdout).ends.values()) == {"failed"}


def test_init_finds_embeddings_and_hides_the_key(project, serve):
    server, env = serve(complete=lambda _: Reply(b"only embeddings", 501)), {"KEY": "abc"}
    done = project.cli("init", server.root, "--api-key-variable", "KEY", env=env)
    assert "${env:KEY}" in done.stdout and "cosine" in done.stdout and project.run(done.stdout, env=env).code == 0
    assert {each["Authorization"] for each in server.headers} == {"Bearer abc"}
