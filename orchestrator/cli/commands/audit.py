import typer

from orchestrator.cli import arguments
from orchestrator.cli.terminal import indent, show, warn
from orchestrator.common.errors import NothingSelectedError
from orchestrator.common.wording import listing


def audit(
    suite: arguments.Suite,
    globs: arguments.Globs = None,
    variables: arguments.Variables = None,
    out: arguments.Out = None,
    setup_timeout: arguments.SetupTimeout = None,
) -> None:
    """Plant faults in each case's outputs. Exit 1 if a case lets a gross one through."""
    from orchestrator.analysis.audit import list_gross_misses
    from orchestrator.analysis.commands import Analysis

    analysis = Analysis(suite, arguments.parse_assignments(variables), globs or (), out, setup_timeout)
    warn(*analysis.suite.warnings)
    entries = analysis.audit()
    for entry in entries:
        if trouble := entry.trouble:
            show(("not audited ", "yellow" if entry.error else "dim"), entry.id, "\n", indent(trouble))
            continue
        if not (entry.caught or entry.missed):
            show(
                ("untested ", "yellow"),
                entry.id,
                "\n  no fault changes its outputs: they are constant, empty or `unchecked`",
            )
            continue
        show(("WEAK  ", "red") if list_gross_misses(entry) else ("sound ", "green"), entry.id)
        show((f"  caught: {listing(entry.caught)}", "dim"))
        if entry.missed:
            show(f"  missed: {listing(entry.missed)}")
        if gross := list_gross_misses(entry):
            outputs = listing(sorted({name for fault in gross for name in entry.missed_in[fault]}))
            show(f"  {outputs} could be {listing(gross)} and pass: tighten the check, or see `orchestrator calibrate`")
        if entry.unchecked:
            show(f"  no check covers: {listing(entry.unchecked)}")
    if all(entry.skipped for entry in entries):
        raise NothingSelectedError("no case could be audited")
    raise typer.Exit(1 if any(map(list_gross_misses, entries)) else 3 if any(entry.error for entry in entries) else 0)
