"""Several commands share these arguments."""

from pathlib import Path
from typing import Annotated, Any

import typer

Suite = Annotated[
    str,
    typer.Argument(metavar="SUITE", help="A YAML file, a folder with suite.yaml, or a name under ./suites or shipped."),
]
Globs = Annotated[
    list[str] | None, typer.Option("-k", metavar="GLOB", help="Only ids that match; [ and ] are literal.")
]
Tags = Annotated[list[str] | None, typer.Option("--tag", metavar="TAG", help="Only cases with this tag.")]
Variables = Annotated[
    list[str] | None, typer.Option("--var", metavar="NAME=VALUE", help="Set one of the suite's vars.")
]
Out = Annotated[Path | None, typer.Option("--out", metavar="DIR", help="Where to write. [default: reports/NAME]")]
Jobs = Annotated[int | None, typer.Option("-j", "--jobs", min=1, metavar="N", help="Workers. [default: the cores]")]
Strict = Annotated[bool, typer.Option("--strict", help="Fail on warnings too, and not only on doubts.")]


def _require_positive(seconds: float | None) -> float | None:
    if seconds is not None and not seconds > 0:
        raise typer.BadParameter("must be more than 0")
    return seconds


SetupTimeout = Annotated[
    float | None,
    typer.Option(
        "--setup-timeout",
        metavar="SECONDS",
        callback=_require_positive,
        help="For each download, build or environment.",
    ),
]
Templates = Annotated[
    Path | None,
    typer.Option(metavar="DIR", exists=True, file_okay=False, help="Jinja2 templates that replace the report's own."),
]


def parse_assignments(texts: list[str] | None, flag: str = "--var") -> dict[str, Any]:
    from orchestrator.suite import variables

    return variables.parse_assignments(texts, flag)
