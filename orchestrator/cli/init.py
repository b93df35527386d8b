"""`orchestrator init`."""

from typing import Annotated

import typer

from orchestrator.cli.terminal import show


def init(
    model: Annotated[str, typer.Argument(help="A path, hf://OWNER/REPO@REVISION/FILE or file.py:function.")],
    runtime: Annotated[str | None, typer.Option(metavar="NAME", help="[default: from the model's suffix]")] = None,
) -> None:
    """Print a working suite for a model."""
    from orchestrator.session.starter import starter_suite

    show(starter_suite(model, runtime).rstrip("\n"))
