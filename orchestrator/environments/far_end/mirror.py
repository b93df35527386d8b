"""The worker's files are put in place at a far end. Each content crosses once, and is kept under its SHA-256."""

import contextlib
import fcntl
import os
import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from orchestrator.common.errors import CaseError
from orchestrator.common.worker_calls import runs_in_worker
from orchestrator.system.fingerprint import hash_contents

_CHUNK_BYTES = 2**23
_KEPT_SECONDS = 14 * 24 * 3600  # It counts from the last use. A board's disk is small, and models change often.


class Sent(NamedTuple):
    path: Path  # This is its place at the far end.
    digest: str
    may_be_a_link: bool
    is_executable: bool


def place_files(files: list[Sent], keep: bool) -> None:
    """Put the files in place. Without `keep`, their contents will never be asked for again."""
    store = _open_store() if keep else None
    for path, digest, may_be_a_link, is_executable in files:
        if hash_contents(path) == digest and (may_be_a_link or not path.is_symlink()):
            continue
        make_folder(path.parent)
        path.unlink(missing_ok=True)
        if store is None:
            _fetch(path, digest, path)
        elif may_be_a_link:
            path.symlink_to(_find_or_fetch(store, path, digest))
        else:
            shutil.copyfile(_find_or_fetch(store, path, digest), path)
        if is_executable:
            path.chmod(0o700)


def make_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)


def remove(places: list[str]) -> None:
    for place in places:
        Path(place).unlink(missing_ok=True)


def _open_store() -> Path:
    """Return the folder of kept contents. With no home to write to, they last only as long as this process."""
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (it never raises)
    lasting = Path(os.environ.get("ORCHESTRATOR_CACHE") or f"{user_cache}/orchestrator", "received")
    with contextlib.suppress(OSError):
        lasting.mkdir(mode=0o700, parents=True, exist_ok=True)
        for file in lasting.iterdir():
            if file.stat().st_mtime < time.time() - _KEPT_SECONDS:
                file.unlink()
    return lasting.absolute() if os.access(lasting, os.W_OK) else Path(tempfile.gettempdir())


def _find_or_fetch(store: Path, path: Path, digest: str) -> Path:
    """Return a kept file. It is checked at each use, so one that was cut short or damaged is fetched again."""
    with (file := store / digest).open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another worker's far end may want it too.
        os.utime(file)
        if hash_contents(file) != digest:
            _fetch(path, digest, file)
    return file


def _fetch(path: Path, digest: str, into: Path) -> None:
    with into.open("wb") as file:
        while chunk := _read(path, file.tell()):
            file.write(chunk)
    if hash_contents(into) != digest:
        raise CaseError("load", f"{path} changed while it was being sent")


@runs_in_worker
def _read(path: Path, offset: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(_CHUNK_BYTES)
