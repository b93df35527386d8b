"""The command `mend` makes a quantised or float16 model that passes its case."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli import arguments
from orchestrator.cli.commands.analyses import open_analysis
from orchestrator.cli.terminal import say, show
from orchestrator.common.wording import format_number, plural, to_one_line

if TYPE_CHECKING:
    from orchestrator.records.analyses import Mended

_LISTED = 10
_QUIET_SECONDS = 2
MostEvaluations = Annotated[
    int | None,
    typer.Option("--max-evaluations", min=1, metavar="N", help="Stop after so many runs, with the best so far."),
]


def mend(
    suite: arguments.Suite,
    globs: arguments.Globs = None,
    variables: arguments.Variables = None,
    out: arguments.Out = None,
    setup_timeout: arguments.SetupTimeout = None,
    most_evaluations: MostEvaluations = None,
) -> None:
    """Put the least of a quantised or float16 ONNX model back in float with which its case passes."""
    analysis = open_analysis(suite, globs, variables, out, setup_timeout)
    from orchestrator.records.results import EXIT_FAILED, EXIT_INTERRUPTED, EXIT_PASSED
    from orchestrator.reports import mend_phrases

    found, is_interrupted = analysis.mend(most_evaluations, _Progress().show)
    is_green = found.mended or found.passed
    show((found.case, "bold"), "\n", (mend_phrases.name_outcome(found), "green" if is_green else "red"))
    for note in found.notes:
        show(note)
    for label, text in mend_phrases.list_figures(found):
        show((f"  {label}: ", "dim"), text)
    _show_units(found)
    for label, text in mend_phrases.list_recipes(found):
        show(f"\n{label}:\n{text}")
    show(f"\nPlot: {analysis.folder / 'mend.html'}")
    if found.mended:
        show(f"Model: {analysis.folder / found.file_name}")
    raise typer.Exit(EXIT_INTERRUPTED if is_interrupted else EXIT_PASSED if is_green else EXIT_FAILED)


def _show_units(found: "Mended") -> None:
    if found.kept:
        show((f"\n{'harm':>10} {'bytes':>12}  node", "dim"))
    for unit in found.kept[:_LISTED]:
        scope = ", its activations only" * (unit.scope == "activations")
        node = f"{unit.part and f'{unit.part}: '}{to_one_line(unit.node, 90)}"
        show(f"{format_number(unit.harm, 3):>10} {unit.bytes:>12,}  {node} ({unit.op_type}{scope})")
    if rest := found.kept[_LISTED:]:
        show((f"…and {plural(len(rest), 'more unit')}", "dim"))


class _Progress:
    """It prints each new stage at once, and news within a stage every few seconds."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._stage, self._spoke = "", 0.0

    def show(self, doing: str) -> None:
        stage = doing.partition(" ")[0]
        if doing not in self._said and (stage != self._stage or time.monotonic() - self._spoke > _QUIET_SECONDS):
            self._said.add(doing)
            self._stage, self._spoke = stage, time.monotonic()
            say((doing, "dim"))
