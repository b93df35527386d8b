"""Read a JSON file of a known layout, and name the first entry that breaks it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from orchestrator.common.errors import DataError
from orchestrator.tensors.files.text_files import read_json_text


class Entry(BaseModel):
    """Keys that it doesn't name are passed over."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


Layout = TypeVar("Layout", bound=Entry)


def read_entries(path: Path, layout: type[Layout], format_name: str) -> Layout:
    with explain_misfits(str(path), format_name):
        return layout.model_validate_json(read_json_text(path))


@contextlib.contextmanager
def explain_misfits(subject: str, format_name: str) -> Iterator[None]:
    """Turn a failure to validate an `Entry` into an error that names the first key at fault."""
    try:
        yield
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
        where = "".join(step for step in steps if step not in (".int", ".str")).removeprefix(".")
        why = "it is missing" if first["type"] == "missing" else first["msg"][0].lower() + first["msg"][1:]
        raise DataError(f"{subject} is not in {format_name}'s format: {where}{where and ': '}{why}") from None
