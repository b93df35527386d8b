from typing import Annotated

import typer

from orchestrator.cli import arguments
from orchestrator.cli.terminal import indent, say, warn
from orchestrator.common.errors import NothingSelectedError
from orchestrator.common.wording import plural


def record(
    suite: arguments.Suite,
    force: Annotated[bool, typer.Option("--force", help="Overwrite files that exist.")] = False,
    globs: arguments.Globs = None,
    tags: arguments.Tags = None,
    variables: arguments.Variables = None,
    setup_timeout: arguments.SetupTimeout = None,
) -> None:
    """Write each case's missing `expected` files, from its reference or else its model."""
    from orchestrator.scheduler.pool import open_local_pool
    from orchestrator.session.recording import record_cases
    from orchestrator.suite.problems import format_path
    from orchestrator.suite.selection import load_runnable_cases

    assigned = arguments.parse_assignments(variables)
    loaded, cases = load_runnable_cases(suite, assigned, globs or (), tags or (), "record")
    warn(*loaded.warnings)
    with open_local_pool(loaded.device_slots, setup_timeout) as pool:
        done = record_cases(loaded, cases, pool, force=force)
    for file, case in done.written.items():
        side = "reference" if case.plan.reference else "model"
        say(("recorded ", "green"), format_path(file), f" from the {side} of ", case.id)
    if done.kept:
        say(f"{plural(len(done.kept), 'file')} kept as recorded before; --force overwrites")
    for case_id, message in done.skipped.items():
        say(("skipped ", "yellow"), case_id, "\n", indent(message))
    for case_id, message in done.errors.items():
        say(("not recorded ", "yellow"), case_id, "\n", indent(message))
    if not (done.written or done.kept or done.errors):
        none_apply = "no selected case has a model and names a file or folder as `expected`"
        raise NothingSelectedError("every case was skipped, so nothing was recorded" if done.skipped else none_apply)
    raise typer.Exit(3 if done.errors else 0)
