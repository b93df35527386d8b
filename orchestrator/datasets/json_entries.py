"""Read a JSON file of a known layout, and name the first entry that breaks it."""

from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from orchestrator.common.errors import DataError
from orchestrator.tensors.files.text_files import read_lines


class Entry(BaseModel):
    """Keys that it doesn't name are passed over."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)


Layout = TypeVar("Layout", bound=Entry)


def read_entries(path: Path, layout: type[Layout], format_name: str) -> Layout:
    try:
        return layout.model_validate_json("".join(read_lines(path)))
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in first["loc"])
        where = "".join(step for step in steps if step not in (".int", ".str")).removeprefix(".")
        why = "it is missing" if first["type"] == "missing" else first["msg"][0].lower() + first["msg"][1:]
        raise DataError(f"{path} is not in {format_name}'s format: {where}{where and ': '}{why}") from None
