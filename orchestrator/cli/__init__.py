"""This is the command line. A command imports the heavy parts only when it runs."""

import signal
import sys
import traceback
from typing import Annotated

import typer

from orchestrator.cli.commands import (
    analyses,
    bisect,
    cache,
    compare,
    first_steps,
    history,
    inspect_suite,
    mend,
    record,
    run,
)
from orchestrator.cli.terminal import prepare_streams, say
from orchestrator.common.errors import CaseError, NothingSelectedError, UsageError

app = typer.Typer(
    help="Check on every commit that a model's numbers are still right and still fast.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    run.run,
    inspect_suite.validate,
    inspect_suite.list_cases,
    compare.compare,
    run.report,
    history.history,
    first_steps.init,
    record.record,
    analyses.locate,
    mend.mend,
    bisect.bisect,
    analyses.audit,
    analyses.calibrate,
    first_steps.devices,
    cache.cache,
    inspect_suite.schema,
):
    app.command(command.__name__.partition("_")[0])(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        print(f"orchestrator {metadata.version('orchestrator')}")
        raise typer.Exit


@app.callback()
def _take_options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


# The most particular error comes first. The codes are those of `results`, which is too heavy for `--help`.
_EXIT_CODES = ((UsageError, 2), (NothingSelectedError, 4), (CaseError, 3), (OSError, 3))


def _dispatch(args: list[str]) -> None:
    try:
        app(args, prog_name="orchestrator")
    except SystemExit as ending:
        if ending.code == 2:
            from orchestrator.cli.refused_commands import retire_reports_of

            retire_reports_of(args, getattr(typer.main.get_command(app), "commands", {}))
        raise


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    prepare_streams()
    try:
        _dispatch(sys.argv[1:])
    except (UsageError, NothingSelectedError, CaseError, OSError) as error:
        say(("error: ", "red"), str(error))
        sys.exit(next(code for kind, code in _EXIT_CODES if isinstance(error, kind)))
    except Exception:  # Python's own exit code, 1, would read as a failed case.
        say(traceback.format_exc().rstrip())
        say(("error: ", "red"), "this is a bug in orchestrator; nothing was judged")
        sys.exit(3)
