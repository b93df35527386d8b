import shlex

import typer

from orchestrator.cli import arguments
from orchestrator.cli.terminal import show, warn
from orchestrator.common.wording import format_number, format_shape, plural, to_one_line
from orchestrator.scheduler.worker.process import WorkerProcess

_RANKED = 5


def locate(
    suite: arguments.Suite,
    globs: arguments.Globs = None,
    variables: arguments.Variables = None,
    out: arguments.Out = None,
    setup_timeout: arguments.SetupTimeout = None,
) -> None:
    """Name the ONNX node at which a failing case parts from its reference. Exit 1 if the case fails."""
    worker = WorkerProcess()

    from orchestrator.analysis.commands import Analysis

    analysis = Analysis(suite, arguments.parse_assignments(variables), globs or (), out, setup_timeout)
    warn(*analysis.suite.warnings)
    found = analysis.locate(worker)
    show((found.case, "bold"))
    if culprit := found.culprit:
        module = f" in {culprit.module}" if culprit.module else ""
        show(("culprit: ", "red"), f"{culprit.node} ({culprit.op_type}){module}")
        show(f"  it makes {culprit.tensor}, with a relative error of its own of {format_number(culprit.own_error, 3)}")
        for each in culprit.weights:
            differing = f"{each.differing:,} of {plural(each.of, 'value')}"
            show(f"  its weight {each.name} differs in {differing}, first at {format_shape(each.first)}")
    for note in found.notes:
        show(note)
    if ranked := found.rank_layers()[:_RANKED]:
        show((f"\n{'own error':>10} {'all error':>10}  node (of {len(found.layers):,} compared)", "dim"))
    for layer in ranked:
        figures = f"{format_number(layer.own_error, 3):>10} {format_number(layer.error, 3):>10}"
        show(f"{figures}  {to_one_line(layer.node, 90)} ({layer.op_type})")
    show(f"\nPlot: {analysis.folder / 'locate.html'}")
    if repro := found.repro:
        command = shlex.join(["orchestrator", "run", str(analysis.folder / repro.suite)])
        show(f"Reproducer ({plural(repro.nodes, 'node')}, {repro.bytes / 1000:,.0f} kB): {command}")
    raise typer.Exit(0 if found.passed else 1)
