"""The folder where built models and generated tests are kept."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("ORCHESTRATOR_CACHE"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("orchestrator")


def fill_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """`folder` appears whole or not at all, and is filled by one process however many ask."""
    if folder.exists():
        return folder
    import filelock

    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_name(folder.name + ".lock")):
        if not folder.exists():
            partial = folder.with_name(folder.name + ".partial")
            shutil.rmtree(partial, ignore_errors=True)  # Left by a process that was killed.
            partial.mkdir()
            try:
                fill(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder


_digests: dict[tuple[Path, int, int], str] = {}


def file_digest(path: Path) -> str:
    """SHA-256, computed once for as long as the file is unchanged."""
    status = path.stat()
    key = path, status.st_size, status.st_mtime_ns
    if key not in _digests:
        with path.open("rb") as file:
            _digests[key] = hashlib.file_digest(file, "sha256").hexdigest()
    return _digests[key]
