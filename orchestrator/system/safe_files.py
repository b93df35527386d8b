"""A user's file is changed so that it is never half written, and no other process's change is lost."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path


class Rewrite:
    """New contents are written as drafts, which take their files' places together."""

    def __init__(self, staging: Path) -> None:
        self._staging = staging
        self._drafts: dict[Path, tuple[Path, int]] = {}

    def start_draft(self, path: Path) -> Path:
        """Return where to write what `path` is to hold. The draft has the same name."""
        draft = self._staging / path.name
        draft.touch()
        self._drafts[path] = draft, (path if path.exists() else draft).stat().st_mode
        return draft

    def commit(self) -> None:
        for path, (draft, mode) in self._drafts.items():
            draft.chmod(mode)
            path.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(draft, path.resolve())  # A link stays a link.


@contextlib.contextmanager
def rewriting(target: Path) -> Iterator[Rewrite]:
    """Wait for others who rewrite `target`, a file or a folder. Read it within the block, not before."""
    staging = _locate_staging(target)
    with _hold_lock(staging):
        rewrite = Rewrite(staging)
        yield rewrite
        rewrite.commit()


def remove_drafts(target: Path) -> None:
    """Remove the drafts of a process that was killed while it rewrote `target`."""
    if (staging := _locate_staging(target)).exists():
        with _hold_lock(staging):
            pass


def _locate_staging(target: Path) -> Path:
    real = target.resolve()
    return real.with_name(f".{real.name}.draft")


@contextlib.contextmanager
def _hold_lock(staging: Path) -> Iterator[None]:
    """Lock the folder of drafts itself, so that no lock file stays behind among the user's own."""
    while (fd := _try_lock(staging)) is None:
        pass
    try:
        yield
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        os.close(fd)


def _try_lock(staging: Path) -> int | None:
    """Return the locked descriptor, or None if the last holder removed the folder in the meantime."""
    staging.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        staging.mkdir()
    try:
        fd = os.open(staging, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        return None
    with contextlib.suppress(OSError):  # Some file systems have no locks.
        fcntl.flock(fd, fcntl.LOCK_EX)
    with contextlib.suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(fd), staging.stat()):
            return fd
    os.close(fd)
    return None
