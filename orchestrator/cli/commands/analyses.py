"""The commands `audit`, `calibrate` and `locate` look further into a suite's cases than a run does."""

import json
import math
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from orchestrator.cli import arguments
from orchestrator.cli.terminal import indent, show, warn
from orchestrator.common.errors import NothingSelectedError
from orchestrator.common.wording import format_number, format_shape, listing, plural, to_one_line
from orchestrator.scheduler.worker.process import WorkerProcess

if TYPE_CHECKING:
    from orchestrator.analysis.commands import Analysis
    from orchestrator.records.analyses import Calibrated, Culprit

_RANKED = 5


def open_analysis(
    suite: str, globs: list[str] | None, variables: list[str] | None, out: Path | None, setup_timeout: float | None
) -> "Analysis":
    worker = WorkerProcess()  # It warms up while the suite is read.
    from orchestrator.analysis.commands import Analysis
    from orchestrator.session.folder.stale_reports import name_default_folder
    from orchestrator.suite.selection import load_runnable_cases

    loaded, cases = load_runnable_cases(suite, arguments.parse_assignments(variables), globs or ())
    warn(*loaded.warnings)
    return Analysis(loaded, cases, out or name_default_folder(loaded.name), setup_timeout, worker)


def _as_command(report: Callable[["Analysis"], None]) -> Callable[..., None]:
    """Make a command that takes the arguments which all analyses share, and hands the analysis to `report`."""

    def command(
        suite: arguments.Suite,
        globs: arguments.Globs = None,
        variables: arguments.Variables = None,
        out: arguments.Out = None,
        setup_timeout: arguments.SetupTimeout = None,
    ) -> None:
        report(open_analysis(suite, globs, variables, out, setup_timeout))

    command.__name__, command.__doc__ = report.__name__, report.__doc__
    return command


@_as_command
def audit(analysis: "Analysis") -> None:
    """Plant faults in each case's outputs. Exit 1 if a case lets a gross one through."""
    from orchestrator.analysis.audit import list_gross_misses

    entries = analysis.audit()
    for entry in entries:
        if trouble := entry.trouble:
            show(("not audited ", "yellow" if entry.error else "dim"), entry.id, "\n", indent(trouble))
            continue
        if not (entry.caught or entry.missed):
            why = "no fault changes its outputs: they are constant, empty or `unchecked`"
            show(("untested ", "yellow"), entry.id, "\n", indent(why))
            continue
        gross = list_gross_misses(entry)
        show(("WEAK  ", "red") if gross else ("sound ", "green"), entry.id)
        show((f"  caught: {listing(entry.caught)}", "dim"))
        if entry.missed:
            show(f"  missed: {listing(entry.missed)}")
        if gross:
            outputs = listing(sorted({name for fault in gross for name in entry.missed_in[fault]}))
            show(f"  the case would still pass with these faults in {outputs}: {listing(gross)}")
            show("  tighten the check; `orchestrator calibrate` proposes limits")
        if entry.unchecked:
            show(f"  no check covers: {listing(entry.unchecked)}")
    if all(entry.skipped for entry in entries):
        raise NothingSelectedError("no case could be audited")
    raise typer.Exit(1 if any(map(list_gross_misses, entries)) else 3 if any(entry.error for entry in entries) else 0)


@_as_command
def calibrate(analysis: "Analysis") -> None:
    """Measure how far honest runs differ, and print checks to paste. Exit 1 if a model looks wrong or lossy."""
    entries = analysis.calibrate()
    for entry in entries:
        show(f"- name: {json.dumps(entry.id)}")
        for remark in _list_remarks(entry):
            show((f"  # {to_one_line(remark, 600)}", "dim"))
        if entry.compare:
            show("  compare:", *(f"\n    - {_format_check(check)}" for check in entry.compare))
    if all(entry.skipped for entry in entries):
        raise NothingSelectedError("no case could be calibrated")
    suspect = any(entry.verdict == "wrong_or_lossy" for entry in entries)
    raise typer.Exit(1 if suspect else 3 if any(entry.error for entry in entries) else 0)


def _format_check(check: dict[str, Any]) -> str:
    import yaml

    return yaml.safe_dump(check, default_flow_style=True, sort_keys=False, width=10_000).strip()


