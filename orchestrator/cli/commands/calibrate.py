import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import typer

from orchestrator.cli import arguments
from orchestrator.cli.terminal import show, warn
from orchestrator.common.errors import NothingSelectedError
from orchestrator.common.wording import format_number, listing, plural, to_one_line

if TYPE_CHECKING:
    from orchestrator.records.analyses import Calibrated


def calibrate(
    suite: arguments.Suite,
    globs: arguments.Globs = None,
    variables: arguments.Variables = None,
    out: arguments.Out = None,
    setup_timeout: arguments.SetupTimeout = None,
) -> None:
    """Measure how far honest runs differ, and print checks to paste. Exit 1 if a model looks wrong or lossy."""
    from orchestrator.analysis.commands import Analysis

    analysis = Analysis(suite, arguments.parse_assignments(variables), globs or (), out, setup_timeout)
    warn(*analysis.suite.warnings)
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
        yield f"Honest variants{seeds}: {'; '.join(entry.variants) or 'none could run'}."
        yield from (f"Left out, {label}: {why}" for label, why in entry.left_out.items())
        for name, each in entry.outputs.items():
            honest, own = format_number(each.honest_max_abs_error, 3), format_number(each.model_max_abs_error, 3)
            how = f"by {own}" if math.isfinite(each.model_max_abs_error) else "in a shape, a text or a NaN"
            yield f"{name}: they differ by up to {honest}, and the model {how}."
        yield f"The margin is {entry.margin}× the honest error, or the dtype's rounding if that is more."
    if entry.verdict == "wrong_or_lossy":
        yield "The model is far from its reference: it looks wrong or lossy, and fails these checks. See `locate`."
        yield from (f"If it is lossy on purpose: {_format_check(check)}" for check in entry.if_lossy_on_purpose)
    yield f"Catches: {listing(entry.caught)}. Misses: {listing(entry.missed)}."
