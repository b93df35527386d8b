"""Built models, environments and generated tests are kept in one cache folder."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path


def get_cache_folder() -> Path:
    if chosen := os.environ.get("ORCHESTRATOR_CACHE"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("orchestrator")


def fill_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Make `folder` appear whole or not at all. One process fills it, however many ask."""
    if not folder.exists():
        with lock_for_filling(folder) as partial:
            if not folder.exists():
                fill(partial)
                partial.rename(folder)
    return folder


@contextlib.contextmanager
def lock_for_filling(folder: Path) -> Iterator[Path]:
    """Lock `folder`, and yield an empty one beside it to work in."""
    import filelock

    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_name(folder.name + ".lock")):
        partial = folder.with_name(folder.name + ".partial")
        shutil.rmtree(partial, ignore_errors=True)  # A process that was killed may have left it.
        partial.mkdir()
        try:
            yield partial
        finally:
            shutil.rmtree(partial, ignore_errors=True)
