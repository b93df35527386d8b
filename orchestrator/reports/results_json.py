"""Render `results.json`, and its schema."""

from collections.abc import Iterator
from typing import Any

from pydantic.json_schema import GenerateJsonSchema

from orchestrator.records.results import Results


def render(run: Results) -> Iterator[str]:
    """Write a case a line, so that the file stays readable and diffable, and is never in memory twice."""
    yield run.model_dump_json(indent=1, exclude={"cases"}).removesuffix("\n}") + ',\n "cases": ['
    for i, case in enumerate(run.cases):
        yield f"{',' if i else ''}\n  {case.model_dump_json()}"
    yield "\n ]\n}\n"


def build_schema() -> dict[str, Any]:
    return {"$schema": GenerateJsonSchema.schema_dialect, **Results.model_json_schema(mode="serialization")}
