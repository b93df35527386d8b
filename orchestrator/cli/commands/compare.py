import os
import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

from orchestrator.cli import arguments
from orchestrator.cli.terminal import show, warn
from orchestrator.common.errors import UsageError
from orchestrator.common.wording import format_number, format_shape, suggest

if TYPE_CHECKING:
    from orchestrator.records.results import Check


def compare(
    actual: Annotated[str, typer.Argument(help="A tensor file, or a folder of them.")],
    expected: Annotated[str, typer.Argument(help="What it should hold.")],
    mode: Annotated[str, typer.Option(metavar="M", help="A mode's name, or file.py:Class.")] = "tolerance",
    settings: Annotated[
        list[str] | None, typer.Option("--set", metavar="OPTION=VALUE", help="An option of the mode.")
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="For files that don't state theirs, such as two raw dumps.")] = None,
    allow_warnings: Annotated[
        list[str] | None, typer.Option("--allow-warnings", metavar="CODE", help="A doubt to accept.")
    ] = None,
) -> None:
    """Compare two tensor files or folders, without a suite."""
    from orchestrator.common import dtypes
    from orchestrator.execution.batches.side_batch import CaseBatch
    from orchestrator.execution.checking import unread_files
    from orchestrator.execution.checking.comparison import judge_pairing, parse_codes
    from orchestrator.execution.checking.modes import has_a_metric
    from orchestrator.execution.outputs.pairing import pair
    from orchestrator.plan.mistakes import parse_check
    from orchestrator.plan.plans import Plan
    from orchestrator.tensors.from_specs import Opener

    options = {name: _parse_list(value) for name, value in arguments.parse_assignments(settings, "--set").items()}
    plan = Plan(compare=[parse_check({"mode": mode, **options})], allow_warnings=parse_codes(allow_warnings or ()))
    if dtype and dtype.lower() not in dtypes.NAMES:
        raise UsageError(f"unknown dtype {dtype!r}; {suggest(dtype, dtypes.NAMES)}")
    for path in (actual, expected):
        if not os.path.exists(path):  # noqa: PTH110 (it doesn't raise on a name that is too long)
            raise UsageError(f"no such file: {path}")
    opener = Opener(outputs_may_be_uneven=has_a_metric(plan))
    sides = opener.open_tensors(actual, "actual"), opener.open_tensors(expected, "expected")
    for source in (source for side in sides for source in side.values()):
        if dtype and source.own_dtype is None:
            source.dtype = dtypes.parse(dtype)
    pairing = pair(CaseBatch.of_inputs({}), sides[0], sides[1], plan)
    pairing.notices += [*opener.notices, *unread_files.find_doubts(opener.unread_outputs, pairing, plan)]
    checks, notices = judge_pairing(plan, pairing, 'add --allow-warnings "{}"')
    for check in checks:
        _print_check(check)
    warn(*(notice for notice in notices if checks[-1].passed or not notice.is_doubt))
    raise typer.Exit(0 if all(check.passed for check in checks) else 1)


def _parse_list(value: Any) -> Any:
    """`size=[0,1,1,0]` is a list of numbers; a region in brackets stays text."""
    from orchestrator.suite.document import read_scalar

    if isinstance(value, str) and re.fullmatch(r"\[[\d\s]+(,[\d\s]+){3}\]", value):
        return [read_scalar(item.strip()) for item in value[1:-1].split(",")]
    return value


def _print_check(check: "Check") -> None:
    show(("passed", "green") if check.passed else ("FAILED", "red"), f" {check.title}: {check.message}")
    why = check.explanation
    if why is None or not why.worst:
        return
    tables = {"worst": why.worst} | ({"first": why.first, "last": why.last} if why.first != why.last else {})
    for title, mismatches in tables.items():
        show((f"  {title:<22}{'got':>17}{'expected':>17}{'error':>12}{'allowed':>12}", "dim"))
        for each in mismatches:
            values = f"{format_number(each.actual, 9):>17}{format_number(each.expected, 9):>17}"
            error, bound = format_number(each.error, 4), format_number(each.bound, 4)
            show(f"  {format_shape(each.index):<22}{values}{error:>12}{bound:>12}")
