"""List and remove the files that a run leaves in a case's own folder."""

import contextlib
import re
from pathlib import Path

from orchestrator.records.sweeps import REPRODUCER, REPRODUCER_HEADING, REPRODUCER_INPUTS

LOG = "log.txt"
_OURS = re.compile(r"log\.txt|benchmark_(\w+_counters_)?report\.(csv|json)|.*_error_report\w*\.csv")


def is_ours(name: str) -> bool:
    return _OURS.fullmatch(name) is not None


def list_folder(folder: Path) -> list[str]:
    """List the files by their paths from the folder."""
    return sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())


def remove_case_files(folder: Path) -> None:
    """Remove the folder too, unless someone has put a file of their own there."""
    with contextlib.suppress(OSError):
        if (folder / REPRODUCER).read_bytes().startswith(REPRODUCER_HEADING.encode()):
            (folder / REPRODUCER_INPUTS).unlink(missing_ok=True)
            (folder / REPRODUCER).unlink()
            (folder / REPRODUCER).parent.rmdir()
    with contextlib.suppress(OSError):
        for file in folder.iterdir():
            if is_ours(file.name):
                file.unlink()
        folder.rmdir()
