"""A runtime's options may name shared libraries."""

from pathlib import Path
from typing import Any

from orchestrator.common.errors import CaseError


def locate_library(library: str, folder: Path) -> str:
    """Find a library from the suite's folder. A bare name that isn't there is left to the system's loader."""
    path = folder / Path(library).expanduser()
    if path.is_file():
        return str(path)
    if "/" in library:
        raise CaseError("load", f"no such library: {path}")
    return library


def list_in_folder(options: dict[str, Any], keys: tuple[str, ...], folder: Path) -> list[Path]:
    values = [options.get(key) for key in keys]
    names = [name for value in values for name in (value if isinstance(value, list) else [value])]
    return [folder / x for x in names if isinstance(x, str) and not x.startswith("/") and (folder / x).is_file()]
