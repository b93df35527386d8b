"""The commands `init` and `devices` help before there is a suite."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.terminal import show
from orchestrator.common.errors import UsageError
from orchestrator.common.wording import to_one_line


def init(
    model: Annotated[
        str,
        typer.Argument(help="A file or a folder, hf://OWNER/REPO@REVISION[/FILE], file.py:function or a server's URL."),
    ],
    runtime: Annotated[
        str | None, typer.Option(metavar="NAME", help="Or file.py:Class. [default: from the suffix]")
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model that it was converted from.")
    ] = None,
    reference_runtime: Annotated[str | None, typer.Option(metavar="NAME", help="[default: from its suffix]")] = None,
    name: Annotated[str | None, typer.Option(metavar="MODEL", help="Which of a server's models is meant.")] = None,
    api_key_variable: Annotated[
        str | None, typer.Option(metavar="NAME", help="The environment variable that holds a server's key.")
    ] = None,
) -> None:
    """Print a working suite for a model, or one that compares it with its source."""
    from orchestrator.scheduler.pool import open_local_pool
    from orchestrator.session.init import decoder, inspected_model, one_model, server, two_models

    if reference_runtime and not reference:
        raise UsageError("--reference-runtime needs --reference")
    if (name or api_key_variable) and not server.is_url(model):
        raise UsageError("--name and --api-key-variable need a server's URL")
    if reference and server.is_url(reference):
        raise UsageError("--reference takes a local model; give the server's URL first")
    with open_local_pool() as pool:
        if server.is_url(model):
            seen = server.inspect_server(model, runtime, name, api_key_variable, pool)
        else:
            seen = inspected_model.inspect_model(model, runtime, pool)
        source = inspected_model.inspect_model(reference, reference_runtime, pool) if reference else None
        if seen.side.server:
            suite = server.render_suite(seen, source, pool)
        elif decoder.is_applicable(seen, source):
            suite = decoder.render_suite(seen, source, pool)
        elif source is None:
            suite = one_model.render_suite(seen, pool)
        else:
            suite = two_models.render_suite(seen, source, pool)
    show(suite.rstrip("\n"))


def devices() -> None:
    """Show the runtimes and devices that work here, and why the rest don't."""
    from orchestrator.execution.inspection.devices import ListDevices
    from orchestrator.execution.task import Task
    from orchestrator.runtimes.registry import RUNTIMES
    from orchestrator.scheduler.pool import open_local_pool

    # A key of its own gives each runtime its turn on whichever worker is free.
    orders = [(ListDevices(name), Task(name, {}, str(Path.cwd()), model_key=name)) for name in RUNTIMES.names()]
    with open_local_pool() as pool:
        outcomes = pool.perform_all(orders)
    for name, outcome in zip(RUNTIMES.names(), outcomes, strict=True):
        if fault := outcome.findings.fault:
            state = "unavailable" if fault.reason == "unavailable" else "broken"
            show((f"{name:<13}", "bold"), (state, "yellow"), f": {to_one_line(fault.message, 400)}")
            continue
        found = outcome.read_result()
        version = f"  (version {found.version})" if found.version else ""
        show((f"{name:<13}", "bold"), (", ".join(found.present), "green"), (version, "dim"))
        for device, why in found.absent.items():
            show((f"{'':<13}no {device}: {why}", "dim"))