def _list_remarks(entry: "Calibrated") -> Iterator[str]:
    if trouble := entry.trouble:
        yield f"Not calibrated: {trouble}"
        return
    if entry.points_spared:
        yield f"Each limit is what is reached now, rounded, with {plural(entry.points_spared, 'point')} to spare."
    if entry.outputs is not None:
        seeds = f", on {plural(entry.seeds, 'seed')}" if entry.seeds and entry.seeds > 1 else ""
        yield f"Other right ways to run the reference{seeds}: {'; '.join(entry.variants) or 'none could run'}."
        yield from (f"Left out, {label}: {why}" for label, why in entry.left_out.items())
        for name, each in entry.outputs.items():
            honest, own = format_number(each.honest_max_abs_error, 3), format_number(each.model_max_abs_error, 3)
            how = f"by {own}" if math.isfinite(each.model_max_abs_error) else "in a shape, a text or a NaN"
            yield f"{name}: those runs differ from the reference by up to {honest}; the model differs {how}."
        yield f"The limits allow {entry.margin}× those runs' difference, or the dtype's rounding if that is more."
    if entry.verdict == "wrong_or_lossy":
        yield "The model is far from its reference: it looks wrong or lossy, and fails these checks. See `locate`."
        yield from (f"If it is lossy on purpose: {_format_check(check)}" for check in entry.if_lossy_on_purpose)
    yield f"Catches: {listing(entry.caught)}. Misses: {listing(entry.missed)}."


@_as_command
def locate(analysis: "Analysis") -> None:
    """Name the node or the module at which a case parts from its reference. Exit 1 if the case fails."""
    found = analysis.locate()
    show((found.case, "bold"))
    if found.parts:
        show((f"{'mean KL':>10}  with only this part from the model", "dim"))
    for each in found.parts:
        show(f"{format_number(each.mean_kl, 3):>10}  {each.title}")
    if culprit := found.culprit:
        _show_culprit(culprit)
    for note in found.notes:
        show(note)
    if ranked := found.rank_layers()[:_RANKED]:
        titles = ["harm"] * found.ranks_by_harm + ["own error", "all error"]
        within = f" in the {found.part}" if found.part else ""
        show(
            (
                "\n"
                + " ".join(f"{each:>10}" for each in titles)
                + f"  node (of {len(found.layers):,} compared{within})",
                "dim",
            )
        )
    for layer in ranked:
        figures = [layer.harm] * found.ranks_by_harm + [layer.own_error, layer.error]
        columns = " ".join(f"{format_number(each, 3):>10}" for each in figures)
        show(f"{columns}  {to_one_line(layer.node, 90)} ({layer.op_type})")
    show(f"\nPlot: {analysis.folder / 'locate.html'}")
    if repro := found.repro:
        command = shlex.join(["orchestrator", "run", str(analysis.folder / repro.suite)])
        show(f"Reproducer ({plural(repro.nodes, 'node')}, {repro.bytes / 1000:,.0f} kB): {command}")
    raise typer.Exit(0 if found.passed else 1)


def _show_culprit(culprit: "Culprit") -> None:
    module = f" in {culprit.module}" if culprit.module else ""
    if culprit.part:
        show(("part at fault: ", "red"), culprit.part)
    if culprit.between:
        start, end = culprit.between
        show(("not certain: ", "yellow"), f"the fault lies{module} after the tensor {start}, and no later than {end}")
        show(f"  no tensor between them is known to agree; start at {culprit.node} ({culprit.op_type})")
        return
    if culprit.lacks:
        show(("culprit: ", "red"), f"the model lacks the reference's {culprit.lacks}{module}")
        show(f"  it should come after {culprit.node} ({culprit.op_type}), which makes {culprit.tensor!r}")
        return
    show(("culprit: ", "red"), f"{culprit.node} ({culprit.op_type}){module}")
    show(f"  by itself it puts a relative error of {format_number(culprit.own_error, 3)} into {culprit.tensor!r}")
    for each in culprit.weights:
        differing = f"{each.differing:,} of {plural(each.of, 'value')}"
        show(f"  its weight {each.name!r} differs in {differing}, first at {format_shape(each.first)}")
