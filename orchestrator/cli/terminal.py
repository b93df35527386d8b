"""Prints for people. Users' text never steers the terminal, and NO_COLOR is respected."""

import contextlib
import os
import sys
from typing import TextIO

import typer

from orchestrator.wording import printable

Part = str | tuple[str, str]  # Text, or text and its colour: `bold`, `dim` or a name.


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _styled(part: Part, *, colour: bool) -> str:
    if isinstance(part, str) or not colour:
        return printable(part if isinstance(part, str) else part[0])
    text, style = printable(part[0]), part[1]
    return (
        typer.style(text, dim=True)
        if style == "dim"
        else typer.style(text, None if style == "bold" else style, bold=True)
    )


def _print(stream: TextIO, parts: tuple[Part, ...]) -> None:
    colour = is_terminal(stream) and not os.environ.get("NO_COLOR")
    try:
        print("".join(_styled(part, colour=colour) for part in parts), file=stream, flush=True)
    except BrokenPipeError:  # A reader such as `head` has seen enough; the exit code must still be the verdict.
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(*parts: Part) -> None:
    """Messages and progress, on stderr."""
    _print(sys.stderr, parts)


def show(*parts: Part) -> None:
    """What a command was asked for, on stdout."""
    _print(sys.stdout, parts)


def indented(text: str, by: int = 2) -> str:
    return "\n".join(" " * by + line for line in text.splitlines())
