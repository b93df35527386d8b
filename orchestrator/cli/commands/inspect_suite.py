"""The commands `validate`, `list` and `schema` run nothing."""

import json
from typing import Annotated

import typer

from orchestrator.cli import arguments
from orchestrator.cli.terminal import say, show, warn
from orchestrator.common.errors import NothingSelectedError
from orchestrator.common.wording import plural


def validate(suite: arguments.Suite, variables: arguments.Variables = None, strict: arguments.Strict = False) -> None:
    """Show every mistake in a suite, missing files too. Nothing is downloaded or run."""
    from orchestrator.suite.loader import load_suite

    loaded = load_suite(suite, arguments.parse_assignments(variables), "validate")
    loaded.require_no_doubts(strict=strict)
    warn(*loaded.warnings)
    say(f"{loaded.name} is valid: {plural(len(loaded.cases), 'case')}")


def list_cases(
    suite: arguments.Suite,
    globs: arguments.Globs = None,
    tags: arguments.Tags = None,
    variables: arguments.Variables = None,
) -> None:
    """Print a suite's case ids, one a line."""
    from orchestrator.suite.loader import load_suite
    from orchestrator.suite.selection import explain_empty_selection, select_cases

    loaded = load_suite(suite, arguments.parse_assignments(variables))
    if not (selected := select_cases(loaded, globs or (), tags or ())):
        raise NothingSelectedError(explain_empty_selection(loaded.cases, globs or (), tags or ()))
    warn(*loaded.warnings)
    show("\n".join(case.id for case in selected))


def schema(results: Annotated[bool, typer.Option("--results", help="That of results.json instead.")] = False) -> None:
    """Print the JSON Schema of a suite, with the installed plugins' options."""
    from orchestrator.reports import results_json
    from orchestrator.suite.schema import build_suite_schema

    show(json.dumps(results_json.build_schema() if results else build_suite_schema(), indent=1))
