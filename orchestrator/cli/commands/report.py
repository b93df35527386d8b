from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import arguments
from orchestrator.common.errors import UsageError


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="DIR...", help="A run's folder, or one for each shard.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to write. [default: the one DIR]")] = None,
    templates: arguments.Templates = None,
) -> None:
    """Render stored results again, merge shards, or recover a killed run."""
    from orchestrator.cli.summary import print_summary
    from orchestrator.session import rerender

    if out is None and (len(runs) > 1 or runs[0].is_file()):
        raise UsageError("say where to write with --out DIR")
    results = rerender.render_again(runs, out or runs[0], templates)
    print_summary(results, out or runs[0])
    raise typer.Exit(results.exit_code)
