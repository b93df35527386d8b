"""A server on 127.0.0.1 that streams chats. It takes the seconds to the first token, and those for each later one.

It prints its port. `/truth` gives the median pace that it really kept since it was last asked, in milliseconds.
"""

import asyncio
import json
import re
import statistics
import sys
import time

FIRST, PACE = map(float, sys.argv[1:3])
kept = {"ttft": [], "tpot": []}


def as_chunk(content):
    data = f"data: {content if isinstance(content, str) else json.dumps(content)}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(data), data)


def as_event(delta=None, finish_reason=None, **more):
    choices = [{"index": 0, "delta": delta, "finish_reason": finish_reason}] if delta is not None else []
    return as_chunk({"id": "1", "object": "chat.completion.chunk", "model": "paced", "choices": choices, **more})


TOKEN = as_event({"content": " word"})


async def stream(writer, tokens, usage):
    began = time.perf_counter()
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
    writer.write(as_event({"role": "assistant"}))
    for step in range(tokens):
        await asyncio.sleep(began + FIRST + step * PACE - time.perf_counter())
        writer.write(TOKEN)
        if not step:
            first = time.perf_counter()
    kept["ttft"].append(first - began)
    kept["tpot"].append((time.perf_counter() - first) / (tokens - 1))
    writer.write(as_event({}, "length") + as_event(usage=usage) + as_chunk("[DONE]") + b"0\r\n\r\n")


def answer_whole(head, tokens, usage):
    if b"/truth" in head:
        truth = {name: 1000 * statistics.median(values) for name, values in kept.items()}
        for values in kept.values():
            values.clear()
        return truth
    if b"/models" in head:
        return {"data": [{"id": "paced"}]}
    return {"choices": [{"message": {"content": " word" * tokens}, "finish_reason": "length"}], "usage": usage}


async def serve(reader, writer):
    try:
        while head := await reader.readuntil(b"\r\n\r\n"):
            length = re.search(rb"(?i)content-length: *(\d+)", head)
            body = json.loads(await reader.readexactly(int(length[1]))) if length else {}
            tokens = body.get("max_tokens") or body.get("max_completion_tokens") or 0
            usage = {"prompt_tokens": 8, "completion_tokens": tokens, "total_tokens": 8 + tokens}
            if body.get("stream"):
                await stream(writer, tokens, usage)
            else:
                content = json.dumps(answer_whole(head, tokens, usage)).encode()
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(content), content))
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


asyncio.run(main())
