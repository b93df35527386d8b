"""The commands `run` and `report` write a run's reports."""

import gc
import re
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import arguments
from orchestrator.cli.terminal import say
from orchestrator.common.errors import UsageError
from orchestrator.scheduler.worker.process import WorkerProcess


def run(
    suite: arguments.Suite,
    out: arguments.Out = None,
    jobs: arguments.Jobs = None,
    globs: arguments.Globs = None,
    tags: arguments.Tags = None,
    variables: arguments.Variables = None,
    strict: arguments.Strict = False,
    setup_timeout: arguments.SetupTimeout = None,
    fail_fast: Annotated[bool, typer.Option("--fail-fast", help="Stop at the first failure or error.")] = False,
    shard: Annotated[str | None, typer.Option(metavar="I/N", help="Run the I-th of N even parts, from 1.")] = None,
    failed: Annotated[Path | None, typer.Option(metavar="DIR", help="Only what was red in that run.")] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Show what changed since that run, or a history's nearest commit."),
    ] = None,
    history: Annotated[Path | None, typer.Option(metavar="DIR", help="Add this run to the history there.")] = None,
    update_known_failures: Annotated[
        bool, typer.Option("--update-known-failures", help="Add this run's failures to that file, and drop its passes.")
    ] = False,
    all_mismatches: Annotated[
        bool, typer.Option("--all-mismatches", help="List every mismatch in error reports, not only 50,000.")
    ] = False,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler's address, or `local`.")
    ] = None,
    templates: arguments.Templates = None,
    reuse: Annotated[bool, typer.Option("--reuse", help="Keep passes, and run only what has changed.")] = False,
) -> None:
    """Run a suite, judge it and write its reports.

    Exit code: 0 passed, 1 failed, 2 invalid, 3 not judged, 4 nothing ran, 130 interrupted.
    """
    worker = None if cluster else WorkerProcess(is_watched=reuse)
    # The record is many small objects and no garbage: frequent collections would only walk it again and again.
    gc.set_threshold(200_000, 50, 1000)

    from orchestrator.cli.run_output import build_watcher, print_summary
    from orchestrator.history import run_flags
    from orchestrator.session.folder.stale_reports import retiring_on_failure
    from orchestrator.session.folder.stored_runs import read_run
    from orchestrator.session.run import RunOptions, run_suite

    with retiring_on_failure(suite, out):
        if history:
            run_flags.prepare(history, out)
        options = RunOptions(
            suite=suite,
            variables=arguments.parse_assignments(variables),
            globs=globs or (),
            tags=tags or (),
            out=out,
            jobs=jobs,
            strict=strict,
            fail_fast=fail_fast,
            setup_timeout=setup_timeout,
            shard=_parse_shard(shard) if shard is not None else None,
            failed=read_run(failed) if failed else None,
            find_baseline=run_flags.make_baseline_finder(baseline, history),
            update_known_failures=update_known_failures,
            all_mismatches=all_mismatches,
            cluster=cluster,
            templates=templates,
            reuse=reuse,
        )
    if (finished := run_suite(options, build_watcher(), worker)) is None:
        say(f"the run in {failed} was green, so there is nothing to rerun")
        return
    results, folder = finished
    print_summary(results, folder)
    if history:
        run_flags.keep(results, history)
    gc.freeze()  # Or Python would walk the whole record once more on its way out.
    raise typer.Exit(results.exit_code)


def _parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"--shard {text}: write it as I/N, with I from 1 to N")
    return int(match[1]), int(match[2])


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="DIR...", help="A run's folder, or one for each shard.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. [default: the one DIR]")] = None,
    templates: arguments.Templates = None,
) -> None:
    """Render stored results again, merge shards, or recover a killed run."""
    from orchestrator.cli.run_output import print_summary
    from orchestrator.session import rerender

    if out is None and (len(runs) > 1 or runs[0].is_file()):
        raise UsageError("say where to write with --out DIR")
    results = rerender.render_again(runs, out or runs[0], templates)
    print_summary(results, out or runs[0])
    raise typer.Exit(results.exit_code)
