"""The folder where built models and generated tests are kept."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("ORCHESTRATOR_CACHE"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("orchestrator")


def fill_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """`folder` appears whole or not at all, and is filled by one process however many ask."""
    if not folder.exists():
        with filling(folder) as partial:
            if not folder.exists():
                fill(partial)
                partial.rename(folder)
    return folder


@contextlib.contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Locks `folder`, and gives an empty one beside it to work in."""
    import filelock

    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_name(folder.name + ".lock")):
        partial = folder.with_name(folder.name + ".partial")
        shutil.rmtree(partial, ignore_errors=True)  # Left by a process that was killed.
        partial.mkdir()
        try:
            yield partial
        finally:
            shutil.rmtree(partial, ignore_errors=True)
