"""A server on 127.0.0.1 for the tiny decoder, whose ways a test changes by overriding methods.

As a program, it takes a port and the noise in its weights, and notes its start in starts.txt.
"""

import contextlib
import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import decoders

END = 3
TEMPLATE = "{% for each in messages %}t1 {{ each.content }} {% endfor %}t2"


class Reply(NamedTuple):
    content: object  # It is bytes, an iterator of pieces, or else what JSON can hold.
    status: int = 200
    headers: dict = {}  # noqa: RUF012


def as_event(content):
    return f"data: {json.dumps(content)}\n\n".encode()


def as_stream(pieces):
    return Reply(iter(pieces), headers={"Content-Type": "text/event-stream"})


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        raw = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.stand_in.handle(self.path, raw, self.headers)
        content, status, headers = reply if isinstance(reply, Reply) else Reply(reply)
        is_a_stream = hasattr(content, "__next__")
        content = content if is_a_stream or isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ({"Connection": "close"} if is_a_stream else {"Content-Length": len(content)}).items():
            self.send_header(name, headers.get(name, value))
        for name in headers.keys() - {"Content-Length"}:
            self.send_header(name, headers[name])
        self.end_headers()
        self.close_connection |= is_a_stream or "Content-Length" in headers
        for piece in content if is_a_stream else [content]:
            self.wfile.write(piece)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *where):
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(*where)


class StandIn:
    models, noise, think, pace, gives_ids = ("tiny",), 0.0, 0.0, 0.0, False

    def __init__(self, port=0, **ways):
        vars(self).update(ways)
        self.bodies, self.headers, self.moments = [], [], []
        self.in_flight = self.most_in_flight = 0
        self._lock = threading.Lock()
        self.server = _Server(("127.0.0.1", port), _Handler)
        self.server.stand_in = self
        self.root = f"http://127.0.0.1:{self.server.server_port}"
        self.options = {"url": f"{self.root}/v1"}

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()

    def handle(self, path, raw, headers):
        self.headers.append(headers)
        if not raw:
            return self.get(path)
        with self._lock:
            self.in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self.in_flight)
            self.moments.append(time.monotonic())
        try:
            time.sleep(self.think)
            return self.post(path, raw, headers)
        finally:
            with self._lock:
                self.in_flight -= 1

    def get(self, path):
        return {"data": [{"id": name} for name in self.models]} if path == "/v1/models" else Reply(b"no page", 404)

    def post(self, path, raw, headers):
        self.bodies.append(body := json.loads(raw))
        if path == "/v1/embeddings":
            return {"data": [{"index": i, "embedding": self.embed(x)} for i, x in enumerate(body["input"])][::-1]}
        return self.complete(body)

    def embed(self, text):
        return decoders.weights(self.noise)["words"][self.encode(text)].mean(axis=0).tolist()

    def encode(self, prompt):
        text = prompt if isinstance(prompt, str) else "".join(f"t1 {each['content']} " for each in prompt) + "t2"
        return [int(word[1:]) if word[1:].isdecimal() else 0 for word in text.split()]

    def answer(self, ids, body):
        tokens = decoders.answer(ids, body["max_tokens"], self.noise)
        return tokens[: tokens.index(END) + 1] if END in tokens else tokens

    def spell(self, token):
        return "" if token == END else f" t{token}"

    def count(self, ids, tokens):
        return {"prompt_tokens": len(ids), "completion_tokens": len(tokens)}

    def complete(self, body):
        ids = self.encode(body.get("messages") or body["prompt"])
        tokens = self.answer(ids, body)
        ending = {"finish_reason": "stop" if END in tokens else "length"}

        def part(text, **more):
            said = {"delta" if body.get("stream") else "message": {"content": text}}
            return {"model": body["model"], "choices": [(said if "messages" in body else {"text": text}) | more]}

        if not body.get("stream"):
            more = {"logprobs": {"content": [{"id": each} for each in tokens]}} if self.gives_ids else {}
            return part("".join(map(self.spell, tokens)), **ending, **more) | {"usage": self.count(ids, tokens)}
        parts = [part(None), *(part(self.spell(each)) for each in tokens), part(None, **ending)]
        return self.stream([*parts, {"choices": [], "usage": self.count(ids, tokens)}])

    def stream(self, parts):
        def pieces():
            for part in parts:
                yield as_event(part)
                time.sleep(self.pace)

        return as_stream(pieces())


if __name__ == "__main__":
    with Path("starts.txt").open("a") as starts:
        print(os.getpid(), file=starts)
    print("the stand-in is up", flush=True)
    with contextlib.suppress(KeyboardInterrupt):
        StandIn(int(sys.argv[1]), noise=float(Path(sys.argv[2]).read_text())).server.serve_forever()
