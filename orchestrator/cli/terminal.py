"""Print for people. Users' text never steers the terminal, and NO_COLOR is respected."""

import contextlib
import io
import os
import sys
from typing import Any, TextIO

import typer

from orchestrator.common.wording import to_printable

Part = str | tuple[str, str]  # A pair is text and its colour: `bold`, `dim` or a name.


class _ForgivingFile(io.FileIO):
    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            if (written := super().write(data)) is not None:
                return written
        return len(data)


def prepare_streams() -> None:
    """A message that can't be written, to a full disk or a closed stream, must not change the exit code."""
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:  # Or a pipe to a worker would get a closed stream's number.
        os.set_inheritable(spare, True)
    os.close(spare)
    encoding = getattr(sys.stderr, "encoding", None)
    stderr = io.BufferedWriter(_ForgivingFile(2, "w", closefd=False))
    sys.stderr = io.TextIOWrapper(stderr, encoding, "backslashreplace", line_buffering=True)
    sys.stdout = sys.stdout or os.fdopen(1, "w")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _style(part: Part, *, colour: bool) -> str:
    if isinstance(part, str):
        return to_printable(part)
    text, style = to_printable(part[0]), part[1]
    if not colour:
        return text
    if style == "dim":
        return typer.style(text, dim=True)
    return typer.style(text, None if style == "bold" else style, bold=True)


def _print(stream: TextIO, parts: tuple[Part, ...]) -> None:
    colour = is_terminal(stream) and not os.environ.get("NO_COLOR")
    try:
        print("".join(_style(part, colour=colour) for part in parts), file=stream, flush=True)
    except BrokenPipeError:  # A reader such as `head` has seen enough; the exit code must still be the verdict.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(*parts: Part) -> None:
    """Print a message or progress, on stderr."""
    _print(sys.stderr, parts)


def warn(*warnings: object) -> None:
    for warning in warnings:
        say(("warning: ", "yellow"), str(warning))


def show(*parts: Part) -> None:
    """Print what a command was asked for, on stdout."""
    _print(sys.stdout, parts)


def indent(text: str) -> str:
    return "\n".join(f"  {line}" for line in text.splitlines())
