"""Some fields of a suite name files. Validating with a `Resolver` as context visits each of them."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationInfo

from orchestrator.common.errors import DataError, find_shortage
from orchestrator.user_code import is_code

Resolver = Callable[[str], str]  # It gets hub files too.
HUB_URL = re.compile(r"hf://(?P<kind>datasets/)?(?P<repo>[\w.-]+/[\w.-]+)@(?P<revision>[^/]+)(/(?P<file>.+))?")
_LFS_POINTER = b"version https://git-lfs"


class MissingFileError(ValueError):
    """A resolver raises this if it asks for files to be there."""


class CheckpointName(str):
    """A resolver can tell by this type that only a checkpoint's settings are read, and not all of its folder."""


def is_on_hub(path: object) -> bool:
    return isinstance(path, str) and path.startswith("hf://")


def is_repository(text: str) -> bool:
    match = HUB_URL.fullmatch(text)
    return bool(match and not match["file"] and not match["kind"])


def resolve_path(value: Any, info: ValidationInfo) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):  # A folder called 2024.
        value = str(value)
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("must be a path")
    if is_on_hub(value) and not ((match := HUB_URL.fullmatch(value)) and match["file"]):
        raise ValueError("a hub file is written hf://OWNER/REPO@REVISION/FILE, or hf://datasets/OWNER/…")
    return str(info.context(value) if info.context else value)


def resolve_code(value: Any, info: ValidationInfo) -> str:
    if not (isinstance(value, str) and is_code(value)):
        raise ValueError("must be written file.py:name")
    file, _, name = value.rpartition(":")
    # The text's type says where it was typed, and so what it is relative to.
    return f"{resolve_path(type(value)(file), info)}:{name}"


def _resolve_name_or_code(value: Any, info: ValidationInfo) -> Any:
    is_meant_as_code = isinstance(value, str) and (".py:" in value or value.endswith(".py") or is_code(value))
    return resolve_code(value, info) if is_meant_as_code else value


def _resolve_checkpoint(value: Any, info: ValidationInfo) -> str:
    if isinstance(value, str) and is_repository(repository := value.removesuffix("/")):
        return str(info.context(repository) if info.context else repository)
    if is_on_hub(value) and not HUB_URL.fullmatch(value):
        raise ValueError("a checkpoint on the hub is written hf://OWNER/REPO@REVISION")
    return resolve_path(CheckpointName(value) if type(value) is str else value, info)


CheckpointPath = Annotated[str, BeforeValidator(_resolve_checkpoint)]  # A folder, a repository, or a file in one.
FilePath = Annotated[str, BeforeValidator(resolve_path)]
Code = Annotated[str, BeforeValidator(resolve_code)]
NameOrCode = Annotated[str, BeforeValidator(_resolve_name_or_code)]  # A plugin's name, or `file.py:Class`.


def find_local_file(path: str) -> Path | None:
    return Path(path) if Path(path).is_file() else None


def require_file(path: Path) -> None:
    """Name the ways in which a file is commonly not what it should be."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except FileNotFoundError:
        raise DataError(f"no such file: {path}") from None
    except OSError as error:
        raise DataError(f"{path} can't be read: {find_shortage(error) or error.strerror}") from None
    if start == _LFS_POINTER:
        raise DataError(f"{path} is a Git LFS pointer, not the data; run `git lfs pull`")
