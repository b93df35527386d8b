"""Remove the files that a run leaves in a case's own folder."""

import contextlib
import re
from pathlib import Path

_OURS = re.compile(r"log\.txt|benchmark_(\w+_counters_)?report\.(csv|json)|.*_error_report\w*\.csv")


def remove_case_files(folder: Path) -> None:
    """Remove the folder too, unless someone has put a file of their own there."""
    with contextlib.suppress(OSError):
        for file in folder.iterdir():
            if _OURS.fullmatch(file.name):
                file.unlink()
        folder.rmdir()
