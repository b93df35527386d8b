import itertools
import socket
import time

import pytest

from serving import TEXTS, asking
from stand_in import Reply, as_event, as_stream

PAGE = b"<html><head><style>" + b"p{}" * 500 + b"</style></head><body><h1>Bad Gateway</h1>upstream \x1b[2Jgone</html>"


def drip():
    for _ in itertools.count():
        time.sleep(0.02)
        yield b": still here\n\n"


REPLIES = {
    "page": (lambda: Reply(PAGE, 502), "answered 502 Bad Gateway: Bad Gateway upstream \\x1b[2Jgone"),
    "page-as-200": (lambda: Reply(PAGE), "isn't JSON: Bad Gateway"),
    "error-as-200": (lambda: {"error": {"message": "no slots"}}, "no slots"),
    "no-answer": (lambda: {"choices": [], "note": "sorry"}, "sorry"),
    "wrong-type": (lambda: {"choices": [{"text": 3}]}, "no valid choices.0.text"),
    "nested": (lambda: b"[" * 100_000, "isn't JSON"),
    "cut": (lambda: Reply(b'{"choi', headers={"Content-Length": 99}), "broke off its reply"),
    "endless": (lambda: Reply(itertools.repeat(b"more " * 999)), "goes on past 1,146,880 bytes (see `max_reply`)"),
    "endless-events": (lambda: as_stream(itertools.repeat(as_event({"choices": [{"text": " t1"}]}))), "goes on past"),
    "dripping": (lambda: as_stream(drip()), "goes on past `reply_timeout`, with: : still here"),
    "mute": (lambda: time.sleep(4), "gave no reply in 2 s"),
    "compressed": (lambda: Reply(b"x", headers={"Content-Encoding": "gzip"}), "compressed"),
}


@pytest.mark.grid("page", "page-as-200", "error-as-200", "no-answer", "wrong-type", "nested", "cut", "endless")
@pytest.mark.parametrize("name", REPLIES)
def test_a_bad_reply_is_an_error_in_the_servers_words(project, serve, name):
    reply, words = REPLIES[name]
    run = project.run([asking("a", serve(complete=lambda _: reply()), options={"reply_timeout": 2})])
    assert run.ends == {"a": "run"} and words in run["a"]["message"]
    assert not run.log("a")


def test_no_redirect_and_no_proxy_gets_the_key(project, serve):
    other = serve()
    moved = serve(complete=lambda _: Reply(b"", 307, {"Location": f"{other.root}/v1/completions"}))
    env = {"HTTP_PROXY": other.root, "http_proxy": other.root, "NO_PROXY": "", "no_proxy": ""}
    run = project.run([asking("a", moved, options={"api_key": "a-long-key"})], env=env)
    assert "a redirect to" in run["a"]["message"] and not other.headers


def test_only_a_server_that_doesnt_answer_is_unavailable(project, serve):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        urls = {
            "absent": f"http://127.0.0.1:{deaf.getsockname()[1]}/v1",
            "loading": serve(get=lambda _: Reply(b"loading", 503)).options["url"],
            "no-v1": serve().root,
            "no-tls": serve().options["url"].replace("http:", "https:"),
        }
        run = project.run([asking(name, None, options={"url": url}) for name, url in urls.items()])
    assert run.ends == {"absent": "unavailable", "loading": "load", "no-v1": "load", "no-tls": "load"}
    assert "ends in /v1" in run["no-v1"]["message"]


@pytest.mark.parametrize("key", ["literal-7c1e90", "zq7x"])
def test_a_literal_key_is_written_nowhere(project, serve, key):
    server = serve(post=lambda _path, _raw, headers: Reply({"error": f"wrong: {headers['Authorization']}"}, 401))
    run = project.cold().run([asking("a", server, TEXTS[:1], options={"api_key": key})])
    assert server.headers[-1]["Authorization"] == f"Bearer {key}" and "see `api_key`" in run["a"]["message"]
    written = [
        run.stdout,
        run.stderr,
        *(x.read_text() for x in run.folder.rglob("*") if x.is_file() and x.suffix != ".html"),
    ]
    assert not [text for text in written if key in text]


@pytest.mark.parametrize(
    "line",
    [
        "options: {url: 'http://127.0.0.1:1', api_key: KEY, : : [}",
        "options: {url: 'http://127.0.0.1:1', ApiKey: 'KEY'}",
        "options: {url: 'http://127.0.0.1:1', api_key: [KEY]}",
        "options: {url: 'http://me:KEY@127.0.0.1:1'}",
        "api_key: KEY",
    ],
)
def test_no_mistake_quotes_a_key(project, line):
    key = f"sk-{len(line)}-0d41c9"
    done = project.run(f"cases:\n- name: a\n  runtime: openai\n  benchmark: {{}}\n  {line.replace('KEY', key)}")
    assert done.code == 2 and "${env:API_KEY" in done.stderr and key not in done.stderr


def test_literal_keys_keep_a_matrixs_ids_apart(project, serve):
    keys = ["first-55e1", "second-90ac"]
    run = project.run([asking("a", serve(), matrix={"k": keys}, options={"api_key": "${k}"})])
    assert list(run.ends.values()) == ["passed"] * 2 and not any(key in str(run.load()) + run.stderr for key in keys)


def test_cases_never_reach_a_server_together(project, serve):
    server = serve(think=0.03)
    assert project.run([asking(name, server) for name in "abcd"], "-j", 4).code == 0 and server.most_in_flight == 1
