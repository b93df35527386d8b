"""Messages cross a pair of pipes. Each is a marked line of JSON, and then the raw bytes that it announces."""

import contextlib
import fcntl
import json
from collections.abc import Callable, Sequence
from typing import IO, Any

_START, _END = b"\x1e orchestrator-frame ", b"\x1e end-of-frame\n"
_PIPE_BYTES = 2**20


class GarbledError(Exception):
    """Something else wrote into the middle of a message."""


def widen_pipe(fd: int) -> None:
    """Let a large tensor cross in fewer turns. Only Linux can do that, and only for a pipe."""
    with contextlib.suppress(OSError):
        fcntl.fcntl(fd, getattr(fcntl, "F_SETPIPE_SZ", 1031), _PIPE_BYTES)


def send(stream: IO[bytes], message: dict[str, Any], buffers: Sequence[Any] = ()) -> None:
    """Send a message, and buffers of flat bytes."""
    stream.write(_START + json.dumps([message, list(map(len, buffers))]).encode() + b"\n")
    for buffer in (*buffers, _END):
        stream.write(buffer)
    stream.flush()


def receive(
    stream: Any, allocate: Callable[[int], Any], on_noise: Callable[[bytes], object]
) -> tuple[dict[str, Any], list[Any]]:
    """Receive a message, or raise EOFError. What lies between messages, such as a login's banner, is noise."""
    marker = b""
    while not marker:
        noise, marker, header = (line := stream.readline()).partition(_START)
        if noise:
            on_noise(noise)
        if not line.endswith(b"\n"):
            raise EOFError
    try:
        message, sizes = json.loads(header)
    except ValueError:
        raise GarbledError from None
    buffers = list(map(allocate, sizes))
    is_whole = all(stream.readinto(buffer) == len(buffer) for buffer in buffers)
    if not is_whole or len(end := stream.read(len(_END))) < len(_END):
        raise EOFError
    if end != _END:
        raise GarbledError
    return message, buffers
