from typing import Annotated

import typer

from orchestrator.cli.terminal import show
from orchestrator.common.errors import UsageError


def init(
    model: Annotated[str, typer.Argument(help="A path, hf://OWNER/REPO@REVISION[/FILE] or file.py:function.")],
    runtime: Annotated[str | None, typer.Option(metavar="NAME", help="[default: from the model's suffix]")] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model that it was converted from.")
    ] = None,
    reference_runtime: Annotated[str | None, typer.Option(metavar="NAME", help="[default: from its suffix]")] = None,
) -> None:
    """Print a working suite for a model, or one that compares it with its source."""
    from orchestrator.scheduler.pool import open_local_pool
    from orchestrator.session.init import decoder, inspected_model, one_model, two_models

    if reference_runtime and not reference:
        raise UsageError("--reference-runtime needs --reference")
    with open_local_pool() as pool:
        seen = inspected_model.inspect_model(model, runtime, pool)
        source = inspected_model.inspect_model(reference, reference_runtime, pool) if reference else None
        if decoder.is_applicable(seen, source):
            suite = decoder.render_suite(seen, source)
        elif source is None:
            suite = one_model.render_suite(seen)
        else:
            suite = two_models.render_suite(seen, source, pool)
    show(suite.rstrip("\n"))
