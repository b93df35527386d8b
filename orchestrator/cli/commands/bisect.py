from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import arguments
from orchestrator.cli.terminal import indent, say, show
from orchestrator.common.wording import plural, to_one_line

if TYPE_CHECKING:
    from orchestrator.records.analyses import Tried

_COLOURS = {"good": "green", "bad": "red", "skipped": "yellow"}


def bisect(
    suite: arguments.Suite,
    glob: Annotated[str, typer.Option("-k", metavar="CASE", help="The id of one case.")],
    good: Annotated[str | None, typer.Option(metavar="COMMIT", help="A commit at which the case was good.")] = None,
    bad: Annotated[str | None, typer.Option(metavar="COMMIT", help="One at which it is bad. [default: HEAD]")] = None,
    over: Annotated[
        str | None, typer.Option(metavar="NAME=A,B,C", help="Search a variable's values instead, from good to bad.")
    ] = None,
    build: Annotated[str | None, typer.Option(metavar="COMMAND", help="Run this in a copy of each commit.")] = None,
    figure: Annotated[
        str | None, typer.Option(metavar="NAME", help="Look for where this figure moved, though no check fails.")
    ] = None,
    variables: arguments.Variables = None,
    out: arguments.Out = None,
    setup_timeout: arguments.SetupTimeout = None,
) -> None:
    """Find the first commit at which a case goes wrong. The checkout stays as it is.

    Exit code: 0 named one, 1 skipped ones leave several, 2 the ends aren't good and bad, 3 the case is flaky.
    """
    from orchestrator.analysis.bisect import search

    options = search.BisectOptions(suite, glob, variables or (), good, bad, over, build, figure, out, setup_timeout)
    found = search.bisect(options, say, _say_step)
    say(f"\n{plural(found.runs, 'run')} of {to_one_line(found.case)}")
    show(("last good: ", "green"), to_one_line(found.titles[found.last_good]))
    if found.first_bad is None:
        show(("not certain: ", "yellow"), "the first bad one is among these; the last is bad, the rest can't be judged")
        show(indent("\n".join(to_one_line(found.titles[point]) for point in found.candidates)))
        raise typer.Exit(1)
    show(("first bad: ", "red"), to_one_line(found.titles[found.first_bad]))
    for purpose, command in found.next_steps.items():
        show((f"  {purpose}: ", "dim"), command)


def _say_step(step: "Tried") -> None:
    say((f"{step.verdict:<8}", _COLOURS[step.verdict]), to_one_line(step.title, 100))
    say((f"        {to_one_line(step.why, 300)}", "dim"))
