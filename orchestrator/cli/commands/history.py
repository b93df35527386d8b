from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.terminal import say, warn
from orchestrator.common.errors import DataError
from orchestrator.common.wording import listing, plural, to_one_line

if TYPE_CHECKING:
    from orchestrator.history.changes.review_format import Change, Gap, Review

_CHANGES_SHOWN, _FIGURES_SHOWN = 20, 6


def history(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `run --history` adds to.")],
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="Where to write.")] = Path("reports/history"),
    add: Annotated[list[Path] | None, typer.Option(metavar="REPORT", help="First add this stored run.")] = None,
    gate: Annotated[bool, typer.Option("--gate", help="Exit 1 while a change for the worse stands.")] = False,
    noisy_machine: Annotated[
        bool, typer.Option("--noisy-machine", help="Its speed drifts, so of all speeds only `ratio` counts.")
    ] = False,
    accept: Annotated[
        list[str] | None, typer.Option(metavar="COMMIT", help="The changes that began there were meant; or `all`.")
    ] = None,
    globs: Annotated[list[str] | None, typer.Option("-k", metavar="GLOB", help="Accept only ids that match.")] = None,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why they are accepted.")] = "",
) -> None:
    """Find the commits at which figures changed, and draw their trends."""
    from orchestrator.history.command import HTML, HistoryOptions, review_history
    from orchestrator.history.output import phrases

    options = HistoryOptions(folder, out, add or (), gate, noisy_machine, accept or (), globs or (), reason)
    review = review_history(options, say)
    warn(*review.warnings)
    headline = phrases.write_headline(review), "red" if review.standing or not review.is_complete else "green"
    say("\n", headline, f" in {plural(review.runs, 'run')}. Report: {out / HTML}")
    for note in [*review.notes, *([f"Flaky: {listing(review.flaky, 5)}."] if review.flaky else [])]:
        say(note)
    _print_standing(review, options.accept_command)
    if gate and not review.is_complete:
        raise DataError("the gate can't judge a history that it can't see whole; mend what the warnings above name")
    raise typer.Exit(1 if gate and review.standing else 0)


def _print_standing(review: "Review", accept_command: str) -> None:
    from orchestrator.history.output import phrases

    def name(finding: "Change | Gap") -> str:
        return to_one_line(finding.id, 300) + " (flaky)" * ((finding.suite, finding.id) in review.flaky_cases)

    groups = [group for each, _ in phrases.list_findings(review) for group in each]
    for group in groups[:_CHANGES_SHOWN]:
        say("\n", ("WORSE ", "red"), (name(group[0]), "bold"), f" {phrases.describe_start(group[0])}")
        for change in group[:_FIGURES_SHOWN]:
            where = f" on {change.machine}" if change.machine else ""
            say(f"  {to_one_line(change.figure)} {phrases.describe_movement(change)}", (where, "dim"))
        for line in phrases.list_circumstances(group):
            say(f"  {line}")
        if gap := group[0].gap:
            say((f"  {phrases.describe_gap(gap)}: ", "dim"), gap.command)
        say(("  if it was meant: ", "dim"), phrases.format_accept(accept_command, group[0]))
    if len(groups) > _CHANGES_SHOWN:
        say(f"\n…and {len(groups) - _CHANGES_SHOWN:,} more, in the report")
    for gap in phrases.list_other_failures(review)[:_CHANGES_SHOWN]:
        say("\n", ("TURNED RED ", "red"), (name(gap), "bold"))
        say((f"  {phrases.describe_gap(gap)}: ", "dim"), gap.command)
